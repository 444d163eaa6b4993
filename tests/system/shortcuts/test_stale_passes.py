"""Edits after which a shortcut would give a pass that a whole build does not, each through its command."""

import shutil
from datetime import UTC, datetime

import pytest

from tests.support import github, matrices
from tests.support.processes import wait_until
from tests.support.projects import archive

UNPACKED = {"easyblock": "Tarball", "sanity_check_paths": {"files": ["version"], "dirs": []}}
CELL = "debian-12-x86_64-eb5.4.1"


def needing(*names):
    return {"dependencies": [(name, "1.0") for name in names]}


def kinds(result):
    return [finding["kind"] for finding in result.report["findings"]]


def test_a_build_sees_only_the_files_that_its_action_lists(project):
    project.software("lib")
    project.software("aside")
    project.write("sources/unused.tar", "For another easyconfig.")
    large = project.write("sources/large.bin", bytes(9 << 20))
    install = 'cd /ebrig; find files -type f | sort > "$PREFIX/seen"; ls > "$PREFIX/top"'
    app = project.software("app", install=install, patches=[(large.name, ".")], **needing("lib"))

    result = project.build(app, "--sources=sources").assert_status("success")

    assert result.installed("app", "seen").split() == [
        "files/dependencies/lib-1.0.eb",
        "files/easyconfig/app-1.0.eb",
        "files/sources/app/app-1.0.tar",
        "files/sources/app/large.bin",
    ]
    assert result.installed("app", "top").split() == ["cores", "files", "kept-sources", "runtime", "work"]


def test_an_included_easyblock_that_was_not_expected_is_not_silently_replaced(project):
    project.write(
        "tarball.py", "from easybuild.framework.easyblock import EasyBlock\nclass Tarball(EasyBlock): pass\n"
    )
    project.write(
        "hooks.py", "def pre_build_hook(_):\n    __import__('easybuild.easyblocks.generic.tar' + 'ball')\n"
    )

    result = project.build(
        project.software("app"), "--", "--hooks=hooks.py", "--include-easyblocks=tarball.py"
    )

    assert "needs the included easyblock tarball.py" in result.assert_status("failed").read(
        "logs/app-1.0.log"
    )


def test_a_file_that_an_easyblock_asks_for_under_a_computed_name_enters_the_key(project):
    project.write(
        "lib.py",
        "from easybuild.easyblocks.generic.bundle import Bundle\n"
        "class EB_lib(Bundle):\n"
        "    def build_step(self):\n"
        "        open(self.obtain_file(self.name + '_data')).read().index('good')\n",
    )
    project.write("sources/lib_data", "good")
    project.easyconfig("lib", easyblock="EB_lib")
    arguments = ["lib-1.0.eb", "--sources=sources", "--reuse", "--", "--include-easyblocks=lib.py"]

    first, second = (project.build(*arguments).assert_status("success") for _ in range(2))

    assert (kinds(first), kinds(second), second.report["total"]) == (["changed-input"], [], 1)
    assert project.plan(*arguments).json["builds"][0]["cached"]
    project.write("sources/lib_data", "evil")
    assert project.plan(*arguments).json["builds"][0]["reason"] == "the file lib_data changed"


def test_an_entry_that_lost_a_file_is_built_again_and_an_altered_one_is_not_exported(project):
    project.software("lib", install='echo one > "$PREFIX/lib.h"')
    app = project.software("app", build="cat $EBROOTLIB/lib.h", **needing("lib"))
    first = project.build(app).assert_status("success")
    header = project.rig.cache / "builds" / first.build("lib")["cache_key"] / "tree/software/lib/1.0/lib.h"

    header.unlink()
    assert "is damaged" in project.ebrig("export", first.directory, "-o", "a.tar.zst").stderr
    second = project.build(app).assert_status("success")
    header.write_text("two\n")
    exported = project.ebrig("export", second.directory, "-o", "a.tar.zst")

    assert second.statuses["lib-1.0.eb"] == "built"
    assert (exported.code, "lib.h has changed" in exported.stderr) == (2, True)
    assert not (project.folder / "a.tar.zst").exists()


def test_a_build_that_writes_to_a_mount_is_not_cached(project):
    options, _ = project.gate()
    project.software("lib", build="touch /gate/made")
    app = project.software("app", build="test -e /gate/made", **needing("lib"))
    first = project.build(app, *options).assert_status("success")

    (project.folder / "gate/made").unlink()

    assert "the mount /gate changed" in first.cause["message"]
    assert project.build(app, *options).assert_status("success").statuses["lib-1.0.eb"] == "built"


def test_a_source_without_a_checksum_is_downloaded_again_unless_the_run_is_offline(project, web):
    app = project.easyconfig("app", sources=[f"{web.url}/latest.tar"], **UNPACKED)
    for version in ("old", "new"):
        project.write("www/latest.tar", archive({"version": version}))
        assert project.build(app, online=True).assert_status("success").installed("app", "version") == version

    project.write(app, "# A comment.\n" + (project.folder / app).read_text())
    offline = project.build(app).assert_status("success")

    assert (web.requests, offline.installed("app", "version")) == (["/latest.tar"] * 2, "new")
    assert f"latest.tar was downloaded on {datetime.now(UTC):%Y-%m-%d}" in offline.read("report.md")


@pytest.mark.slow
def test_a_tag_of_a_repository_counts_by_its_files(project, web, release):
    repository = github.Repository(project.folder / "remote", "lib")

    def publish(text):
        repository.commit({"version": text})
        repository.git("tag", "--force", "v1")
        shutil.rmtree(project.folder / "www", ignore_errors=True)
        shutil.copytree(repository.folder / ".git", bare := project.folder / "www/lib.git")
        repository.git("-C", str(bare), "update-server-info")

    config = {"url": web.url, "repo_name": "lib", "tag": "v1", "keep_git_dir": True}
    sources = [{"filename": "lib.tar.gz", "git_config": config}]
    project.easyconfig(
        "lib", sources=sources, easyblock="Tarball", sanity_check_paths={"files": [], "dirs": ["."]}
    )
    arguments = [project.easyconfig("app", **needing("lib")), "--easybuild", release]
    statuses = []
    for text in ("one", None, "two"):
        if text:
            publish(text)
        statuses.append(
            project.build(*arguments, online=True).assert_status("success").statuses["lib-1.0.eb"]
        )

    assert statuses == ["built", "cached", "built"]


def test_keep_deps_says_what_differs_and_what_is_built_on_it_serves_no_other_run(project):
    project.software("lib")
    project.software("middle", **needing("lib"))
    project.write("hooks.py", "EDITION = 1\n")
    app, hooks = project.software("app", **needing("middle")), ["--", "--hooks=hooks.py"]
    project.build("lib-1.0.eb", *hooks).assert_status("success")
    project.write("hooks.py", "EDITION = 2\n")

    kept = project.build(app, "--keep-deps", *hooks).assert_status("success")

    assert [(build["status"], build["differs"]) for build in kept.report["builds"]] == [
        ("cached", ["hooks"]),
        ("built", []),
        ("built", []),
    ]
    assert "--keep-deps kept 1 dependency" in kept.read("report.md")
    assert project.ebrig("export", kept.directory, "-o", "app.tar.zst").code == 0
    for more, cached in (["--keep-deps"], [True, True, False]), ([], [False] * 3):
        assert [build["cached"] for build in project.plan(app, *more, *hooks).json["builds"]] == cached
    project.build("lib-1.0.eb", *hooks).assert_status("success")
    assert [build["cached"] for build in project.plan(app, *hooks).json["builds"]] == [True, False, False]
    assert project.plan(app, "--keep-deps", *hooks).json["builds"][1]["differs"] == ["hooks"]


def test_without_reuse_a_dependency_comes_from_the_stack_and_the_report_says_that_it_differs(project):
    stack = project.folder / "site"
    first = project.build(project.easyconfig("lib"), "--prefix", stack).assert_status("success")
    project.ebrig("export", first.directory, "-o", "lib.tar.zst")
    assert project.ebrig("install", "lib.tar.zst").code == 0
    project.easyconfig("lib", moduleclass="lib")

    result = project.build(project.easyconfig("app", **needing("lib")), "--stack", stack)

    assert result.assert_status("success").build("lib")["origin"] == "stack"
    assert "lib-1.0.eb differs from yours" in result.read("report.md")


HOOKS = {
    "module_only": "def parse_hook(ec):\n    ec['module_only'] = True\n",
    "option": "from easybuild.tools.config import update_build_option as update\n"
    "def pre_fetch_hook(_):\n    update('module_only', True)\n"
    "def pre_module_hook(_):\n    update('module_only', False)\n",
    "skipsteps": "def parse_hook(ec):\n    ec['skipsteps'] = ['configure', 'build', 'install']\n",
}


@pytest.mark.parametrize("how", ["easyconfig", *(pytest.param(how, marks=pytest.mark.slow) for how in HOOKS)])
def test_a_build_whose_steps_were_left_out_is_partial(project, how):
    project.write("hooks.py", HOOKS.get(how, ""))
    given = {"module_only": True} if how == "easyconfig" else {}
    app = project.easyconfig("app", skipsteps=["sanitycheck"], **given)

    result = project.build(app, "--", "--hooks=hooks.py").assert_status("partial")

    assert " build " in result.report["reductions"][0]


@pytest.mark.slow
def test_an_easyconfigs_own_skipped_steps_are_no_reduction_under_their_other_name(project):
    project.build(project.easyconfig("app", skip_steps=["configure", "build"])).assert_status("success")


def test_an_easyconfig_with_a_sentence_above_it_is_not_repaired(project):
    app = project.easyconfig("app")
    project.write(app, "Here is my easyconfig:\n\n" + (project.folder / app).read_text())

    assert "line 1 looks like a sentence" in project.build(app).assert_status("failed").cause["message"]


@pytest.mark.slow
def test_ccache_notices_a_header_that_hides_another(project):
    files = {
        "main.c": "#include <value.h>\nint main(void) { return VALUE; }\n",
        "b/value.h": "#define VALUE 0\n",
    }
    build = "touch -d 2020-01-01 main.c */*.h; mkdir -p a; gcc -Ia -Ib -c main.c; gcc main.o -o app; ./app"
    for _ in range(2):
        passed = project.build(project.software("app", build=build, files=files), "--ccache")
    hiding = files | {"a/value.h": "#define VALUE 1\n"}

    assert passed.assert_status("success").build("app")["ccache"]["hits"] == 1
    project.build(project.software("app", build=build, files=hiding), "--ccache").assert_status("failed")


def matrix(project, *arguments):
    project.rig.give(project.folder)
    return project.ebrig("matrix", *arguments)


def test_a_resumed_matrix_runs_a_cell_again_after_an_edit_of_a_dependency(project):
    project.name_the_bases("debian-12")
    project.easyconfig("lib")
    assert (
        matrix(project, project.easyconfig("app", **needing("lib")), "--os=debian-12", "--out=out").code == 0
    )

    assert matrix(project, "--resume", "--out=out").code == 0
    assert not (project.folder / "out/earlier").exists()
    project.easyconfig("lib", postinstallcmds=["false"])
    resumed = matrix(project, "--resume", "--out=out")

    assert "for lib-1.0.eb, the easyconfig changed" in resumed.stderr
    assert (resumed.code, matrices.statuses(project.folder / "out")) == (1, {CELL: "failed"})


@pytest.mark.parametrize(
    "edit",
    [
        "new entry",
        *(
            pytest.param(each, marks=pytest.mark.slow)
            for each in ("entry", "hooks", "archive", "versionsuffix")
        ),
    ],
)
def test_changed_builds_what_an_edit_breaks_and_nothing_else(project, edit):
    project.name_the_bases("debian-12")
    project.software("lib", folder="e", sources=["%(name)s-%(version)s.tar"])
    (project.folder / "sources").mkdir()
    (project.folder / "e/lib-1.0.tar").rename(project.folder / "sources/lib-1.0.tar")
    project.easyconfig("app", folder="e", **needing("lib"))
    project.easyconfig("aside", folder="e")
    project.easyconfig("bad", folder="e", postinstallcmds=["false"])
    project.write("hooks.py", "")
    stack = "easyconfigs:\n  - app-1.0.eb:\n      options: {hooks: hooks.py}\n  - aside-1.0.eb\n"
    project.write("stack.yml", stack)
    base = project.commit()
    if edit == "new entry":
        project.write("stack.yml", f"{stack}  - bad-1.0.eb\n")
    elif edit == "entry":
        project.easyconfig("app", folder="e", postinstallcmds=["false"])
    elif edit == "hooks":
        project.write("hooks.py", "def pre_install_hook(_):\n    raise ValueError\n")
    elif edit == "archive":
        project.write("sources/lib-1.0.tar", archive({"Makefile": "all:\n\tfalse\n"}))
    else:
        project.software("lib", folder="e", versionsuffix="-new")
    named = ["e", "--dependants"] if edit == "versionsuffix" else ["stack.yml"]

    result = matrix(
        project,
        *named,
        "--os=debian-12",
        "--robot-path=e",
        "--sources=sources",
        f"--changed={base}",
        "--json",
    )

    requested = {build["easyconfig"] for build in result.json["cells"][0]["builds"] if build["requested"]}
    expected = {"new entry": {"bad-1.0.eb"}, "versionsuffix": {"app-1.0.eb", "lib-1.0.eb"}}
    assert (result.code, requested) == (1, expected.get(edit, {"app-1.0.eb"}))


@pytest.mark.parametrize("has_ended", [pytest.param(True, marks=pytest.mark.slow), False])
def test_the_same_slurm_command_after_an_edit_builds_the_edit(cluster_project, start_slurm, has_ended):
    project, cluster = cluster_project, start_slurm()
    mount, waiting = project.gate()
    project.software("lib", build=waiting)
    arguments = [project.easyconfig("app", **needing("lib")), "--executor=slurm", *mount]
    first = project.build(*arguments, "--detach")
    arguments += ["--out", first.directory]
    jobs = cluster.jobs("%i %j", "all")
    assert project.build(*arguments, "--detach").code == 0
    assert cluster.jobs("%i %j", "all") == jobs
    project.easyconfig("app", postinstallcmds=["false"], **needing("lib"))
    if not has_ended:
        assert "out of date" in project.build(*arguments, "--detach").stderr
    project.write("gate/open", "")
    if has_ended:
        wait_until(lambda: not cluster.jobs(), 180)

    first.code = project.build(*arguments).code

    assert first.assert_status("failed").statuses == {"lib-1.0.eb": "cached", "app-1.0.eb": "failed"}
    assert len([job for job in cluster.jobs("%j", "all") if "lib-1.0" in job]) == 1


def test_a_split_pipeline_does_not_call_an_entry_cached_that_was_added_later(project):
    project.name_the_bases("debian-12")
    for name in ("old", "changed", "added"):
        project.easyconfig(name)
    project.write("stack.yml", "easyconfigs:\n  - old-1.0.eb\n  - changed-1.0.eb\n  - added-1.0.eb\n")
    ready = f"--image={project.rig.image()['reference']}"  # it does not travel, which saves a minute
    words = ["stack.yml", "--os=debian-12", "--reuse", "--remote-cache=remote", "--trust=any", ready]
    for part, out in (("old-1.0", "earlier"), ("changed-1.0", f"out/parts/{CELL}/changed-1.0")):
        assert (
            matrix(project.on_a_new_host(), *words, f"--cell={CELL}", f"--part={part}", f"--out={out}").code
            == 0
        )

    merged = matrix(project, *words, "--collect", f"--part={CELL}/changed-1.0", "--out=out", "--json")

    [cell] = merged.json["cells"]
    assert [build["status"] for build in cell["builds"]] == ["cached", "built", "skipped"]
    assert (merged.code, "Print the pipeline again" in cell["findings"][0]["advice"]) == (3, True)


@pytest.mark.slow
def test_isolate_repeats_its_trials_after_an_edit_in_a_mount(project):
    project.name_the_bases("debian-12")
    project.write("data/check", 'test -z "$BAD"')
    arguments = [project.software("app", build="sh /data/check"), "--os=debian-12", "--mount=data:/data"]
    runs = [project.build(*arguments, *more, system=None).directory for more in ([], ["--env=BAD=1"])]

    def verdict():
        return project.ebrig("isolate", *runs, arguments[-1], "--repeat=1", "--out=search", "--json").json[
            "verdict"
        ]

    assert verdict() == "isolated"
    project.write("data/check", "true")
    assert verdict() != "isolated"
