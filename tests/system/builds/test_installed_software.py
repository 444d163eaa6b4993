"""--sanity-check-only, --module-only and --skip work on a copy of what a stack or the cache has."""

import pytest

from tests.support.bundles import members_of

EXTENSION = """\
import os
from easybuild.framework.extensioneasyblock import ExtensionEasyBlock

class Note(ExtensionEasyBlock):
    def install_extension(self, *args, **kwargs):
        with open(os.path.join(self.installdir, self.name), 'a') as file:
            file.write('installed\\n')
    run = install_extension
"""


def app(project, extensions=("one",), **parameters):
    project.write("note.py", EXTENSION)
    project.software("base")
    return project.software(
        "app",
        dependencies=[("base", "1.0")],
        exts_defaultclass="Note",
        exts_filter=("test -f $EBROOTAPP/%(ext_name)s", ""),
        exts_list=[(name, "1", {"nosource": True}) for name in extensions],
        **parameters,
    )


def contents(*folders):
    files = (path for folder in folders for path in folder.rglob("*") if path.is_file())
    return {path: (path.stat().st_mtime_ns, path.read_bytes()) for path in files if path.name != "used"}


def steps(run, name="app"):
    return {step["name"] for step in run.build(name)["steps"]}


def export(project, run):
    return project.ebrig("export", run.directory, "-o", run.directory / "all.tar.zst", "--allow-partial")


def install(project, run):
    assert export(project, run).code == 0
    result = project.ebrig("install", run.directory / "all.tar.zst", "--force")
    assert result.code == 0, result


def site(project, place, *more):
    """Builds and installs app. Returns the prefix, and the arguments of a run that finds it in that place."""
    prefix = project.folder / "apps"
    given = ["--prefix", prefix, app(project), *more, "--", "--include-easyblocks=note.py"]
    install(project, project.build(*given).assert_status("success"))
    return prefix, [*(["--stack", prefix] if place == "stack" else []), *given]


def told(run):
    return [each for each in run.report["findings"] if each["kind"] == "installed-software"]


@pytest.mark.parametrize("place", ["stack", pytest.param("cache", marks=pytest.mark.slow)])
def test_each_option_works_on_a_copy(some_project, release, place):
    project = some_project
    prefix, given = site(project, place, "--easybuild", release)
    before = contents(prefix, project.rig.cache / "builds")

    checked = project.build(*given, "--sanity-check-only").assert_status("partial")
    app(project, modextravars={"NEW": "value"})
    module = project.build(*given, "--module-only").assert_status("partial")
    app(project, ["one", "two"])
    extended = project.build(*given, "--skip").assert_status("partial")

    assert contents(prefix, project.rig.cache / "builds") == before
    assert (steps(checked), "installed nothing" in export(project, checked).stderr) == ({"sanitycheck"}, True)
    assert [extended.installed("app", name) for name in ("one", "two")] == ["installed\n"] * 2
    assert "build" not in steps(extended)
    assert told(extended)[0]["message"].endswith("although the easyconfig changed.")
    install(project, module)
    assert not [name for name in members_of(module.directory / "all.tar.zst") if "software/app/1.0/" in name]
    assert "NEW" in (prefix / "modules/all/app/1.0.lua").read_text()
    install(project, extended)
    assert {"done", "one", "two"} < {path.name for path in (prefix / "software/app/1.0").iterdir()}
    assert [path.name for path in (prefix / "modules/all/app").glob("1.0*")] == ["1.0.lua"]
    # Nothing has built this easyconfig from the start.
    command, _ = project.command(prefix, "--json", *given, verb="status")
    states = {each["module"]: each["state"] for each in project.ebrig("site", *command).json["modules"]}
    assert states == {"app/1.0": "outdated", "base/1.0": "current"}


def test_the_cache_serves_a_whole_graph_but_not_after_a_source_has_changed(project):
    project.software("base")
    project.easyconfig("lib", dependencies=[("base", "1.0")])
    given = [project.easyconfig("app", dependencies=[("lib", "1.0")]), "base-1.0.eb"]
    project.build(*given).assert_status("success")

    checked = project.build(*given, "--", "--sanity-check-only").assert_status("partial")

    assert (steps(checked, "base"), steps(checked)) == ({"sanitycheck"}, {"sanitycheck"})
    assert checked.statuses["lib-1.0.eb"] == "cached"
    project.software("base", build="false")
    [blocker] = project.plan("base-1.0.eb", "--", "--sanity-check-only").json["findings"]
    assert "neither a stack nor the cache" in blocker["message"]


@pytest.mark.slow
def test_a_stack_is_checked_as_it_is_now_and_needs_no_build_dependencies(project):
    prefix = project.folder / "apps"
    project.software("tool")
    project.software("base", builddependencies=[("tool", "1.0")])
    given = [project.software("app", dependencies=[("base", "1.0")]), "base-1.0.eb"]
    install(project, project.build("--prefix", prefix, *given).assert_status("success"))

    for more in ([], ["--prefix", prefix]):
        run = project.build("--stack", prefix, *more, *given, "--", "--sanity-check-only").assert_status(
            "partial"
        )
        assert (list(run.statuses), list(run.directory.glob("trees/**/done"))) == (given[::-1], [])
    moved = project.build("--stack", prefix, given[0], "--", "--module-only").assert_status("partial")
    assert f"--prefix {prefix}" in export(project, moved).stderr
    (prefix / "software/app/1.0/done").unlink()
    broken = project.build("--stack", prefix, *given, "--", "--sanity-check-only").assert_status("failed")
    assert broken.build("app")["failed_step"] == "sanitycheck"


@pytest.mark.slow
def test_modules_of_another_naming_scheme_are_made_for_a_read_only_stack(project, each_release):
    prefix = project.folder / "apps"
    toolchain = {"name": "GCC", "version": "system"}
    project.software("lib", toolchain=toolchain)
    given = [
        project.software("app", toolchain=toolchain, dependencies=[("lib", "1.0")]),
        "lib-1.0-GCC-system.eb",
    ]
    given += [
        "GCC-system.eb",
        "--prefix",
        prefix,
        "--easybuild",
        each_release,
        "--",
        "--read-only-installdir",
    ]
    install(project, project.build(*given).assert_status("success"))
    given = ["--stack", prefix, *given, "--module-naming-scheme=HierarchicalMNS"]

    run = project.build(*given, "--module-only").assert_status("partial")

    assert all("build" not in steps(run, name) for name in run.statuses)
    install(project, run)
    assert (prefix / "modules/all/Compiler/GCC/system/app/1.0.lua").is_file()
    given.remove("GCC-system.eb")  # its easyblock cannot do a sanity check alone
    project.build(*given, "--sanity-check-only").assert_status("partial")
