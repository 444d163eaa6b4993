"""One suite for Docker, Podman as root and rootless, and Apptainer."""

import json
import os

from tests.support import testbed
from tests.support.processes import processes_named


def test_unchanged_upstream_uthash_builds(any_project):
    result = any_project.build("uthash-2.3.0.eb", "--sources", testbed.upstream_sources("uthash"), "--json")

    report = result.assert_status("success").report
    assert json.loads(result.stdout) == report
    assert report["engine"]["name"] == any_project.rig.engine
    assert (report["succeeded"], report["total"], report["easybuild"]["version"]) == (1, 1, "5.4.1")
    assert (report["system"]["os_version"], report["system"]["glibc"]) == ("12", "2.36")
    assert "UTHASH_VERSION 2.3.0" in result.installed("uthash", "include/uthash.h")


def test_a_build_runs_as_the_caller_with_no_privileges_and_a_clean_environment(any_project):
    rig = any_project.rig
    any_project.write("private.txt", "beside the easyconfig")
    any_project.software("base")
    look_around = f"""
        {{ id -u; id -g; whoami; grep -E 'CapEff|NoNewPrivs' /proc/self/status; }} > "$PREFIX/identity"
        env > "$PREFIX/environment"
        tail -n +3 /proc/net/dev | cut -d: -f1 | tr -d ' ' > "$PREFIX/interfaces"
        ls -d {any_project.folder} {rig.home}/.config > "$PREFIX/host" 2>/dev/null || true
        find /ebrig -name private.txt >> "$PREFIX/host"
        touch "$HOME/file" /tmp/file /var/tmp/file /dev/shm/file
    """
    app = any_project.software("app", install=look_around, dependencies=[("base", "1.0")])
    host_variables = {
        "CANARY": "host",
        "http_proxy": "http://127.0.0.1:9",
        "EASYBUILD_SKIP_TEST_STEP": "1",
        "APPTAINERENV_INJECTED": "host",
        "APPTAINER_BIND": str(any_project.folder),
    }
    any_project.build(any_project.software("warm")).assert_status("success")

    result = any_project.build(app, env=host_variables).assert_status("success")

    identity = f"{65532 if rig.is_root else rig.uid} {rig.gid} builder CapEff: 0000000000000000 NoNewPrivs: 1"
    assert result.installed("app", "identity").split() == identity.split()
    names = {line.partition("=")[0] for line in result.installed("app", "environment").splitlines()}
    assert not names & {*host_variables, "INJECTED", "DOCKER_HOST"}
    assert "eth0" not in result.installed("app", "interfaces").split()
    assert result.installed("app", "host") == ""
    dependency = rig.cache / "builds" / result.build("base")["cache_key"]
    written = [*result.directory.rglob("*"), *dependency.rglob("*")]
    assert {(path.lstat().st_uid, path.lstat().st_gid) for path in written} == {(rig.uid, rig.gid)}
    assert (dependency / "tree/software/base/1.0/done").read_text() == "base 1.0\n"


def test_awkward_paths_and_values_arrive_unchanged(any_project):
    awkward = 'a b,c:d"é'
    value = 'k=v,w "$(false)" `false` \\\nsecond line'
    any_project.write(f"{awkward}/data/note", "mounted")
    (any_project.folder / awkward / "drop").mkdir()
    script = """
        printf %s "$GIVEN" > "$PREFIX/given"; printf %s "$INHERITED" > "$PREFIX/inherited"
        cp /site/data/note "$PREFIX/note"; echo written > /tmp/deep/drop/file
        if touch /site/data/file; then exit 1; fi
    """
    app = any_project.software("app", folder=awkward, install=script)
    out = any_project.folder / awkward / "run"

    result = any_project.build(
        *(app, "--out", out, "--prefix", "/apps/eb", "--env", f"GIVEN={value}", "--env", "INHERITED"),
        *("--mount", f"{awkward}/data:/site/data", "--mount", f"{awkward}/drop:/tmp/deep/drop:rw"),
        env={"INHERITED": value},
    )

    result.directory = out
    result.assert_status("success")
    assert result.installed("app", "given") == result.installed("app", "inherited") == value
    assert result.installed("app", "note") == "mounted"
    assert (any_project.folder / awkward / "drop/file").read_text() == "written\n"
    assert '"/apps/eb/software/app/1.0"' in result.read("trees/app-1.0/modules/all/app/1.0.lua")


def test_the_time_limit_fails_the_run_and_ends_the_container(some_project):
    marker = f"7{os.getpid()}1"
    some_project.build(some_project.software("warm")).assert_status("success")
    slow, later = some_project.software("slow", build=f"sleep {marker}"), some_project.software("later")

    result = some_project.build(slow, later, "--timeout", "15s", "--jobs", "1").assert_status("failed")

    assert result.statuses == {"slow-1.0.eb": "failed", "later-1.0.eb": "skipped"}
    assert (result.cause["kind"], result.build("slow")["failed_step"]) == ("timeout", "build")
    assert result.build("slow")["failed_command"]["text"].startswith("make")
    assert not processes_named(f"sleep\0{marker}")
