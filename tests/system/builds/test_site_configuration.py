"""An option of EasyBuild's means the same by whatever route it comes."""

import json

import pytest

HOOKS = """\
import os, sys
sys.path.insert(0, os.path.dirname(__file__))
import words

def start_hook():
    assert os.environ['MODULEPATH'].endswith('/modules/all')

def parse_hook(ec):
    ec['preinstallopts'] += 'WORD=%s ' % words.WORD
"""
OPTIONS = {"hooks": "site/hooks.py", "skip-test-step": "true", "module-syntax": "Tcl"}


def by_route(project, options):
    """For each, the arguments of a build of app."""
    words = [f"--{name}" if value == "true" else f"--{name}={value}" for name, value in options.items()]
    variables = [f"--env=EASYBUILD_{name.upper().replace('-', '_')}={v}" for name, v in options.items()]
    project.write("stack.yml", json.dumps({"easyconfigs": [{"app-1.0.eb": {"options": options}}]}))
    project.write("site.cfg", "[config]\n" + "".join(f"{name} = {v}\n" for name, v in options.items()))
    project.write("settings/ebrig/ebrig.toml", f"eb_args = {json.dumps(words)}\n")
    return {
        "file": (["app-1.0.eb", "--", "--configfiles=site.cfg"], {}),
        "arguments": (["app-1.0.eb", "--", *words], {}),
        "variables": (["app-1.0.eb", *variables], {}),
        "file by variable": (["app-1.0.eb", "--env=EASYBUILD_CONFIGFILES=site.cfg"], {}),
        "easystack": (["stack.yml"], {}),
        "settings": (["app-1.0.eb"], {"XDG_CONFIG_DIRS": str(project.folder / "settings")}),
    }


def keys(run):
    return [node["key"] for node in json.loads(run.read("plan.json"))["nodes"]]


def test_every_route_gives_the_same_builds_and_sees_an_edit(some_project, release):
    project = some_project
    project.software("base", test="touch tested", install='cp tested "$PREFIX"')
    project.software(
        "app", test="false", install='echo $WORD > "$PREFIX/word"', dependencies=[("base", "1.0")]
    )
    project.write("site/hooks.py", HOOKS)
    project.write("site/words.py", "WORD = 'first'\n")
    routes = by_route(project, OPTIONS)
    given = ["--easybuild", release]

    run = project.build(*given, *routes["file"][0]).assert_status("partial")

    assert (run.installed("app", "word"), run.report["reductions"]) == ("first\n", ["--skip-test-step"])
    assert (run.directory / run.build("app")["tree"] / "modules/all/app/1.0").is_file()
    for name, (arguments, variables) in routes.items():
        assert keys(project.plan(*given, *arguments, env=variables)) == keys(run), name
    project.write("site/words.py", "WORD = 'second'\n")
    assert set(keys(project.plan(*given, *routes["variables"][0]))).isdisjoint(keys(run))


def test_what_ebrig_sets_itself_is_refused_by_every_route(project):
    project.software("app")

    for name, (arguments, variables) in by_route(project, {"installpath": "/apps"}).items():
        result = project.build(*arguments, env=variables)
        assert (result.code, "--prefix" in result.stderr) == (2, True), name


def test_the_configuration_of_the_host_is_named_and_not_used(project):
    file = project.write("user/easybuild/config.cfg", "[override]\nskip-test-step = true\n")
    host = {"XDG_CONFIG_HOME": str(project.folder / "user"), "EASYBUILD_MODULE_SYNTAX": "Tcl"}
    app = project.software("app")

    run = project.build(app, env=host).assert_status("success")

    assert run.cause["kind"] == "host-configuration"
    advised = ["--env", "EASYBUILD_MODULE_SYNTAX", "--", f"--configfiles={file}"]
    assert " ".join(advised) in run.stderr
    assert project.plan(app, *advised, env=host).json["findings"] == []


def test_without_the_robot_no_dependency_is_built(project):
    project.easyconfig("base")
    project.easyconfig("app", dependencies=[("base", "1.0")])
    entry = "  - app-1.0.eb:\n      options:\n        robot: False\n"
    project.write("alone.yml", f"easyconfigs:\n{entry}")
    project.write("both.yml", f"easyconfigs:\n  - base-1.0.eb\n{entry}")

    blocked = project.build("alone.yml").assert_status("failed")

    assert blocked.statuses == {"base-1.0.eb": "skipped", "app-1.0.eb": "failed"}
    assert (blocked.cause["kind"], blocked.cause["evidence"]) == ("missing-dependency", ["base-1.0.eb"])
    assert set(project.build("both.yml").assert_status("success").statuses.values()) == {"built"}
    assert project.plan("alone.yml").code == 0


@pytest.mark.slow
def test_a_run_with_a_configuration_file_is_reproduced_without_it(project):
    project.software("app", install='echo $WORD > "$PREFIX/word"')
    project.write("site/hooks.py", HOOKS)
    words = project.write("site/words.py", "WORD = 'first'\n")
    routes = by_route(project, {"hooks": "site/hooks.py"})
    runs = [project.build(*routes[name][0]).assert_status("success") for name in ("file", "variables")]
    words.write_text("WORD = 'second'\n")

    for source in (place for run in runs for place in (run.directory, run.directory / "lock.json")):
        again = project.reproduce(source, "--sources", ".").assert_status("success")
        assert (again.installed("app", "word"), again.json["identical"]) == ("first\n", True)
