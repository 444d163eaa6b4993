"""From someone's report to a verdict, and from a failure to its shell."""

import shutil

import pytest

from tests.support import github, posts, testbed
from tests.support.projects import Project
from tests.support.rigs import Rig

DEBIAN = "n - Linux Debian GNU/Linux 12, x86_64, UNKNOWN, Python 3.11.2"
BROKEN = {"build": "cc -c broken.c", "files": {"broken.c": "int x = absent;\n"}}


def plain_easybuild(project, *arguments):
    """Run eb as a colleague would, with nothing of ebrig. Its report and log land in `theirs`."""
    assert project.plan(project.easyconfig("warm")).code == 0
    rig, parts = project.rig, ("framework", "easyblocks", "easyconfigs")
    (project.folder / "theirs").mkdir()
    rig.give(project.folder)
    mounts = {project.folder: "/work", (rig.cache / "easybuild/5.4.1").resolve(): "/eb:ro"}
    mounts[testbed.upstream_sources("m4")] = "/sources:ro"
    variables = ["HOME=/work/theirs", "LMOD_CMD=/usr/share/lmod/lmod/libexec/lmod"]
    variables.append("PYTHONPATH=" + ":".join(f"/eb/{part}" for part in parts))
    return rig.run(
        *("docker", "run", "--rm", "--network=none", f"--user={rig.uid}", "--workdir=/work"),
        *(f"--volume={source}:{target}" for source, target in mounts.items()),
        *(f"--env={variable}" for variable in variables),
        *(rig.image()["reference"], "python3", "-m", "easybuild.main", *arguments),
        *("--sourcepath=/work/theirs:/sources", "--tmp-logdir=/work/theirs"),
        "--dump-test-report=/work/theirs/report.md",
    )


def test_from_plain_easybuilds_report_to_the_same_failure_and_to_a_system_without_it(project):
    project.name_the_bases("debian-11", "debian-12")
    shutil.copytree(testbed.CHECKOUT / "examples/altstack", project.folder, dirs_exist_ok=True)
    assert plain_easybuild(project, "altstack-1.0.eb").code
    [log] = project.folder.glob("theirs/easybuild-altstack*.log")

    same = project.reproduce("theirs/report.md", "--their-log", log, system=None)
    other = project.reproduce("theirs/report.md", "--os", "debian-11", "--easybuild", "4.9.4", system=None)

    assert (same.code, same.json["verdict"], same.json["request"]["os"]) == (1, "same-failure", "debian-12")
    matches = {row["aspect"]: row["match"] for row in same.json["fidelity"]}
    assert [matches[name] for name in ("os", "arch", "glibc", "python", "cpu", "easybuild")] == ["same"] * 6
    assert " * **FAIL** _altstack-1.0.eb_ **(build issue)**" in same.read("report.md")
    assert other.assert_status("success").json["verdict"] == "not-reproduced"
    assert (other.report["system"]["glibc"], other.report["easybuild"]["version"]) == ("2.31", "4.9.4")


@pytest.mark.slow
def test_m4_from_plain_easybuilds_report_to_the_failed_make(project):
    project.name_the_bases("debian-11", "debian-12")
    m4 = project.write("M4-1.4.18.eb", (testbed.CHECKOUT / "examples/m4/M4-1.4.18.eb").read_text()).name
    assert plain_easybuild(project, m4).code
    [log] = project.folder.glob("theirs/easybuild-M4*.log")
    arguments = ["theirs/report.md", "--their-log", log, "--sources", testbed.upstream_sources("m4")]

    same = project.reproduce(*arguments, system=None)
    other = project.reproduce(*arguments, "--os", "debian-11", "--easybuild", "4.9.4", system=None)
    make = project.ebrig("shell", same.directory, "-c", "make")

    assert (same.code, same.json["verdict"], same.json["request"]["os"]) == (1, "same-failure", "debian-12")
    matches = {row["aspect"]: row["match"] for row in same.json["fidelity"]}
    assert [matches[name] for name in ("os", "arch", "glibc", "python", "cpu", "easybuild")] == ["same"] * 6
    assert (same.build("M4")["failed_step"], same.cause["kind"]) == ("build", "compile-error")
    assert "c-stack.c:55:26: error" in same.read("report.md")
    assert " * **FAIL** _M4-1.4.18.eb_ **(build issue)**" in same.read("report.md")
    assert other.assert_status("success").json["verdict"] == "not-reproduced"
    assert (other.report["system"]["glibc"], other.report["easybuild"]["version"]) == ("2.31", "4.9.4")
    assert [patch["name"] for patch in other.build("M4")["patches"]] == ["M4-1.4.18_glibc_2.28.patch"]
    assert (make.code, "c-stack.c:55" in make.stderr) == (2, True)
    assert (
        "glibc: 2.36 fails, 2.31 passes" in project.ebrig("compare", same.directory, other.directory).stdout
    )


@pytest.mark.slow
def test_a_pass_on_a_guess_is_inconclusive_and_a_bare_failure_is_not_called_the_same(project):
    project.write("comment", posts.comment(DEBIAN).replace("out of 1", "out of 1 (total: 3 secs)"))

    passing = project.reproduce("comment", project.software("fine"), "--git-mirror", "/nonexistent")
    failing = project.reproduce("comment", project.software("bad", **BROKEN), "--easybuild", "5.4.1")

    assert (passing.code, passing.json["verdict"]) == (0, "inconclusive")
    assert (failing.code, failing.json["verdict"]) == (1, "failed")


def test_their_cpu_that_this_one_cannot_run_is_only_compiled_for(project):
    project.write(
        "comment", posts.comment(DEBIAN.replace("UNKNOWN", "Intel(R) Xeon Phi(TM) CPU 7210 (mic_knl)"))
    )
    project.software("base", toolchain={"name": "GCC", "version": "system"})
    app = project.software(
        "app", toolchain={"name": "GCC", "version": "system"}, dependencies=[("base", "1.0")]
    )

    result = project.reproduce("comment", app, "--easybuild", "4.9.4").assert_status("partial")

    assert "-march=knl" in result.build("app")["compiler_flags"]
    assert "-march=native" in result.build("base")["compiler_flags"]
    assert (result.build("app")["steps"][-1]["name"], result.json["verdict"]) == ("build", "inconclusive")


def test_a_run_is_replayed_elsewhere_from_what_it_stored(project, folder):
    project.write(
        "first/hooks.py", "import os\ndef pre_build_hook(self):\n    os.environ['HOOKED'] = 'yes'\n"
    )
    project.software("base", folder="first")
    build = 'test "$HOOKED $WHO" != "yes me" || cc -c broken.c'
    app = project.software("app", folder="first", dependencies=[("base", "1.0")], **BROKEN | {"build": build})
    theirs = project.build(app, "--env", "WHO=me", "--", "--hooks=first/hooks.py").assert_status("failed")
    elsewhere = Project(folder / "elsewhere", Rig("apptainer"))
    shutil.copytree(theirs.directory, elsewhere.folder / "theirs", symlinks=True)
    shutil.rmtree(project.folder / "first")

    result = elsewhere.reproduce("theirs")

    assert (result.json["verdict"], result.report["engine"]["name"]) == ("same-failure", "apptainer")


def check_the_shell(project, release):
    project.software("base")
    app = project.software("app", dependencies=[("base", "1.0")], prebuildopts="", **BROKEN)
    run = project.build(app, "--easybuild", release).assert_status("failed")

    looked = project.ebrig("shell", run.directory, "-c", "pwd; cat $EBROOTBASE/done; exit 7")
    typed = project.ebrig("shell", run.directory, stdin="echo 'int x;' > broken.c\nmake && ls *.o\n")

    assert (looked.code, looked.stdout) == (
        7,
        f"{run.build('app')['failed_command']['directory']}\nbase 1.0\n",
    )
    assert (typed.code, typed.stdout) == (0, "broken.o\n")
    return run


def test_the_shell_is_where_the_command_failed(any_project):
    check_the_shell(any_project, "5.4.1")


@pytest.mark.slow
def test_the_shell_under_easybuild_4_and_after_pruning(project):
    run = check_the_shell(project, "4.9.4")
    project.ebrig("cache", "prune", "--all", "--yes")

    result = project.ebrig("shell", run.directory, "-c", "true")

    assert (result.code, "was pruned" in result.stderr, "ebrig build" in result.stderr) == (3, True, True)


def committed(project, name, **parameters):
    """An easyconfig and its source, as files of the repository."""
    project.software(name, folder="draft", **parameters)
    files = {f"{name[0]}/{name}/{path.name}": path.read_bytes() for path in project.folder.glob("draft/*")}
    shutil.rmtree(project.folder / "draft")
    return files


def test_a_pull_request_from_its_address_to_its_baseline(project):
    mirror = project.folder / ".mirror"
    easyconfigs, easyblocks = (github.Repository(mirror, part) for part in ("easyconfigs", "easyblocks"))
    easyconfigs.commit(
        committed(project, "base") | committed(project, "app") | committed(project, "old", **BROKEN)
    )
    needs_pr = {"easyblock": "EB_app", "dependencies": [("base", "1.0")]}
    changed = committed(project, "app", **BROKEN, **needs_pr) | committed(
        project, "old", **BROKEN, homepage="new"
    )
    heads = easyconfigs.pull_request(
        7, (changed, "2024-02-01"), (committed(project, "app", **needs_pr), "2024-04-01")
    )
    easyblocks.commit({"generic/none.py": ""})
    code = "from easybuild.easyblocks.generic.configuremake import ConfigureMake\n"
    code += "class EB_app(ConfigureMake):\n    pass\n"
    [block] = easyblocks.pull_request(12, ({"a/app.py": code}, "2024-02-01"))
    options = ["--git-mirror", mirror, "--easybuild", "5.4.1"]

    latest = project.build("app-1.0.eb", *options, "--from-pr", "7", "--", "--include-easyblocks-from-pr=12")
    first = project.build(
        *options, "--baseline", "--from-pr", f"7@{heads[0]}", "--include-easyblocks-from-commit", block
    )

    assert latest.assert_status("success").statuses == {"base-1.0.eb": "built", "app-1.0.eb": "built"}
    assert [change["commit"] for change in latest.report["changes"]] == [block, heads[1]]
    assert latest.read(f"changes/easyblocks-pr12-{block[:12]}/a/app.py") == code
    outcomes = {
        each["easyconfig"]: each["outcome"] for each in first.assert_status("failed").report["baselines"]
    }
    assert outcomes == {"app-1.0.eb": "passes", "old-1.0.eb": "same-failure"}

    with github.serving() as server:
        above = "Using easyblocks from PR(s) https://github.com/easybuilders/easybuild-easyblocks/pull/12\n"
        log = server.add_gist(first.read(first.build("app")["log"]))
        full = server.add_gist(posts.full_report(log=log, os_name="Debian", os_version="12"))
        address = server.add_comment(7, posts.comment(DEBIAN, link=full, above=above))["html_url"]
        variables = {"EBRIG_GITHUB_URL": server.url, "GITHUB_TOKEN": github.TOKEN}
        again = project.reproduce(address, *options, online=True, env=variables)

    assert (again.json["verdict"], again.json["request"]["easyblock_prs"]) == ("same-failure", [12])
    assert heads[0] in [change["commit"] for change in again.report["changes"]]
    files = [path for path in again.directory.rglob("*") if path.is_file()]
    assert not any(github.TOKEN.encode() in path.read_bytes() for path in files)


@pytest.mark.slow
def test_a_changed_copy_of_a_shipped_easyconfig_has_that_as_its_baseline(project):
    sources = ["--sources", testbed.upstream_sources("uthash")]
    project.plan("uthash-2.3.0.eb")
    [shipped] = project.rig.cache.glob("easybuild/5.4.1/easyconfigs/**/uthash-2.3.0.eb")
    project.write(shipped.name, shipped.read_text() + "\nsanity_check_commands = ['false']\n")

    result = project.build(shipped.name, *sources, "--baseline").assert_status("failed")

    assert [each["outcome"] for each in result.report["baselines"]] == ["passes"]
    assert "the change is the likely cause" in result.read("comment.md")


@pytest.mark.slow
def test_the_baseline_has_its_own_dependencies_and_names_the_new_failures(project):
    easyconfigs = github.Repository(project.folder / ".mirror", "easyconfigs")
    app = {
        "dependencies": [("base", "1.0")],
        "test": "echo FAIL: old; grep -q base $EBROOTBASE/done || echo FAIL: new; false",
    }
    easyconfigs.commit(committed(project, "base") | committed(project, "app", **app))
    broken = committed(project, "base", install='echo > "$PREFIX/done"', description="Broken.")
    easyconfigs.pull_request(7, (broken | committed(project, "app", **app, homepage="new"), "2024-02-01"))
    for name, content in broken.items():
        project.write(f"checkout/{name}", content)

    result = project.build(
        "app-1.0.eb", "--git-mirror=.mirror", "--from-pr=7", "--robot-path=checkout", "--baseline"
    )

    [baseline] = result.assert_status("failed").report["baselines"]
    assert (baseline["outcome"], baseline["new_failures"]) == ("different-failure", ["new"])
    assert "the change adds these failures: new" in result.read("comment.md")


@pytest.mark.slow
def test_easybuild_is_taken_at_the_commits_that_a_report_names(project):
    app, commits = project.software("app"), []
    project.plan(app)
    for part in ("framework", "easyblocks", "easyconfigs"):
        repository = github.Repository(project.folder / ".mirror", part)
        if part != "easyconfigs":
            code = project.rig.cache / f"easybuild/5.4.1/{part}/easybuild"
            shutil.copytree(code, repository.folder / "easybuild")
        commits.append(repository.commit({"README": "then"}))
        repository.commit({"__init__.py": "raise SystemExit('too new')"}, "2025-01-01")
    text = posts.full_report(versions=[f"5.4.2.dev0-r{commit}" for commit in commits[:2]])
    project.write("report", text.replace("--from-pr 7", app).partition("\n")[2])

    result = project.reproduce("report", "--git-mirror", ".mirror").assert_status("success")

    assert (result.report["easybuild"]["commits"], result.json["verdict"]) == (commits, "not-reproduced")


@pytest.mark.slow
@pytest.mark.parametrize(("old", "python"), [("4.2.0", "2.7"), ("4.5.5", "3")])
def test_an_old_release_builds_and_names_a_failure(project, old, python):
    project.software("base")
    app = project.software("app", dependencies=[("base", "1.0")], **BROKEN)

    result = project.build(app, "--easybuild", old, "--python", python, system="debian-11").assert_status(
        "failed"
    )

    assert (result.statuses["base-1.0.eb"], result.cause["kind"]) == ("built", "compile-error")
    assert project.ebrig("shell", result.directory, "-c", "ls broken.c $EBROOTBASE/done").code == 0
