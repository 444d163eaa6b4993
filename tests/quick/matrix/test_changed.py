import json
import shutil

import pytest

from ebrig.easybuild.outline import Outline
from tests.support.github import Repository

GCC = "toolchain = {'name': 'GCC', 'version': '12.3.0'}"


def easyconfig(name, *lines, version="1.0"):
    return "\n".join([f"name = {name!r}", f"version = {version!r}", "toolchain = SYSTEM", *lines, ""])


FILES = {
    "l/lib/lib-1.0.eb": easyconfig("lib"),
    "l/lib/lib-2.0.eb": easyconfig("lib", version="2.0"),
    "a/app/app-1.0.eb": easyconfig("app", "dependencies = [('lib', '1.0')]", "patches = ['fix.patch']"),
    "a/app/app-2.0.eb": easyconfig("app", "dependencies = [('lib', version)]", version="2.0"),
    "a/app/fix.patch": "",
    "é/é t/é t-1.0.eb": easyconfig("é t", "patches = ['fix.patch', ('%(name)s-%(version)s_x.patch', 1)]"),
    "é/é t/fix.patch": "",
    "é/é t/é t-1.0_x.patch": "",
    "README": "",
}


@pytest.fixture
def repository(here, tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/git").symlink_to(shutil.which("git"))
    repository = Repository(here, "easyconfigs")
    repository.commit(FILES)
    repository.git("checkout", "-b", "change")
    monkeypatch.chdir(repository.folder)
    return repository


def affected(ebrig, *arguments):
    printed = ebrig("matrix", "--os=debian-12", "--changed=develop", "--list", "--json", *arguments)
    assert printed.code == 0, printed
    return [name.rpartition("/")[2] for cell in json.loads(printed.out) for name in cell["easyconfigs"]]


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (
            {"l/lib/lib-2.0.eb": easyconfig("lib", "# More."), "n/new/new-1.eb": "("},
            ["lib-2.0.eb", "new-1.eb"],
        ),
        ({"a/app/fix.patch": "more"}, ["app-1.0.eb"]),
        ({"a/app/fix.patch": None}, ["app-1.0.eb"]),
        ({"é/é t/é t-1.0_x.patch": "more"}, ["é t-1.0.eb"]),
        (
            {"l/lib/lib-1.0.eb": None, "__archive__/l/lib/lib-1.0.eb": FILES["l/lib/lib-1.0.eb"]},
            ["app-1.0.eb"],
        ),
        ({"l/lib/lib-2.0.eb": None}, ["app-2.0.eb"]),
        ({"README": "more", "a/app/app-2.0.eb": None}, []),
    ],
)
def test_a_change_affects_easyconfigs_through_patches_and_deletions(ebrig, repository, change, expected):
    repository.commit(change)

    assert affected(ebrig) == expected


def test_uncommitted_work_counts_and_later_work_on_the_other_branch_does_not(ebrig, repository):
    repository.git("checkout", "develop")
    repository.commit({"l/lib/lib-1.0.eb": "# Theirs."})
    repository.git("checkout", "change")
    top = repository.folder / "easybuild/easyconfigs"
    for name in ("a/app/app-2.0.eb", "l/lib/lib-3.0.eb", "run/request.json", "run/inputs/old-1.eb"):
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).write_text("# Mine.")

    assert affected(ebrig) == ["app-2.0.eb", "lib-3.0.eb"]
    assert affected(ebrig, top / "l") == ["lib-3.0.eb"]
    pipeline = ebrig("ci", "gitlab", "--os=debian-12", "--changed=develop").out
    assert "--robot-path=easybuild/easyconfigs " in pipeline and "--changed" not in pipeline


def test_no_change_is_a_pass(ebrig, repository):
    printed = ebrig("matrix", "--os=debian-12", "--changed=develop", "--out=out", "--json")

    assert (printed.code, json.loads(printed.out)["status"]) == (0, "success")
    assert "No easyconfig has changed" in (repository.folder / "out/matrix.md").read_text()


def test_an_unknown_commit_is_no_pass(ebrig, repository):
    for ref in ("absent", "", "0" * 40, "--all"):
        printed = ebrig("matrix", "--os=debian-12", f"--changed={ref}")
        assert printed.code == 2 and "knows no commit" in printed.err


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("patches = ['%s-%s_a.patch' % (name, version)]", True),
        ("local_stem = name + '-1.0'\npatches = [{'name': f'{local_stem}_a.patch'}]", True),
        ("patches = ['%(name)s-%(version_major_minor)s_a.patch']", True),
        ("exts_list = [('x', '2', {'patches': ['App-%(version)s_a.patch']})]", True),
        ("patches = ['%(name)s-%(version)s_b.patch']  # not App-1.0_a.patch", False),
        ("patches = ['App-1.0_a.patch'", True),
    ],
)
def test_a_patchs_name_is_read_without_running_the_file(line, expected):
    assert Outline(easyconfig("App", line).encode()).names("App-1.0_a.patch", exactly=False) is expected


@pytest.mark.parametrize(
    ("deleted", "lines", "expected"),
    [
        ([GCC], [GCC, "local_v = '1.0'", "builddependencies = [('GCC', local_v)]"], True),
        ([GCC], [GCC, "dependencies = [('GCC', '1.0', '', SYSTEM)]"], False),
        (["versionsuffix = '-a'"], ["dependencies = [('GCC', '1.0')]"], False),
        (
            ["versionsuffix = '-a'"],
            ["versionsuffix = '-a'", "dependencies = [('GCC', '1.0', versionsuffix)]"],
            True,
        ),
        (["version = '12.3.0'"], [GCC], True),
        ([], [GCC], False),
        ([GCC], [GCC.replace("12.3", "13.2"), "dependencies = [('GCC', '1.0')]"], False),
    ],
)
def test_what_needs_a_deleted_easyconfig(deleted, lines, expected):
    user, gone = (Outline(text.encode()) for text in (easyconfig("app", *lines), easyconfig("GCC", *deleted)))

    assert user.needs(gone) is expected
