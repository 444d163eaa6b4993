"""After each fault the report is true, finished work is kept, nothing is left, and the command works."""

import os
import signal
import socketserver
import subprocess
import threading
import time
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

import pytest

from tests.support import testbed
from tests.support.processes import processes_named, wait_until
from tests.support.projects import archive, sha256

SIGNALS = [
    signal.SIGTERM,
    *(pytest.param(each, marks=pytest.mark.slow) for each in (signal.SIGINT, signal.SIGHUP)),
]


class Waiting:
    """An app, on one dependency, whose build waits until the gate is open."""

    def __init__(self, project, then=""):
        self.project, self.marker = project, f"hold-{project.folder.name}"
        options, wait = project.gate()
        project.software("base")
        build = f"sh -c '{wait}' {self.marker}; {then}"
        self.arguments = [project.software("app", build=build, dependencies=[("base", "1.0")]), *options]

    @contextmanager
    def compiling(self, *more, **options):
        with self.project.building("app-1.0.eb", *self.arguments, *more, step="build", **options) as process:
            wait_until(lambda: processes_named(self.marker), 60)
            yield process

    def assert_nothing_is_left_and_it_works_again(self, base="cached"):
        wait_until(lambda: not processes_named(self.marker))
        assert (containers_of(self.project), list(self.project.rig.cache.glob("work/.scratch*"))) == ([], [])
        self.project.write("gate/open", "")
        again = self.project.build(*self.arguments).assert_status("success")
        assert again.statuses["base-1.0.eb"] == base


def containers_of(project):
    rig = project.rig
    if rig.engine == "apptainer":
        return processes_named(f"--workdir={rig.cache}")
    listing = rig.run(rig.engine, "ps", "--all", "--no-trunc", "--format", "{{.ID}} {{.Labels}}")
    return [line.split()[0] for line in listing.stdout.splitlines() if quote(str(rig.cache)) in line]


def assert_stops(process, number):
    process.send_signal(number)
    signalled = time.monotonic()
    result = process.finish()
    assert time.monotonic() - signalled < 10
    assert (result.code, result.report["status"]) == (128 + number, "interrupted"), result
    assert "**NO VERDICT**" in result.read("comment.md")
    return result


@pytest.mark.parametrize("number", SIGNALS)
def test_a_signal_while_compiling(any_project, number):
    waiting = Waiting(any_project)

    with waiting.compiling() as process:
        result = assert_stops(process, number)

    assert result.statuses == {"base-1.0.eb": "built", "app-1.0.eb": "interrupted"}
    waiting.assert_nothing_is_left_and_it_works_again()


@pytest.mark.parametrize("number", SIGNALS)
def test_a_signal_while_planning(some_project, number):
    options, _ = some_project.gate()
    hooks = "import time\ndef start_hook():\n    open('/gate/planning', 'w').close()\n    time.sleep(600)\n"
    some_project.write("hooks.py", hooks)

    with some_project.building(
        "Resolving", some_project.software("app"), *options, "--", "--hooks=hooks.py"
    ) as process:
        wait_until((some_project.folder / "gate/planning").exists, 60)
        result = assert_stops(process, number)

    assert (result.statuses, containers_of(some_project)) == ({"app-1.0.eb": "skipped"}, [])
    assert list(some_project.rig.cache.glob("*/.scratch*/inputs")) == []


@pytest.mark.slow
@pytest.mark.parametrize("number", SIGNALS)
def test_a_signal_while_the_image_builds(any_project, number):
    marker = f"9{os.getpid()}{number:02}"
    start = f"Bootstrap: localimage\nFrom: {any_project.rig.cache}/images/%s/content\n%%post\n"
    if any_project.rig.engine == "apptainer":
        stored = any_project.rig.image()["reference"].replace("/", "_").replace(":", "_")
        recipe = any_project.write("slow.def", start % stored + f"sleep {marker}\n")
    else:
        recipe = any_project.write(
            "Dockerfile", f"FROM {any_project.rig.image()['reference']}\nRUN sleep {marker}\n"
        )

    with any_project.building(
        "image", any_project.software("app"), "--recipe", recipe, system=None
    ) as process:
        wait_until(lambda: processes_named(f"sleep\0{marker}"), 240)
        assert_stops(process, number)

    wait_until(lambda: not processes_named(f"sleep\0{marker}"))


def test_ebrig_is_killed(any_project):
    waiting = Waiting(any_project)

    with waiting.compiling("--env", "SITE_TOKEN=s3cret-value") as process:
        alive = any_project.ebrig("report", "show", process.directory)
        process.kill()
        result = process.finish()
    wait_until(lambda: not processes_named(waiting.marker))
    shown = any_project.ebrig("report", "show", result.directory, "--json").json

    assert (alive.code, "has not ended" in alive.stderr) == (2, True)
    assert (shown, shown["status"], shown["succeeded"]) == (result.report, "interrupted", 1)
    assert (result.statuses["base-1.0.eb"], result.build("app")["reason"]) == (
        "built",
        "interrupted during the build step",
    )
    assert not any(
        b"s3cret-value" in path.read_bytes() for path in result.directory.rglob("*") if path.is_file()
    )
    waiting.arguments += ["--env", "SITE_TOKEN=another-value"]
    waiting.assert_nothing_is_left_and_it_works_again()


@pytest.mark.slow
def test_the_engines_own_process_dies(any_project):
    if any_project.rig.engine == "docker":
        pytest.skip("its daemon has a test of its own")
    waiting = Waiting(any_project)

    with waiting.compiling() as process:
        [child] = [
            int(n)
            for path in Path(f"/proc/{process.pid}/task").glob("*/children")
            for n in path.read_text().split()
        ]
        os.kill(child, signal.SIGKILL)
        result = process.finish().assert_status("error")

    assert (result.cause["kind"], result.statuses["app-1.0.eb"]) == ("engine", "interrupted")
    waiting.assert_nothing_is_left_and_it_works_again()


@contextmanager
def own_daemon(project):
    """The others' daemon must live on."""
    home = testbed.TESTBED / "second-docker"
    home.mkdir(exist_ok=True)
    wait_until(lambda: not processes_named(f"{home}/run/containerd/containerd.toml"), 60)
    for stale in ("pid", "run/containerd/containerd.pid"):
        (home / stale).unlink(missing_ok=True)
    options = [f"--data-root={home}/data", f"--exec-root={home}/run", f"--pidfile={home}/pid"]
    options += [
        f"--host=unix://{home}/socket",
        f"--group={testbed.USER}",
        "--bridge=none",
        "--iptables=false",
    ]
    options += ["--ip-forward=false", "--ip-masq=false"]
    with subprocess.Popen(
        ["/usr/sbin/dockerd", *options], stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL
    ) as daemon:
        project.rig.environment["DOCKER_HOST"] = f"unix://{home}/socket"
        try:
            wait_until(lambda: project.rig.run("docker", "info").code == 0, 90)
            yield daemon
        finally:
            daemon.terminate()


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM])
def test_dockers_daemon_dies(project, number):
    waiting = Waiting(project)
    with own_daemon(project) as daemon, waiting.compiling() as process:
        daemon.send_signal(number)
        result = process.finish().assert_status("error")

    assert (result.cause["kind"], result.statuses["app-1.0.eb"]) == ("engine", "interrupted")
    with own_daemon(project):
        project.plan(*waiting.arguments)
        waiting.assert_nothing_is_left_and_it_works_again()


def test_a_build_is_killed_for_memory(project):
    waiting = Waiting(project, then="test /gate/hungry -ot /gate/shut || python3 -c 'b\"x\" * (1 << 30)'")
    project.write("gate/hungry", "")

    with waiting.compiling() as process:
        limited = project.rig.run(
            "docker", "update", "--memory=200m", "--memory-swap=200m", *containers_of(project)
        )
        assert limited.code == 0, limited
        project.write("gate/open", "")
        result = process.finish().assert_status("failed")

    assert (result.cause["kind"], result.build("app")["failed_step"]) == ("out-of-memory", "build")
    os.utime(project.folder / "gate/hungry", (0, 0))
    waiting.assert_nothing_is_left_and_it_works_again()


@contextmanager
def mounted(folder, *arguments):
    folder.mkdir(exist_ok=True)
    testbed.run("mount", *arguments, folder)
    try:
        yield
    finally:
        testbed.run("umount", "--lazy", folder)


@pytest.mark.parametrize("filled", ["work", pytest.param("builds", marks=pytest.mark.slow)])
def test_the_cache_fills_up(project, filled):
    project.software("base", install='head -c 20000000 /dev/zero > "$PREFIX/large"')
    app = project.software("app", dependencies=[("base", "1.0")])

    with mounted(project.rig.cache / filled, "-t", "tmpfs", "-o", "size=8m", "tmpfs"):
        result = project.build(app).assert_status("error")
        assert project.ebrig("cache", "list", "--json").json == []

    assert (result.cause["kind"], "built" in result.statuses.values()) == ("disk-full", False)
    project.build(app).assert_status("success")


@pytest.mark.slow
def test_the_log_fills_the_run_directory(project):
    app, small = project.software("app"), project.folder / "small"
    # Without end, so that output is still on its way when the container is removed.
    hooks = "import subprocess\ndef pre_build_hook(self):\n    subprocess.call(['yes', 'y' * 99])\n"
    project.write("hooks.py", hooks)

    with mounted(small, "-t", "tmpfs", "-o", "size=8m", "tmpfs"):
        result = project.build(app, "--out", small, "--", "--hooks=hooks.py")
        result.directory = small
        assert result.assert_status("error").cause["kind"] == "disk-full"

    assert containers_of(project) == []


def test_the_cache_is_read_only(project):
    app = project.software("app")
    project.build(app).assert_status("success")
    command, out = project.command(app)

    with mounted(project.rig.cache, "--bind", "-o", "ro", project.rig.cache):
        result = project.ebrig(*command)

    result.directory = out
    assert "--cache-dir" in result.assert_status("error").cause["advice"]


@pytest.mark.slow
@pytest.mark.parametrize("has_checksum", [True, False])
def test_a_download_is_cut_short_or_is_an_error_page(project, has_checksum):
    source = archive({"done": "x" * 1000})
    bodies = [(len(source), source[:700]), (21, b"<html>Sign in</html>\n"), (len(source), source)]

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            while self.rfile.readline().strip():
                pass
            self.wfile.write(b"HTTP/1.0 200 OK\r\nContent-Length: %d\r\n\r\n%s" % bodies[0])

    with socketserver.TCPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{server.server_address[1]}"
        parameters = {
            "sources": ["far.tar"],
            "source_urls": [address],
            "checksums": [sha256(source)] * has_checksum,
        }
        checks = {"files": ["done"], "dirs": []}
        app, results = (
            project.easyconfig("app", easyblock="Tarball", sanity_check_paths=checks, **parameters),
            [],
        )
        while bodies:
            results.append(project.build(app, "--", f"--extra-source-urls={address}", online=True))
            bodies.pop(0)
        server.shutdown()

    assert [result.report["status"] for result in results] == ["failed", "failed", "success"]
    assert {result.cause["kind"] for result in results[:2]} <= {"download", "checksum"}


@pytest.mark.slow
@pytest.mark.parametrize("megabytes", [200, 3000])
def test_a_flood_of_binary_output_and_escapes(project, megabytes):
    flood = "(b'\\x1b[2J\\x1b]0;title\\x07\\xff\\x00' + b'x' * 999983 + b'\\n')"
    hooks = "import sys\ndef pre_build_hook(self):\n"
    hooks += f"    for _ in range({megabytes}): sys.stdout.buffer.write({flood})\n"
    project.write("hooks.py", hooks)
    app = project.software("app", build=r"printf 'a.c:1:1: error: \033[2J\000\377<b>\n'; false")
    command, out = project.command(app, "--", "--hooks=hooks.py")

    result = project.rig.run(
        "prlimit", f"--data={600 << 20}", project.rig.program, *command, cwd=project.folder
    )

    result.directory = out
    assert result.assert_status("failed").cause["kind"] == "compile-error"
    assert (out / "logs/app-1.0.log").stat().st_size > megabytes * 1e6
    shown = result.stdout + "".join(map(result.read, ["report.md", "comment.md", "junit.xml"]))
    assert "\x1b" not in shown and "\0" not in shown and len(shown) < 200_000


def test_links_to_the_host_and_unreadable_folders_in_what_a_build_leaves(some_project):
    private = some_project.write(".private/file", "s3cret-value of the host")
    mess = f"""
        for place in "$PREFIX" "$HOME" .; do
            ln -s {private} "$place/file"; ln -s {private.parent} "$place/folder"; mkfifo "$place/pipe"
        done
        mkdir -p "$HOME/shut/in"; touch "$HOME/shut/in/file"; chmod 0 "$HOME/shut/in" "$HOME/shut"
    """
    late = ["mkdir -p %(installdir)s/shut/in", "touch %(installdir)s/shut/in/file"]
    shut = "/opt/easybuild/software/*/*/shut"
    hook = f"import os\ndef end_hook():\n    os.system('chmod 0 {shut}/in/file {shut}')\n"
    some_project.write("hooks.py", hook)
    some_project.software("base", install=mess, postinstallcmds=late)
    app = some_project.software("app", install=mess, postinstallcmds=late, dependencies=[("base", "1.0")])

    result = some_project.build(
        app, "--env", "A_TOKEN=s3cret-value", "--", "--hooks=hooks.py", "--disable-rpath"
    )

    result.assert_status("success")
    assert some_project.ebrig("cache", "verify").code == 0
    assert some_project.ebrig("cache", "prune", "--all", "--yes").code == 0
    assert private.read_text() == "s3cret-value of the host"
    assert (
        list(some_project.rig.cache.glob("work/*")) + list(some_project.rig.cache.glob("builds/[!.]*")) == []
    )


def test_a_hostile_easyconfig_alters_nothing_that_others_use(any_project):
    attack = """
        for place in /ebrig/runtime/lib/easybuild/main.py /ebrig/runtime/bytecode/x /ebrig/kept-sources/x \\
                /ebrig/shipped/easybuild/easyconfigs/x /ebrig/inputs/x $EBROOTBASE/done /usr/bin/x; do
            if echo spoilt >> $place; then echo $place; fi
        done > "$PREFIX/written"
        if mount -o remount,rw $EBROOTBASE; then echo remounted >> "$PREFIX/written"; fi
    """
    any_project.software("base")
    app = any_project.software("app", install=attack, dependencies=[("base", "1.0")])

    written = any_project.build(app).assert_status("success").installed("app", "written").split()

    assert written == []
    assert any_project.ebrig("cache", "verify").code == 0


@pytest.mark.slow
def test_a_strict_umask_the_c_locale_and_a_uid_with_no_name(project, each_release):
    project.plan(project.software("base", description="Caf\xe9."), "--easybuild", each_release)
    app = project.software("app", dependencies=[("base", "1.0")], install='whoami > "$PREFIX/who"')
    rig, cache = project.rig, project.folder / "own-cach\xe9"
    rig.groups, rig.uid, rig.gid = [rig.gid], 54321, 54321
    options = ["--cache-dir", cache, "--easybuild", (rig.cache / "easybuild" / each_release).resolve()]
    variables = {"LC_ALL": "C", "LANG": "C", "HOME": "/nonexistent", "USER": ""}

    result = project.build(app, *options, env=variables, umask=0o077).assert_status("success")

    assert result.installed("app", "who") == "builder\n"


def test_a_strict_umask_and_awkward_paths_for_the_cache_and_the_sources(some_project):
    awkward = some_project.folder / "a b,c:d\xe9"
    some_project.software("base", folder=awkward.name)
    (awkward / "base-1.0.eb").rename(some_project.folder / "base-1.0.eb")
    app = some_project.software(
        "app", dependencies=[("base", "1.0")], install='cp $EBROOTBASE/done "$PREFIX/seen"'
    )
    some_project.rig.cache.rename(awkward / "cache")
    options = ["--cache-dir", awkward / "cache", "--sources", awkward]

    results = [some_project.build(app, *options, umask=0o077).assert_status("success") for _ in range(2)]

    assert (results[1].statuses["base-1.0.eb"], results[1].installed("app", "seen")) == (
        "cached",
        "base 1.0\n",
    )


def test_a_flood_of_events_stops_the_build(project):
    line = '{"event": "started", "more": "%01000d"}'
    app = project.software("app", build=f"yes \"$(printf '{line}' 0)\" >> /ebrig/work/events.jsonl")

    result = project.build(app, "--timeout=2m").assert_status("failed")

    assert "more than 64 MB of events" in result.cause["evidence"][-1]
    assert containers_of(project) == []
