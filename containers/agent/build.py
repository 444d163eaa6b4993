"""The task that runs eb on one easyconfig, and reports each step as it happens.

It wraps a few of EasyBuild's functions instead of using hooks: hooks are not told of a failing step,
differ between releases, and only one file of them is read, which is left for the site's own.
"""

import os
import runpy
import sys
import time

from easybuild.framework import easyblock, extension
from easybuild.tools import options
from easybuild.tools.config import build_option

from agent import (
    closed_modules,
    configuration,
    determinism,
    downloads,
    extensions,
    for_the_shell,
    groups,
    home,
    module_environment,
    rpath,
    site_logs,
    withheld,
)
from agent.ccache import Ccache
from agent.commands import Commands
from agent.cores import Cores, give_up_one_core
from agent.events import Events, describe_error, shortened, text
from agent.hashes import hashes_of
from agent.hints import Any, List, Record, Set
from agent.output import Output
from agent.resuming import Steps, as_written
from agent.shell_script import ShellScript, quote
from agent.wrapping import wrap

# An easyconfig may skip steps that its software does not have, but not all of these.
_STEPS_THAT_SHOW_ANYTHING = ("build", "install", "sanitycheck")


def run(task, events):
    # type: (Record, Events) -> None
    configuration.point_to_modules_tool()
    home.lend(task["home"])
    downloads.spare(task, events)
    downloads.ask_for_unlisted_files(task, events)
    for_the_shell.list_sources(task["source_list"])
    withheld.guard(task["withheld_easyblocks"])
    module_environment.record()
    site_logs.note()
    rpath.speed_up()
    determinism.pin()
    groups.report_lookups(events)
    closed_modules.show_to_root()
    if task["is_varied"]:
        give_up_one_core()
    observer = _Observer(task, events)
    wrap(options, "set_up_configuration", observer.set_up_configuration)
    wrap(easyblock, "build_and_install_one", observer.build_and_install_one)
    wrap(easyblock.EasyBlock, "run_all_steps", observer.run_all_steps)
    wrap(easyblock.EasyBlock, "run_step", observer.run_step)
    wrap(easyblock.EasyBlock, "report_test_failure", observer.report_test_failure)
    wrap(easyblock.EasyBlock, "_sanity_check_step_common", observer.sanity_checks)
    wrap(extension, "resolve_exts_filter_template", observer.extension_checks)
    wrap(extension, "construct_exts_filter_cmds", observer.extension_checks)
    sys.argv = ["eb"] + task["arguments"]
    runpy.run_module("easybuild.main", run_name="__main__")


class _Observer(object):
    def __init__(self, task, events):
        # type: (Record, Events) -> None
        self._events = events
        self._reducing_options = task["reducing_options"]
        self._environment = configuration.recordable_environment(task)
        self._shell_script = ShellScript(task)
        self._output = Output(lambda: events.emit("output"))
        self._commands = Commands(events, task["failed_output"], self._shell_script, self._output)
        self._update_cores = Cores(task["share"], events).update if task["share"] else lambda: None
        self._extensions = extensions.Extensions(events, self._update_cores)
        self._steps = Steps(task, events)
        self._ccache = Ccache(task["ccache"], events) if task["ccache"] else None
        self._own_module = task["own_module"]
        self._is_installed = False
        self._depth = 0
        self._steps_run = set()  # type: Set[str]
        self._steps_left_out = []  # type: List[str]

    def set_up_configuration(self, original, *args, **kwargs):
        # type: (Any, *Any, **Any) -> Any
        parser, settings = original(*args, **kwargs)
        configuration.copy_log_to_output(parser.options, self._output.without_repetition)
        configuration.announce(parser, self._environment, self._events)
        self._options = parser.options
        return parser, settings

    def build_and_install_one(self, original, *args, **kwargs):
        # type: (Any, *Any, **Any) -> Any
        try:
            result = original(*args, **kwargs)
        except Exception:
            self._events.emit("installed", success=False, error=describe_error())
            raise
        finally:
            if self._ccache:
                self._ccache.report()
        if not build_option("extended_dry_run"):
            error = None if result[0] else shortened(result[2])
            self._events.emit(
                "installed", success=bool(result[0]), error=error, reductions=self._reductions()
            )
        return result

    def run_all_steps(self, original, block, *args, **kwargs):
        # type: (Any, Any, *Any, **Any) -> Any
        """A hook, or module_only in the easyconfig, leaves steps out without any option to show for it."""
        result = original(block, *args, **kwargs)
        steps = [step[0] for step in block.get_steps(run_test_cases=False)]
        written = set(as_written(block).get("skipsteps") or [])
        excused = set() if written.issuperset(_STEPS_THAT_SHOW_ANYTHING) else written
        self._steps_left_out = [step for step in steps if step not in self._steps_run | excused]
        return result

    def run_step(self, original, block, step, methods):
        # type: (Any, Any, str, Any) -> None
        # A bundle runs the steps of its components inside one of its own.
        if block.dry_run or self._depth:
            original(block, step, methods)
            return
        self._is_installed |= step == easyblock.EXTENSIONS_STEP
        self._steps_run.add(step)
        if self._steps.pass_over(block, step):
            return
        configuration.announce_credentials(self._options, self._events)
        self._events.emit("step_started", step=step)
        self._commands.forget()
        self._extensions.begin_step(block)
        self._update_cores()
        self._depth += 1
        started = time.time()
        outcome = {}  # type: Record
        try:
            self._steps.perform(block, step, lambda: original(block, step, methods))
        except easyblock.StopException:
            outcome = {"stopped": True}
            self._is_installed |= step == "install"
            self._shell_script.save()
            raise
        except BaseException:
            error = describe_error()
            outcome = {"error": error, "extension": extensions.failed(error)}
            outcome["command"] = self._commands.blame(error)
            raise
        finally:
            self._depth -= 1
            if step == easyblock.FETCH_STEP:
                self._report_files(block)
            if step == easyblock.PREPARE_STEP and "CFLAGS" in os.environ:
                self._events.emit("compiler_flags", flags=text(os.environ["CFLAGS"]))
            self._events.emit("step_ended", step=step, seconds=time.time() - started, **outcome)
            if outcome and self._is_installed:
                with self._commands.unobserved():
                    for_the_shell.save_module(block, self._own_module)

    def report_test_failure(self, original, block, failure):
        # type: (Any, Any, Any) -> None
        original(block, failure)  # raises unless the failure is to be ignored
        message = shortened(getattr(failure, "msg", failure))
        self._events.emit("tests_ignored", error=message, command=self._commands.blame(message))

    def sanity_checks(self, original, *args, **kwargs):
        # type: (Any, *Any, **Any) -> Any
        result = original(*args, **kwargs)
        for command in result[2]:
            self._events.emit("sanity_command", text=text(command))
        return result

    def extension_checks(self, original, *args, **kwargs):
        # type: (Any, *Any, **Any) -> Any
        result = original(*args, **kwargs)
        for command, stdin in result if isinstance(result, list) else [result]:
            piped = "printf '%%s\\n' %s | { %s; }" % (quote(stdin), command) if stdin else command
            self._events.emit("sanity_command", text=text(piped))
        return result

    def _reductions(self):
        # type: () -> List[str]
        """Read last, since a hook may have changed an option."""
        reductions = []
        for name in self._reducing_options:
            key = name.replace("-", "_")
            value = build_option(key, default=getattr(self._options, key, None))
            if value:
                reductions.append("--" + name if value is True else "--%s=%s" % (name, value))
        if build_option("strict", default=None) == "ignore":  # EasyBuild 4 then lets any command fail
            reductions.append("--strict=ignore")
        if not build_option("mpi_tests", default=True):
            reductions.append("--disable-mpi-tests")
        if self._steps_left_out and not reductions:
            reductions.append("skipped steps: " + " ".join(self._steps_left_out))
        return reductions

    def _report_files(self, block):
        # type: (Any) -> None
        patches = list(block.patches)
        for each in getattr(block, "exts", None) or []:
            patches += each.get("patches", [])
        self._events.emit("fetched", sources=hashes_of(block.src), patches=hashes_of(patches))
