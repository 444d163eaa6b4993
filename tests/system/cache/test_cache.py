"""Nothing is built twice, and nothing stale is used."""

import os
import shutil

import pytest

from tests.support import testbed
from tests.support.projects import Project
from tests.support.rigs import Rig
from tests.system.builds.test_graphs import CORE, add_compilers, add_library

PATCH = "--- a/build.sh\n+++ b/build.sh\n@@ -1 +1 @@\n-false\n+{}\n"
EASYBLOCK = "from easybuild.easyblocks.generic.configuremake import ConfigureMake\n"
EASYBLOCK += "class EB_base(ConfigureMake):\n    edition = {}\n"


def add_graph(project, **of_base):
    project.software("base", **of_base)
    project.software("middle", dependencies=[("base", "1.0")])
    project.software("aside")
    dependencies = [("middle", "1.0"), ("aside", "1.0")]
    return project.software("app", dependencies=dependencies, install='cp $EBROOTBASE/done "$PREFIX/seen"')


def misses(project, *arguments):
    """Why each dependency would be built."""
    builds = project.plan(*arguments).json["builds"]
    return {b["easyconfig"][:-7]: b["reason"] for b in builds if not b["cached"] and not b["requested"]}


def test_an_edit_rebuilds_that_easyconfig_and_what_needs_it(project):
    app = add_graph(project)
    project.build(app).assert_status("success")

    again = project.build(app).assert_status("success")
    add_graph(project, install='echo edited > "$PREFIX/done"', description="Edited.")
    edited = project.build(app).assert_status("success")

    assert list(again.statuses.values()) == ["cached", "cached", "cached", "built"]
    assert (again.report["succeeded"], again.report["total"]) == (1, 1)
    assert [name for name, status in edited.statuses.items() if status == "cached"] == ["aside-1.0.eb"]
    assert (again.installed("app", "seen"), edited.installed("app", "seen")) == ("base 1.0\n", "edited\n")


@pytest.mark.slow
def test_plan_names_the_input_that_changed(project):
    parameters = {"build": "false\n", "patches": [("fix.patch", 1)], "easyblock": "EB_base"}
    files = {"fix.patch": PATCH.format("true"), "base.py": EASYBLOCK.format(1), "hooks.py": "# none\n"}
    for name, text in files.items():
        project.write(name, text)
    app, passed = add_graph(project, **parameters), ["--", "--hooks=hooks.py", "--include-easyblocks=base.py"]
    project.build(app, *passed).assert_status("success")
    through_base = {"middle": "the dependency base/1.0 changed"}

    assert misses(project, app, "--jobs", "1", *passed, "--debug", "--parallel=1", "--skip-test-step") == {}
    for name, text, expected in [
        ("fix.patch", PATCH.format("echo"), {"base": "the patch fix.patch changed"} | through_base),
        ("base.py", EASYBLOCK.format(2), {"base": "the easyblock base.py changed"} | through_base),
    ]:
        project.write(name, text)
        assert misses(project, app, *passed) == expected
        project.write(name, files[name])
    for flags, more, reason in [
        (["--optarch", "GENERIC"], [], "the CPU target changed from native to GENERIC"),
        (["--prefix", "/apps"], [], "the prefix changed from /opt/easybuild to /apps"),
        (["--env", "CFLAGS=-O0"], [], "the variable CFLAGS is new"),
        (["--easybuild", "4.9.4"], [], "EasyBuild changed from 5.4.1"),
        ([], ["--disable-rpath"], "the option --rpath is new"),
    ]:
        assert reason in misses(project, app, *flags, *passed, *more)["aside"]
    assert misses(project, app, *passed, "--cuda-compute-capabilities=8.0") == {}
    add_graph(project, **parameters, files={"new": "file"})
    assert misses(project, app, *passed) == {"base": "the source base-1.0.tar changed"} | through_base
    project.write("hooks.py", "OTHER = 1\n")
    assert misses(project, app, *passed)["aside"] == "the hooks file hooks.py changed"


def test_what_was_requested_serves_as_a_dependency_unless_it_did_less(project):
    app = add_graph(project)
    project.build("base-1.0.eb").assert_status("success")
    project.build("aside-1.0.eb", "--", "--skip-test-step").assert_status("partial")

    assert set(misses(project, app)) == {"middle", "aside"}
    assert project.build("base-1.0.eb").statuses == {"base-1.0.eb": "built"}


@pytest.mark.slow
def test_no_cache_builds_afresh_and_keeps_nothing(project):
    project.software("base")
    app = project.software("app", dependencies=[("base", "1.0")])
    project.build("base-1.0.eb").assert_status("success")
    before = project.ebrig("cache", "list", "--json").json

    result = project.build(app, "--no-cache").assert_status("success")

    assert set(result.statuses.values()) == {"built"}
    assert project.ebrig("cache", "list", "--json").json == before


def test_two_runs_build_an_entry_once_and_it_is_not_pruned_under_them(project):
    options, wait = project.gate()
    project.software("base", build=wait)
    first, second = (project.software(name, dependencies=[("base", "1.0")]) for name in ("first", "second"))
    os.utime(project.write("gate/end", ""), (0, 0))
    project.software("first", dependencies=[("base", "1.0")], test=wait.replace("open", "end"))

    with project.building("base-1.0.eb", first, *options, step="build") as one:
        with project.building("Waiting for another run", second, *options) as two:
            project.write("gate/open", "")
            assert two.finish().assert_status("success").statuses["base-1.0.eb"] == "cached"
        pruned = project.ebrig("cache", "prune", "--all", "--yes", "--json").json
        project.write("gate/end", "")
        one.finish().assert_status("success")

    assert not (two.directory / "logs/base-1.0.log").exists()
    assert [entry["easyconfig"] for entry in pruned["in_use"]] == ["base-1.0.eb"]


def test_damage_is_found_and_mended_and_pruning_is_told(project):
    app = add_graph(project)
    run = project.build(app).assert_status("success")
    entries = {
        name: project.rig.cache / "builds" / run.build(name)["cache_key"] for name in ("base", "aside")
    }
    assert project.ebrig("cache", "verify").code == 0

    (entries["base"] / "tree/software/base/1.0/done").write_text("damaged\n")
    verified = project.ebrig("cache", "verify", "--json")
    mended = project.build(app).assert_status("success")

    assert (verified.code, verified.json["damaged"][0]["faults"]) == (
        1,
        ["software/base/1.0/done has changed"],
    )
    assert (mended.statuses["base-1.0.eb"], mended.installed("app", "seen")) == ("built", "base 1.0\n")

    os.utime(entries["aside"] / "used", (0, 0))
    by_age = project.ebrig("cache", "prune", "--older-than", "30d", "--json").json
    shown = project.ebrig("report", "show", run.directory)
    project.ebrig("cache", "prune", "--max-size", "1")

    assert [entry["easyconfig"] for entry in by_age["removed"]] == ["aside-1.0.eb"]
    assert "pruned" in shown.stderr and run.report["run"]["command"] in shown.stderr
    assert project.ebrig("cache", "list", "--json").json == []


@pytest.mark.slow
def test_a_group_shares_a_cache(project, folder):
    other = Project(folder / "other", Rig("apptainer-no-subuid"))
    other.rig.groups, other.rig.environment = (
        [project.rig.gid],
        other.rig.environment | {"DOCKER_HOST": testbed.DOCKER_HOST},
    )
    project.build(project.software("warm")).assert_status("success")
    shared = folder / "shared"
    shared.mkdir()
    shared.chmod(0o2770)
    options = [
        "--cache-dir",
        shared,
        "--engine",
        "docker",
        "--easybuild",
        (project.rig.cache / "easybuild/5.4.1").resolve(),
    ]
    for each in (project, other):
        each.software("base", install='chmod 600 "$PREFIX/done"')
        each.software("app", dependencies=[("base", "1.0")], install='cp $EBROOTBASE/done "$PREFIX/seen"')

    project.build("app-1.0.eb", *options, umask=0o077).assert_status("success")
    result = other.build("app-1.0.eb", *options).assert_status("success")

    assert (result.statuses["base-1.0.eb"], result.installed("app", "seen")) == ("cached", "base 1.0\n")
    assert other.ebrig("cache", "prune", "--all", "--yes", "--cache-dir", shared).code == 0
    assert list(shared.glob("builds/[!.]*")) == []


def install_as_stack(project, stack, *arguments):
    """What EasyBuild would have left at that prefix. The easyconfigs are then taken away."""
    result = project.build("--prefix", stack, "--no-cache", *arguments).assert_status("success")
    for tree in (result.directory / "trees").iterdir():
        shutil.copytree(tree, stack, symlinks=True, dirs_exist_ok=True)
    for build in result.report["builds"]:
        (project.folder / build["easyconfig"]).unlink()


@pytest.mark.parametrize("at_its_own_path", [pytest.param(False, marks=pytest.mark.slow), True])
def test_a_stack_gives_modules_that_have_no_easyconfig(project, at_its_own_path):
    stack = project.folder / "site"
    install_as_stack(project, stack, project.software("base"))
    shutil.rmtree(stack / "software/base/1.0/easybuild")
    project.software("middle", dependencies=[("base", "1.0")])
    install = 'cp $EBROOTBASE/done "$PREFIX/seen"; if touch $EBROOTBASE/x; then exit 1; fi'
    app = project.software("app", dependencies=[("middle", "1.0")], install=install)
    before = sorted(stack.rglob("*"))

    result = project.build(app, "--stack", stack, *["--prefix", stack] * at_its_own_path)

    assert result.assert_status("success").installed("app", "seen") == "base 1.0\n"
    assert (result.build("base")["stack"], result.report["total"]) == (str(stack), 2)
    assert (sorted(stack.rglob("*")), result.report["findings"]) == (before, [])


@pytest.mark.slow
def test_a_hierarchical_stack_with_hidden_dependencies(project, release):
    stack, options = project.folder / "site", ["--easybuild", release]
    add_compilers(project)
    add_library(project, "inner", "int inner(void) { return 1; }")
    top = project.software("top", toolchain=CORE, dependencies=[("inner", "1.0")])
    site = ["--", "--module-naming-scheme=HierarchicalMNS", "--hide-deps=inner"]
    install_as_stack(project, stack, top, *options, *site)
    project.software("own", toolchain=CORE, dependencies=[("top", "1.0")])
    install = 'cat $EBROOTINNER/done $EBROOTOWN/done > "$PREFIX/seen"'
    app = project.software(
        "app", toolchain=CORE, dependencies=[("own", "1.0"), ("inner", "1.0")], install=install
    )
    options += ["--stack", stack, "--stack-naming-scheme", "HierarchicalMNS", "--stack-hidden", "inner"]

    result = project.build(app, *options).assert_status("success")

    assert (result.installed("app", "seen"), result.report["total"]) == ("inner 1.0\nown 1.0\n", 2)


@pytest.mark.slow
def test_a_stack_that_gives_nothing_or_is_of_another_os_is_a_finding(project):
    stack, empty = project.folder / "site", project.folder / "empty"
    install_as_stack(project, stack, project.software("base"), "--os", "debian-12")
    empty.mkdir()
    app = project.software("app", dependencies=[("base", "1.0")])
    [record] = stack.glob("software/base/1.0/easybuild/*test_report.md")
    record.write_text(record.read_text().replace("2.36", "2.17"))

    findings = project.plan(app, "--stack", stack, "--stack", empty).json["findings"]

    assert "built on another system" in findings[0]["message"] and "glibc 2.17" in findings[0]["message"]
    assert findings[1]["message"] == f"No dependency of this run was found in the stack {empty}."


@pytest.mark.slow
def test_a_bundle_of_another_os_is_a_finding_as_a_stack(project):
    stack = project.folder / "site"
    run = project.build(project.software("base"), "--prefix", stack, system="debian-11").assert_status(
        "success"
    )
    assert project.ebrig("export", run.directory, "-o", "base.tar.zst").code == 0
    assert project.ebrig("install", "base.tar.zst").code == 0
    app = project.software("app", dependencies=[("base", "1.0")])

    [finding] = project.plan(app, "--stack", stack).json["findings"]

    assert finding["message"].endswith("another system: debian 11, x86_64, glibc 2.31.")
