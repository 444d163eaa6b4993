import json
import re
import shutil

import pytest

from ebrig.matrix.changed.mentions import Mentions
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
            {"l/lib/lib-2.0.eb": easyconfig("lib", "more = 1"), "n/new/new-1.eb": "("},
            ["lib-2.0.eb", "new-1.eb"],
        ),
        ({"l/lib/lib-1.0.eb": easyconfig("lib", "", "# More.")}, []),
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
        ("patches = ['%s-%s_mend.patch' % (name, version)]", True),
        ("local_stem = name + '-1.0'\npatches = [{'name': f'{local_stem}_mend.patch'}]", True),
        ("patches = ['%(name)s-%(version_major_minor)s_mend.patch']", True),
        ("exts_list = [('x', '2', {'patches': ['App-%(version)s_mend.patch']})]", True),
        ("patches = ['%(name)s-%(version)s_other.patch']", False),
        ("patches = ['App-1.0_mend.patch'", True),
    ],
)
def test_an_easyconfig_is_planned_if_its_text_could_name_a_changed_file(here, line, expected):
    (here / "App-1.0.eb").write_text(easyconfig("App", line))

    assert any(Mentions([here / "App-1.0.eb"]).of_file(here / "App-1.0_mend.patch")) is expected


@pytest.mark.parametrize(
    ("version", "lines", "expected"),
    [
        ("2.0", ["local_v = '2.0'", "builddependencies = [('GCC', local_v)]"], True),
        ("12.3.0", [GCC], True),
        ("13.2.0", [GCC], False),
        ("2.0", ["dependencies = [('GCCcore', '2.0')]"], False),
    ],
)
def test_an_easyconfig_is_planned_if_its_text_could_need_a_changed_one(here, version, lines, expected):
    (here / "app-1.0.eb").write_text(easyconfig("app", *lines))

    found = Mentions([here / "app-1.0.eb"]).of_software([easyconfig("GCC", version=version).encode()], True)

    assert bool(found) is expected


STACK = "easyconfigs:\n  - app-1.0.eb\n  - lib-2.0.eb:\n      options:\n        hooks: hooks.py\n"
SITE = {
    "stack.yml": STACK,
    "hooks.py": "import helper\n",
    "helper.py": "X = 1\n",
    "data/a": "",
    "ebrig.toml": "",
}


@pytest.mark.parametrize(
    ("change", "entries"),
    [
        ({"a/app/app-1.0.eb": easyconfig("app")}, ["app-1.0.eb"]),
        ({"stack.yml": f"{STACK}  - app-2.0.eb\n"}, ["app-2.0.eb"]),
        ({"stack.yml": f"{STACK}        rpath: false\n"}, ["lib-2.0.eb"]),
        ({"hooks.py": "import helper, os\n"}, ["lib-2.0.eb"]),
        ({"helper.py": "X = 2\n"}, ["lib-2.0.eb"]),
        ({"helper.py": None}, ["lib-2.0.eb"]),
        ({"data/a": "# Seen by every build."}, ["app-1.0.eb", "lib-2.0.eb"]),
        ({"l/lib/lib-1.0.eb": easyconfig("lib", "more = 1")}, ["app-1.0.eb"]),
        ({"stack.yml": f"# Ours.\n{STACK}", "helper.py": "X = 1  # One.\n", "README": "more"}, []),
    ],
)
def test_only_the_affected_entries_of_an_easystack_are_selected(ebrig, repository, change, entries):
    repository.commit(SITE)
    repository.git("branch", "--force", "develop")
    repository.commit(change)
    top = "easybuild/easyconfigs"

    printed = ebrig(
        "ci", "gitlab", f"{top}/stack.yml", "--os=debian-12", "--changed=develop", f"--mount={top}/data:/data"
    )

    assert sorted(set(re.findall(r"--easystack-entry=(\S+)", printed.out))) == entries, printed
    assert ("stack.yml" in printed.out) == bool(entries)


@pytest.mark.parametrize("route", ["-- --configfiles=%s/site.cfg", "--env=EASYBUILD_HOOKS=%s/hooks.py"])
def test_a_change_of_hooks_counts_by_whatever_route_they_are_named(ebrig, repository, route):
    repository.commit(SITE | {"site.cfg": "[config]\nhooks = hooks.py\n"})
    repository.git("branch", "--force", "develop")
    repository.commit({"helper.py": "X = 2\n"})
    top = "easybuild/easyconfigs"

    assert affected(ebrig, f"{top}/l/lib/lib-2.0.eb", *(route % top).split()) == ["lib-2.0.eb"]
