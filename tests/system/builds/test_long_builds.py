"""What matters once a build takes long: its cores, and signs of life."""

import os
import pty
import re
import time

import pytest

from tests.support.processes import wait_until


def with_extensions(project, *scripts):
    """A bundle whose extensions, part1 and so on, each run one script."""
    easyblock = """
from easybuild.framework.extensioneasyblock import ExtensionEasyBlock
from easybuild.tools import run
class Script(ExtensionEasyBlock):
    def install_extension(self):
        getattr(run, "run_shell_cmd", run.run_cmd)(self.options["buildopts"])
    run = install_extension
"""
    project.write("script.py", easyblock)
    parts = [
        (f"part{number}", "2.0", {"nosource": True, "buildopts": script, "modulename": False})
        for number, script in enumerate(scripts, 1)
    ]
    return [
        project.easyconfig("app", exts_list=parts, exts_defaultclass="Script"),
        "--",
        "--include-easyblocks=script.py",
    ]


def test_builds_side_by_side_each_get_every_core_that_their_easyconfig_allows(project, release):
    options, _ = project.gate()
    meet = "touch /gate/{}; timeout 60 sh -c 'until test -e /gate/{}; do sleep 0.1; done'"
    note = {"postinstallcmds": ["echo %(parallel)s > %(installdir)s/cores"]}
    left = project.software("left", build=meet.format("left", "right"), **note)
    right = project.software("right", build=meet.format("right", "left"), maxparallel=1, **note)

    result = project.build(left, right, *options, "--jobs=2", "--easybuild", release).assert_status("success")

    cores = int(result.installed("left", "cores"))
    assert (cores, result.installed("right", "cores")) == (result.build("left")["cores"], "1\n")
    assert cores >= min(2, len(os.sched_getaffinity(0)))


def test_a_make_that_runs_takes_up_a_larger_share(project, each_release):
    """This host may have too few cores for the scheduler to raise a share, so the test does it."""
    options, wait = project.gate()
    makefile = f"all: 1 2 3 4 5\n1 2 3 4 5:\n\t@touch /gate/$@; {wait}\ncheck install:\n\t@sh -e $@.sh\n"
    project.write(
        "hooks.py", "import easybuild.framework.easyblock as e\ne.det_parallelism = lambda *_, **__: 4\n"
    )
    note = ["echo %(parallel)s > %(installdir)s/cores"]
    app = project.software("app", files={"Makefile": makefile, "check.sh": ""}, postinstallcmds=note)

    def jobs():
        return len(list(project.folder.glob("gate/[0-9]")))

    pinned = {"preexec_fn": lambda: os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])}
    arguments = [app, *options, "--easybuild", each_release, "--", "--hooks=hooks.py"]
    with project.building("app-1.0.eb", *arguments, step="build", process_options=pinned) as process:
        wait_until(lambda: jobs() == 2, 30)
        [share] = project.rig.cache.glob("work/*/cores/app-1.0")
        share.write_text("9")
        wait_until(lambda: jobs() == 4, 30)
        time.sleep(1.5)
        assert jobs() == 4
        project.write("gate/open", "")
        result = process.finish().assert_status("success")

    assert (result.installed("app", "cores"), result.build("app")["cores"]) == ("4\n", 4)


def test_the_rpath_wrapper_does_not_compile_pythons_library_for_each_call_of_a_compiler(project):
    project.software("GCCcore", "12.9.0", moduleclass="compiler")
    # An argument with a wildcard is left to Python.
    build = "sed -i '/^PYTHON_OPTIONS/s/-S/-S -v/' $(command -v gcc); gcc '-DA=*' --version 2> imports"
    install = 'cp imports "$PREFIX"'
    app = project.software(
        "app", toolchain={"name": "GCCcore", "version": "12.9.0"}, build=build, install=install
    )

    imports = project.build(app).assert_status("success").installed("app", "imports")

    assert re.search(r"code object from .*/re/__pycache__/", imports)


def test_output_is_shown_and_logged_as_it_is_written_and_only_once(project, each_release):
    options, wait = project.gate()
    app = project.software("app", build=f"printf 'compiling \\033[31mred\\n'; {wait}; printf unended")

    with project.building("compiling red", app, *options, "-v", "--easybuild", each_release) as process:
        project.write("gate/open", "")
        result = process.finish().assert_status("success")

    log = result.read("logs/app-1.0.log")
    assert (log.count("compiling"), log.count("\nunended\n")) == (1, 1)


@pytest.mark.slow
def test_in_a_pipe_only_a_step_that_lasts_gets_a_line_and_a_failed_extension_is_named(project):
    app, *arguments = with_extensions(project, "true", "nap", "echo broken; false")
    chosen = "'echo first; echo latest; sleep 12' if cmd == 'nap' else None"
    project.write("hooks.py", f"def pre_run_shell_cmd_hook(cmd, **_): return {chosen}\n")

    result = project.build(app, *arguments, "--hooks=hooks.py").assert_status("failed")

    started, lasting, ended = [line for line in result.stderr.splitlines() if line.startswith("[1/1]")]
    assert (started[6:], "failed in the extensions step" in ended) == ("app-1.0.eb: started", True)
    shape = r".*: extensions: part2 2.0, 2 of 3 \(at \d+s\)  \$ echo first; echo latest; sleep 12  \| latest"
    assert re.fullmatch(shape, lasting)
    assert result.build("app")["failed_extension"] == "part3 2.0"
    assert "at the extension part3 2.0" in result.cause["message"]
    assert "part3 2.0" in result.read("report.md")


def test_easybuild_4_names_a_failed_extension_too(project):
    app, *arguments = with_extensions(project, "true", "false", "true")

    result = project.build(app, "--easybuild", "4.9.4", *arguments).assert_status("failed")

    assert result.build("app")["failed_extension"] == "part2 2.0"


def test_a_terminal_shows_the_command_its_last_line_and_the_time_left(project):
    app = project.software("app", build="printf 'one\\ntwo of three\\r'; sleep 2")
    project.build(app).assert_status("success")
    command, _ = project.command(app)
    screen, terminal = pty.openpty()
    rig = project.rig

    with rig.start(
        rig.program, *command, cwd=project.folder, stderr=terminal, env={"TERM": "xterm"}
    ) as process:
        os.close(terminal)
        shown = b""
        with pytest.raises(OSError):  # how a terminal says that its last writer has gone
            while True:
                shown += os.read(screen, 4096)
    os.close(screen)

    text = re.sub(r"\x1b\[[\d;?]*\w", "", shown.decode())
    assert process.returncode == 0
    assert (
        len(re.findall(r"\[1/1\] app-1.0.eb build \d+s, [^\n]*\n +\$ make[^\n]*\n +\| two of three", text))
        > 3
    )
    assert re.search(r"about \d+s left", text)
