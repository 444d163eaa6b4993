"""However a run ends, what it finished is kept, and nothing of it goes on."""

import os
import signal
import subprocess
import time

import pytest

from tests.support import testbed
from tests.support.processes import processes_named, wait_until
from tests.support.projects import Project
from tests.support.rigs import Rig
from tests.system.builds.test_faults import assert_stops, mounted

# A hole takes no room, and as long to hash as any other bytes.
LARGE = 'truncate -s 8G "$PREFIX/large"'


@pytest.mark.parametrize(
    ("number", "requested"),
    [
        (signal.SIGKILL, "app"),
        pytest.param(signal.SIGTERM, "base", marks=pytest.mark.slow),
        pytest.param(signal.SIGTERM, "app", marks=pytest.mark.slow),
        pytest.param(signal.SIGKILL, "base", marks=pytest.mark.slow),
    ],
)
def test_a_build_that_has_finished_is_never_built_again(project, number, requested):
    project.software("base", install=LARGE)
    app = project.software(
        "app", dependencies=[("base", "1.0")], install='stat -c %s $EBROOTBASE/large > "$PREFIX/size"'
    )
    options = ["--", "--disable-rpath"]

    with project.building("base-1.0.eb", f"{requested}-1.0.eb", *options) as process:
        wait_until(lambda: list(project.rig.cache.glob("builds/.scratch*/draft")), 60)
        if number == signal.SIGKILL:
            process.kill()
        else:
            assert assert_stops(process, number).statuses["base-1.0.eb"] == "built"
    assert project.ebrig("cache", "list", "--json").json == []
    again = project.build(app, *options).assert_status("success")

    assert (again.statuses["base-1.0.eb"], again.installed("app", "size")) == ("cached", f"{8 << 30}\n")
    assert not (again.directory / "logs/base-1.0.log").exists()
    assert list(project.rig.cache.glob("work/*")) == []


@pytest.mark.slow
def test_root_builds_read_only_trees_with_hard_links_for_a_group(project, folder):
    root, shared = Project(folder / "root", Rig("docker-root")), folder / "shared"
    root.plan(root.software("warm"))
    install = (
        'head -c 2000000 /dev/zero > "$PREFIX/one"; cd "$PREFIX"; for n in 1 2 3 4 5; do ln one $n; done'
    )
    root.software("base", install=install)
    app = root.software("app", dependencies=[("base", "1.0")], install=install)
    shared.mkdir()
    os.chown(shared, 0, project.rig.gid)
    shared.chmod(0o2770)
    options = ["--cache-dir", shared, "--easybuild", (root.rig.cache / "easybuild/5.4.1").resolve()]

    root.build(app, *options, "--", "--read-only-installdir", "--umask=077", umask=0o077).assert_status(
        "success"
    )

    assert [path.stat().st_nlink for path in shared.glob("builds/*/tree/software/*/*/one")] == [6, 6]
    entries = project.ebrig("cache", "list", "--json", "--cache-dir", shared).json
    assert [entry["bytes"] < 3_000_000 for entry in entries] == [True, True]
    assert project.ebrig("cache", "verify", "--cache-dir", shared).code == 0

    # As an earlier release left it.
    [closed] = shared.glob("builds/app*/tree/software/app/1.0")
    os.chown(closed, 0, 0)
    verified, pruned = (
        project.ebrig("cache", *words, "--json", "--cache-dir", shared)
        for words in (["verify"], ["prune", "--all", "--yes"])
    )
    assert (verified.code, verified.json["damaged"], len(verified.json["not_permitted"])) == (3, [], 1)
    assert (pruned.code, [entry["easyconfig"] for entry in pruned.json["removed"]]) == (3, ["base-1.0.eb"])
    assert root.ebrig("cache", "verify", "--cache-dir", shared).code == 0
    assert project.ebrig("cache", "prune", "--all", "--yes", "--cache-dir", shared).code == 0
    assert list(shared.glob("builds/[!.]*")) + list(shared.glob("builds/.scratch*")) == []


def test_an_out_that_was_full_from_the_start_can_be_used_again(project):
    app, small = project.software("app"), project.folder / "small"

    with mounted(small, "-t", "tmpfs", "-o", "size=4m", "tmpfs"):
        (small / "filler").write_bytes(bytes(4 << 20))
        full = project.build(app, "--out", small / "run")
        assert (full.code, "No space left" in full.stderr, os.listdir(small)) == (3, True, ["filler"])
        (small / "filler").unlink()
        assert project.build(app, "--out", small / "run").code == 0


def test_a_daemon_that_holds_the_output_open_and_a_reader_that_has_gone(project, each_release):
    marker = f"daemon-{project.folder.name}"
    daemon = f"setsid sh -c 'while sleep 0.2; do echo alive; touch /tmp/alive; done' {marker} &"
    app = project.software("app", build=daemon, test="rm /tmp/alive; sleep 1; test -e /tmp/alive")
    command, out = project.command(app, "--easybuild", each_release, "--json", "--timeout=3m")
    reading, writing = os.pipe()
    os.close(reading)

    with project.rig.start(
        project.rig.program, *command, cwd=project.folder, stdout=writing, stderr=writing
    ) as process:
        os.close(writing)

    assert (process.returncode, processes_named(marker)) == (0, [])
    assert "holds its output" in (out / "logs/app-1.0.log").read_text()


def test_a_daemon_under_the_older_functions_that_a_sites_easyblock_may_call(project, release):
    hooks = "from easybuild.tools.run import run_cmd, run_cmd_qa\ndef pre_build_hook(self):\n"
    hooks += "    assert run_cmd('echo one; sleep 600 &')[0] == 'one\\n'\n"
    asking = "echo Number?; read n; echo got $n; sleep 600 &"
    hooks += f"    assert 'got 2' in run_cmd_qa('{asking}', {{'Number?': '2'}})[0]\n"
    project.write("hooks.py", hooks)

    result = project.build(
        project.software("app"), "--easybuild", release, "--timeout=3m", "--", "--hooks=hooks.py"
    )

    result.assert_status("success")


@pytest.mark.slow
def test_the_containers_of_verify_end_with_it(some_project):
    marker = f"9{os.getpid()}1"
    check = f"test -z $HOLD || sleep {marker}"
    run = some_project.build(some_project.software("app", sanity_check_commands=[check])).assert_status(
        "success"
    )
    assert some_project.ebrig("export", run.directory, "-o", "app.tar.zst").code == 0
    image = some_project.rig.image()["reference"]

    with some_project.rig.start(
        some_project.rig.program,
        "verify",
        "app.tar.zst",
        "--image",
        image,
        "--env=HOLD=1",
        cwd=some_project.folder,
    ) as process:
        wait_until(lambda: processes_named(f"sleep\0{marker}") or process.poll() is not None, 120)
        assert process.poll() is None, process.communicate()
        process.kill()

    wait_until(lambda: not processes_named(f"sleep\0{marker}"))


CALLER = """
import os, signal, sys, threading, time, ebrig
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
os.umask(0o077)
masks = set()
def look():
    while True:
        masks.add(open("/proc/self/status").read().partition("Umask:")[2].split()[0])
        time.sleep(0.01)
threading.Thread(target=look, daemon=True).start()
try:
    ebrig.build("app-1.0.eb", os="debian-12", base_image=sys.argv[1], offline=True, out="run")
except KeyboardInterrupt:
    print("stopped", ebrig.load_report("run").status, *masks)
"""


@pytest.mark.parametrize("number", [signal.SIGINT, pytest.param(signal.SIGKILL, marks=pytest.mark.slow)])
def test_a_python_program_gets_its_ctrl_c_and_keeps_its_umask(folder, number):
    project, marker = Project(folder, Rig("docker-root")), f"300.{os.getpid()}2"
    project.software("app", build=f"sleep {marker}")
    command = [project.rig.program.with_name("python"), "-c", CALLER, testbed.root_filesystem("debian-12")]

    with project.rig.start(*command, cwd=folder, stderr=subprocess.STDOUT) as process:
        wait_until(lambda: processes_named(f"sleep\0{marker}") or process.poll() is not None, 240)
        process.send_signal(number)
        signalled = time.monotonic()
        said = process.communicate(timeout=60)[0]

    assert said == ("stopped interrupted 0077\n" if number == signal.SIGINT else "")
    wait_until((folder / "run/report.json").exists)
    assert time.monotonic() - signalled < 10
    wait_until(lambda: not processes_named(f"sleep\0{marker}"))
