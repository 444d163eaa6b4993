"""No false green, and failures that say what happened."""

import json
import shlex
from xml.etree import ElementTree

import jsonschema
import pytest

from ebrig.reports.parsing import parse
from tests.support import testbed
from tests.support.projects import sha256


def junit(result):
    root = ElementTree.fromstring(result.read("junit.xml"))
    return {
        case.get("name"): [part.tag for part in case if part.tag != "system-out"]
        for case in root.iter("testcase")
    }


def unseen(project, line):
    """Options that give EasyBuild a configuration file of which ebrig knows nothing, as an image can."""
    project.write("user/easybuild/config.cfg", f"[override]\n{line}\n")
    return ["--mount=user:/user", "--env=XDG_CONFIG_HOME=/user"]


def test_a_failure_names_step_command_lines_and_log(project, each_release):
    app = project.software("app", build="cc -c broken.c", files={"broken.c": "int x = absent;\n"})
    # With this option EasyBuild 4 exits 0 after a failure.
    options = ["--easybuild", each_release, *unseen(project, "dump-test-report = /tmp/report.md")]

    result = project.build(app, *options).assert_status("failed")

    ended = json.loads(result.read("events/app-1.0.jsonl").splitlines()[-1])
    assert ended["exit_code"] == (0 if each_release == "4.9.4" else 1)
    build = result.build("app")
    assert (build["status"], build["failed_step"], build["steps"][-1]["name"]) == ("failed", "build", "build")
    assert (build["failed_command"]["text"].split()[0], build["failed_command"]["exit_code"]) == ("make", 2)
    for shown in (
        "in the build step",
        "Command: make",
        "broken.c:1:9: error",
        str(result.directory / build["log"]),
    ):
        assert shown in result.stdout
    assert "broken.c:1:9: error" in result.read(build["log"])
    assert "**FAILED**\nBuild succeeded for 0 out of 1" in result.read("comment.md")
    assert junit(result) == {"app-1.0.eb": ["failure"]}
    assert list(result.directory.glob("work/app-1.0/build/**/broken.c"))
    [theirs] = parse(result.read("work/app-1.0/tmp/report.md"))
    assert (theirs.status, theirs.easybuild.version, theirs.system.glibc) == ("failed", each_release, "2.36")
    assert [(each.easyconfig, each.status) for each in theirs.builds] == [(app, "failed")]


@pytest.mark.parametrize("option", ["extended-dry-run = 1", "--filter-ecs=*app*"])
def test_nothing_built_is_a_failure(project, release, option):
    given = ["--", option] if option.startswith("--") else unseen(project, option)

    result = project.build(project.software("app"), "--easybuild", release, *given).assert_status("failed")

    assert (result.report["succeeded"], result.cause["kind"]) == (0, "nothing-built")
    assert "**FAILED**" in result.read("comment.md")
    assert list(junit(result).values()) == [["failure"]]


def test_stopping_is_partial_and_spares_dependencies(project, each_release):
    project.software("base")
    app = project.software("app", build="false", dependencies=[("base", "1.0")])

    result = project.build(app, "--easybuild", each_release, "--", "--stop=patch").assert_status("partial")

    assert result.statuses == {"base-1.0.eb": "built", "app-1.0.eb": "stopped"}
    assert result.build("app")["steps"][-1]["name"] == "patch"
    assert "partial" in result.read("comment.md")
    assert junit(result) == {"base-1.0.eb": [], "app-1.0.eb": ["skipped"]}


def test_a_requested_dependency_is_not_stopped(project):
    base, app = project.software("base"), project.software("app", dependencies=[("base", "1.0")])

    result = project.build(base, app, "--", "-s", "build").assert_status("partial")

    assert result.statuses == {"base-1.0.eb": "built", "app-1.0.eb": "stopped"}


def test_ignored_test_failures_are_partial_and_named(project, each_release):
    app = project.software("app", test="echo PASS: adding; echo FAIL: dividing; false")

    result = project.build(app, "--easybuild", each_release, "--", "--ignore-test-failure").assert_status(
        "partial"
    )

    assert (result.cause["kind"], result.build("app")["failed_tests"]) == ("test-failures", ["dividing"])
    assert "Build succeeded (with --ignore-test-failure) for 1 out of 1" in result.read("comment.md")


def test_a_dependencys_tests_are_never_ignored(project):
    project.software("base", test="false")
    app = project.software("app", dependencies=[("base", "1.0")])

    result = project.build(app, "--", "--ignore-test-failure").assert_status("failed")

    assert (result.build("base")["failed_step"], result.build("app")["status"]) == ("test", "skipped")


def test_doing_less_is_partial_however_it_was_configured(project):
    app = project.software("app", test="false")

    result = project.build(app, *unseen(project, "skip-test-step = 1")).assert_status("partial")

    assert result.report["reductions"] == ["--skip-test-step"]


def test_a_failure_after_the_module_was_written_is_a_failure(project, each_release):
    project.write("base/last.sh", "#!/bin/sh\necho the last word; exit 1\n").chmod(0o755)
    project.software("base", tests=["last.sh"])
    app = project.software("app", dependencies=[("base", "1.0")])

    result = project.build(app, "--easybuild", each_release).assert_status("failed")

    assert (result.directory / "trees/base-1.0/modules/all/base/1.0.lua").exists()
    assert result.statuses == {"base-1.0.eb": "failed", "app-1.0.eb": "skipped"}
    assert (result.build("base")["failed_step"], result.build("base")["cache_key"]) == ("testcases", None)
    assert "the last word" in result.cause["evidence"]


def test_a_missing_dependency_gets_a_report_and_stops_only_what_needs_it(project, release):
    project.software("slow")
    app = project.software("app", dependencies=[("slow", "1.0"), ("absent", "2.5")])

    result = project.build(app, project.software("other"), "--easybuild", release).assert_status("failed")

    assert result.statuses == {"slow-1.0.eb": "skipped", "app-1.0.eb": "failed", "other-1.0.eb": "built"}
    assert result.cause["kind"] == "missing-dependency"
    assert "absent-2.5.eb" in result.read("report.md")


def test_a_failed_dependency_skips_its_dependants_and_lets_the_others_go_on(project):
    project.software("bad", build="false")
    project.software("good")
    project.software("middle", dependencies=[("bad", "1.0")])
    app = project.software("app", dependencies=[("middle", "1.0"), ("good", "1.0")])

    result = project.build(app).assert_status("failed")

    expected = {"bad": "failed", "middle": "skipped", "good": "built", "app": "skipped"}
    assert result.statuses == {f"{name}-1.0.eb": status for name, status in expected.items()}
    assert (result.report["succeeded"], result.report["total"]) == (1, 4)
    assert result.build("app")["reason"] == "needs bad-1.0.eb, which failed"


def test_each_kind_of_failure_is_named(project, release):
    project.write("bad.patch", "--- a/build.sh\n+++ b/build.sh\n@@ -1 +1 @@\n-absent\n+present\n")
    crash = "from easybuild.easyblocks.generic.configuremake import ConfigureMake\n"
    crash += "class EB_crash(ConfigureMake):\n    def build_step(self):\n        return {}['key']\n"
    project.write("crash.py", crash)
    project.software("loop", dependencies=[("cycle", "1.0")])
    expected = {
        project.software("syntax", extra="oops = = 1\n"): ("easyconfig-error", None),
        project.software("osdep", osdependencies=["libabsent-dev"]): ("missing-os-dependency", None),
        project.software("cycle", dependencies=[("loop", "1.0")]): ("easyconfig-error", None),
        project.software("source", sources=["absent.tar"]): ("download", None),
        project.software("sum", checksums=["0" * 64]): ("checksum", "source" if release < "5" else "fetch"),
        project.software("patch", patches=[("bad.patch", 1)]): ("patch-failed", "patch"),
        project.software("sanity", sanity_check_commands=["absent"]): ("sanity-check", "sanitycheck"),
        project.software("crash", easyblock="EB_crash"): ("easyblock-crash", "build"),
        project.software("killed", build="pkill -KILL python3"): ("killed", "build"),
    }

    result = project.build(*expected, "--easybuild", release, "--", "--include-easyblocks=crash.py")

    kinds = {
        finding["easyconfig"]: finding["kind"]
        for finding in result.assert_status("failed").report["findings"]
    }
    if "loop-1.0.eb" in kinds:  # either end of the cycle may be blamed
        kinds["cycle-1.0.eb"] = kinds["loop-1.0.eb"]
    assert {name: (kinds.get(name), result.build(name)["failed_step"]) for name in expected} == expected
    assert result.report["succeeded"] == 0


def test_a_hook_that_fails_at_the_very_end_fails_the_build(project, release):
    hook = "from easybuild.tools.build_log import EasyBuildError\n"
    hook += "def end_hook():\n    raise EasyBuildError('audit failed')\n"
    project.write("hooks.py", hook)

    result = project.build(project.software("app"), "--easybuild", release, "--", "--hooks=hooks.py")

    assert "audit failed" in "\n".join(result.assert_status("failed").cause["evidence"])


def test_an_option_that_easybuild_lacks_is_found_before_any_build(project):
    project.software("base")
    app = project.software("app", dependencies=[("base", "1.0")])

    result = project.build(app, "--easybuild", "4.9.4", "--", "--keep-going").assert_status("failed")

    assert result.statuses == {"app-1.0.eb": "failed"}
    assert "no such option: --keep-going" in "\n".join(result.cause["evidence"])


@pytest.mark.parametrize("step", ["build", "test"])
@pytest.mark.slow
def test_a_disk_was_full_although_the_large_file_is_gone(project, step):
    app = project.software("app", **{step: "cat /dev/zero > large || { rm large; false; }"})
    (disk := project.folder / "disk").mkdir()
    testbed.run("mount", "-t", "tmpfs", "-o", "size=1400m", "tmpfs", disk)
    try:
        result = project.build(app, "--work-dir", disk)
    finally:
        testbed.run("umount", disk)

    assert result.assert_status("error").cause["kind"] == "disk-full"


def test_each_block_of_an_easyconfig_is_named_for_what_it_builds(project):
    blocks = "[one]\nversion = '1.1'\n[two]\nversion = '1.2'\n"

    result = project.plan(project.easyconfig("app", extra=blocks))

    assert [each["easyconfig"] for each in result.json["builds"]] == ["app-1.1.eb", "app-1.2.eb"]


def test_a_full_disk_is_the_hosts_error_but_a_test_of_dev_full_is_not(project):
    filling = project.software("filling", build="cat /dev/zero > large")
    testing = project.software("testing", test="cp Makefile /dev/full || echo FAIL: other; false")
    small = project.folder / "small"
    small.mkdir()
    testbed.run("mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", small)
    try:
        full = project.build(filling, "--out", small)
        full.directory = small
        assert full.assert_status("error").cause["kind"] == "disk-full"
    finally:
        testbed.run("umount", small)

    assert project.build(testing).assert_status("failed").cause["kind"] == "test-failures"


def test_letting_commands_fail_is_partial(project):
    result = project.build(
        project.software("app", test="false"), "--easybuild", "4.9.4", "--", "--strict=ignore"
    )

    assert result.assert_status("partial").report["reductions"] == ["--strict=ignore"]


def test_the_report_holds_what_is_needed_to_run_it_again(project):
    patch = project.write("fix.patch", "--- a/build.sh\n+++ b/build.sh\n@@ -1 +1 @@\n-false\n+true\n")
    app = project.software(
        "app", build="false\n", patches=[("fix.patch", 1)], install='echo $WHO > "$PREFIX/who"'
    )

    result = project.build(app, "--env", "WHO=two words", "--", "--parallel", "1").assert_status("success")

    report, build = result.report, result.build("app")
    jsonschema.validate(report, json.loads((testbed.CHECKOUT / "docs/report.schema.json").read_text()))
    assert build["sha256"] == sha256((project.folder / app).read_bytes())
    assert build["patches"] == [{"name": "fix.patch", "sha256": sha256(patch.read_bytes())}]
    assert {path.name for path in result.directory.glob("inputs/*/*")} == {app, "app-1.0.tar", "fix.patch"}
    assert report["image"]["digest"] == project.rig.image()["digest"]
    assert report["image"]["packages"]["libc6"].startswith("2.36")
    assert report["easybuild"]["command_line"][0 :: len(build["command_line"]) - 1] == ["eb", "--parallel=1"]
    for view, file in {
        "json": "report.json",
        "markdown": "report.md",
        "comment": "comment.md",
        "junit": "junit.xml",
    }.items():
        assert project.rig.ebrig("report", "show", result.directory, "--format", view).stdout == result.read(
            file
        )

    again = project.rig.ebrig(*shlex.split(report["run"]["command"])[1:], cwd=result.directory / "logs")

    [again.directory] = result.directory.glob("logs/ebrig-runs/*-app-1.0-debian-12")
    assert again.assert_status("success").installed("app", "who") == "two words\n"
    assert again.report["run"]["command"] == report["run"]["command"]


def test_no_secret_reaches_the_run_directory_outside_an_installation(project, each_release):
    secrets = {
        "GITHUB_TOKEN": "never-passed-on",
        "SITE_TOKEN": "inherited-s3cret",
        "https_proxy": "http://name:proxy-passw0rd@127.0.0.1:9",
    }
    project.write(".netrc", "password netrc-s3cret")
    tell_all = 'env; env > dump; test "$SITE_TOKEN" = "inherited-"s3cret'
    good = project.software("good", build=tell_all, install='echo $DB_PASSWORD > "$PREFIX/conf"')
    bad = project.software("bad", build=tell_all + "; false")
    thief = project.software("thief", sources=[{"filename": ".netrc", "extract_cmd": "cat %s"}])
    passed = ["--env", "SITE_TOKEN", "--env", "https_proxy", "--env", "DB_PASSWORD=typed-s3cret"]
    header = "--http-header-fields-urlpat=example.org::Authorization: token header-s3cret"

    result = project.build(
        good, bad, thief, "-v", "--easybuild", each_release, *passed, "--", header, env=secrets
    )

    assert result.statuses == {good: "built", bad: "failed", thief: "failed"}, result
    assert "SITE_TOKEN=****" in result.read("logs/bad-1.0.log")
    assert "secret" in [finding["kind"] for finding in result.report["findings"]]
    assert result.installed("good", "conf") == "typed-s3cret\n"  # an installation is never altered
    files = [path for path in result.directory.rglob("*") if path.is_file() and path.name != "conf"]
    for secret in (
        b"never-passed-on",
        b"inherited-s3cret",
        b"proxy-passw0rd",
        b"netrc-s3cret",
        b"typed-s3cret",
        b"header-s3cret",
    ):
        assert [path for path in files if secret in path.read_bytes()] == []
        assert secret.decode() not in result.stdout + result.stderr
