import pytest

from tests.support import github


@pytest.fixture(autouse=True)
def _bases(project):
    project.name_the_bases("debian-11", "debian-12")


def sides(project, passing, failing):
    """Each is the arguments of a build."""
    good = project.build(*passing, system=None).assert_status("success")
    return good.directory, project.build(*failing, system=None).assert_status("failed").directory


def isolate(project, *arguments, verdict="isolated"):
    result = project.ebrig("isolate", *arguments, "--out=search", "--json")
    assert (result.json["verdict"], result.code) == (verdict, int(verdict == "inconclusive")), result
    return result.json


def factors(found):
    return [tuple(each.values()) for each in found["factors"]]


def test_one_variable_among_fourteen_is_found_without_building_a_dependency_again(project):
    project.software("lib")
    app = project.software("app", build='test -z "$V9"', dependencies=[("lib", "1.0")])
    variables = [f"--env=V{number}=on" for number in range(14)]
    runs = sides(project, [app, "--os=debian-12"], [app, "--os=debian-12", *variables])

    found = isolate(project, *runs)

    assert factors(found) == [("env", "V9", None, "on")]
    assert (
        found["summary"] == "app-1.0 fails with V9=on and passes the build step without V9; "
        "up to there, 13 variables do not matter."
    )
    assert len(found["trials"]) <= 14
    assert not list(project.folder.glob("search/trials/*/logs/lib-1.0.log"))
    assert "fails with V9=on" in (project.folder / "search/comment.md").read_text()

    again = project.ebrig("isolate", *runs, "--out=search", "--json")
    assert again.json == found
    assert "Trial 1:" not in again.stderr


@pytest.mark.slow
def test_a_package_and_a_variable_that_fail_only_together(project):
    app = project.software("app", build='! command -v bc || test -z "$USE_BC"')
    failing = [app, "--os=debian-12", "--packages=bc", "--env=USE_BC=1", "--env=OTHER=1"]

    found = isolate(project, *sides(project, [app, "--os=debian-12"], failing), "--repeat=1")

    assert factors(found) == [("env", "USE_BC", None, "1"), ("package", "bc", None, "installed")]


@pytest.mark.slow
def test_a_dependencys_changed_easyconfig(project):
    for folder, value in {"old": "fine", "new": "broken"}.items():
        project.easyconfig("lib", folder=folder, modextravars={"LIB_MODE": value})
        project.software("app", folder=folder, build='test "$LIB_MODE" = fine', dependencies=[("lib", "1.0")])
    runs = sides(
        project,
        ["old/app-1.0.eb", "--os=debian-12"],
        ["new/app-1.0.eb", "--os=debian-12", "--", "--parallel=1"],
    )

    found = isolate(project, *runs, "--repeat=1")

    assert [each[:2] for each in factors(found)] == [("file", "lib-1.0.eb")]


@pytest.mark.slow
def test_a_coin_toss_is_flaky(project):
    """It fails every second time, so that this test itself is not."""
    options, _ = project.gate()
    app = project.software(
        "app", test="if mkdir /gate/heads; then echo 'FAIL: toss.sh'; exit 1; fi; rmdir /gate/heads"
    )
    failed = project.build(app, "--os=debian-12", *options, system=None).assert_status("failed")

    found = isolate(project, failed.directory, *options, "--jobs=1", verdict="flaky")

    assert (found["flakiness"]["passed"] > 0, found["flakiness"]["varying_tests"]) == (True, ["toss.sh"])


@pytest.mark.slow
def test_with_one_run_a_passing_side_is_looked_for_and_a_budget_ends_the_search(project):
    app = project.software("app", build='test -z "$BAD"')
    failed = project.build(app, "--os=debian-12", "--env=BAD=1", "--env=FINE=1", system=None).assert_status(
        "failed"
    )

    assert (
        "used up its budget"
        in isolate(project, failed.directory, "--budget=1s", verdict="inconclusive")["summary"]
    )
    assert factors(isolate(project, failed.directory, "--repeat=1")) == [("env", "BAD", None, "1")]


@pytest.mark.slow
def test_a_failure_that_needs_a_hidden_value_is_inconclusive_and_names_it(project):
    app = project.software("app", build='test -z "$PRIVATE"')
    failed = project.build(app, "--os=debian-12", "--env=PRIVATE", system=None, env={"PRIVATE": "a value"})

    found = isolate(project, failed.assert_status("failed").directory, "--repeat=1", verdict="inconclusive")

    assert found["untested"] == ["--env PRIVATE, whose value ebrig cannot take from the report"]


@pytest.mark.slow
def test_the_first_release_of_easybuild_that_fails_is_found(project):
    since = "import easybuild.tools.version as local_v\n"
    since += "if local_v.VERSION >= '5.3.1': prebuildopts = 'false && '\n"
    app = project.software("app", extra=since)
    runs = sides(project, *([app, "--os=debian-12", f"--easybuild={each}"] for each in ("5.3.0", "5.4.1")))

    assert factors(isolate(project, *runs, "--repeat=1")) == [("easybuild", None, "5.3.0", "5.3.1")]


@pytest.mark.slow
@pytest.mark.parametrize("given", ["runs", "reports"])
def test_one_of_two_easyblock_pull_requests_is_found(project, given):
    mirror = project.folder / ".mirror"
    easyblocks = github.Repository(mirror, "easyblocks")
    easyblocks.commit({"generic/none.py": ""})
    start = "from easybuild.easyblocks.generic.configuremake import ConfigureMake\n"
    harmless, working = (f"{start}class EB_{name}(ConfigureMake):\n    pass\n" for name in ("other", "app"))
    broken = working + "    def build_step(self):\n        self.cfg['prebuildopts'] = 'false && '\n"
    broken += "        ConfigureMake.build_step(self)\n"
    easyblocks.pull_request(10, ({"a/app.py": working}, "2024-02-01"))
    easyblocks.pull_request(11, ({"o/other.py": harmless}, "2024-02-01"))
    [commit] = easyblocks.pull_request(12, ({"a/app.py": broken}, "2024-02-01"))
    build = [project.software("app", easyblock="EB_app"), "--os=debian-12", f"--git-mirror={mirror}", "--"]
    from_pr = "--include-easyblocks-from-pr"
    if given == "runs":  # these need no repository, and pull request 12 replaces a file of the user's
        build.append(f"--include-easyblocks={project.write('app.py', working)}")
        arguments = sides(project, build, [*build, f"{from_pr}=11,12"])
    else:
        runs = sides(project, [*build, f"{from_pr}=10"], [*build, f"{from_pr}=10,11,12"])
        copies = [project.write(f"{run.name}.json", (run / "report.json").read_text()) for run in runs]
        arguments = [*copies, f"--git-mirror={mirror}"]

    found = isolate(project, *arguments, "--repeat=1")

    assert factors(found) == [("easybuild", None, None, f"easyblocks from pull request 12@{commit}")]
    assert "without pull request 12; up to there, one easyblock pull request does not" in found["summary"]


HOOK = """import sys
from easybuild.tools.config import build_option
def pre_build_hook(self):
    if {}:
        self.cfg['prebuildopts'] = 'false && '
"""
WITH_PYTHON_2 = ["--os=debian-11", "--easybuild=4.9.4"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("condition", "shared", "cause", "factor"),
    [
        (
            "build_option('optarch') == 'GENERIC'",
            ["--os=debian-12"],
            ["--optarch=GENERIC"],
            ("optarch", None),
        ),
        ("sys.version_info[0] == 2", WITH_PYTHON_2, ["--python=2.7"], ("python", None)),
        (
            "build_option('parallel') == 7",
            ["--os=debian-12"],
            ["--", "--parallel=7"],
            ("option", "--parallel"),
        ),
    ],
    ids=["optarch", "python", "option"],
)
def test_a_setting_or_an_option_is_found(project, condition, shared, cause, factor):
    passing, hooks = [project.software("app"), *shared], project.write("hooks.py", HOOK.format(condition))
    failing = [*passing, "--env=OTHER=1", *cause, *["--"] * ("--" not in cause), f"--hooks={hooks}"]

    found = isolate(project, *sides(project, [*passing, "--", f"--hooks={hooks}"], failing), "--repeat=1")

    assert [each[:2] for each in factors(found)] == [factor]
    assert "app-1.0 fails with" in (project.folder / "search/isolation.html").read_text()


@pytest.mark.slow
@pytest.mark.parametrize("changed", ["hooks.py", "app.patch"])
def test_a_changed_hooks_file_or_patch_is_found(project, changed):
    patch = "--- build.sh\n+++ build.sh\n@@ -1 +1 @@\n-:\n+{}\n"
    working = {"hooks.py": HOOK.format(False), "app.patch": patch.format("true")}
    broken = {"hooks.py": HOOK.format(True), "app.patch": patch.format("false")}
    for folder, files in {"old": working, "new": working | {changed: broken[changed]}}.items():
        project.software("app", folder=folder, build=":\n", patches=["app.patch"])
        for name, text in files.items():
            project.write(f"{folder}/{name}", text)
    builds = (
        [f"{each}/app-1.0.eb", "--os=debian-12", "--", f"--hooks={each}/hooks.py"] for each in ("old", "new")
    )

    found = isolate(project, *sides(project, *builds), "--repeat=1")

    assert [each[:2] for each in factors(found)] == [("file", changed)]


def test_a_variable_is_not_blamed_for_a_dependency_that_was_bad_by_chance(project, web):
    # The server's answer is no input of the build, so it stands for chance.
    fetch = f"python3 -c \"import urllib.request as u; print(u.urlopen('{web.url}/luck').read().decode())\""
    project.software("lib", install=f'{fetch} > "$PREFIX/luck"')
    app = project.software("app", build="grep good $EBROOTLIB/luck", dependencies=[("lib", "1.0")])
    project.write(
        ".site/ebrig/ebrig.toml",
        (project.folder / ".site/ebrig/ebrig.toml").read_text().replace("offline = true", 'network = "host"'),
    )
    runs = []
    for luck, variables in (("good", []), ("bad", ["--env=HARMLESS=1"])):
        project.write("www/luck", luck)
        runs.append(project.build(app, "--os=debian-12", *variables, system=None, online=True).directory)
    project.write("www/luck", "good")

    found = isolate(project, *runs, verdict="flaky")

    assert found["factors"] == []
