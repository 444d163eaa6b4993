"""Passing a command's output on as it is written. EasyBuild logs it only once the command has ended."""

import subprocess
import sys
import threading
from functools import partial

from easybuild.tools import asyncprocess, run

from agent.hints import Any, Callable, List
from agent.relay import RelayedDialogue, RelayedProcess

# What stands before a command's output in the logs of EasyBuild 5 and 4.
_INTRODUCTIONS = ("Output (stdout + stderr):\n", " and output:\n")


class Output(object):
    def __init__(self, on_first_output):
        # type: (Callable[[], None]) -> None
        self._on_first_output = on_first_output
        self._thread = threading.current_thread()
        self._is_wanted = True
        self._was_copied = False
        self._copied = ""
        self._line_is_open = False
        # EasyBuild 5 has the functions of EasyBuild 4 in a module of their own.
        modules = [run, sys.modules.get("easybuild._deprecated")]  # type: List[Any]
        for module in filter(None, modules):
            module.subprocess = _WithOtherPopen(subprocess, self._start)
            module.asyncprocess = _WithOtherPopen(asyncprocess, partial(RelayedDialogue, lambda _: None))

    def before_command(self, is_hidden):
        # type: (bool) -> None
        self._is_wanted, self._was_copied, self._copied = not is_hidden, False, ""

    def after_command(self, output):
        # type: (str) -> None
        if threading.current_thread() is self._thread:
            self._copied = output if self._was_copied else ""
            self._is_wanted = True

    def without_repetition(self, message):
        # type: (str) -> str
        for introduction in _INTRODUCTIONS if self._copied else ():
            message = message.replace(introduction + self._copied, introduction + "(see above)\n")
        return message

    def _start(self, *args, **kwargs):
        # type: (*Any, **Any) -> Any
        # The output of extensions that are installed side by side would be mixed up.
        is_alone = threading.current_thread() is self._thread
        is_copied = self._is_wanted and is_alone and kwargs.get("stderr") == subprocess.STDOUT
        return RelayedProcess(self._copy if is_copied else lambda _: None, *args, **kwargs)

    def _copy(self, data):
        # type: (bytes) -> None
        """No data ends an open line, so that EasyBuild's next message starts a new one."""
        stream = getattr(sys.stdout, "buffer", sys.stdout)  # type: Any
        stream.write(data or b"\n" * self._line_is_open)
        stream.flush()
        self._line_is_open = bool(data) and not data.endswith(b"\n")
        if data and not self._was_copied:
            self._was_copied = True
            self._on_first_output()


class _WithOtherPopen(object):
    """A module, as EasyBuild's functions that run commands see it."""

    def __init__(self, module, start):
        # type: (Any, Callable[..., Any]) -> None
        self._module = module
        self.Popen = start

    def __getattr__(self, name):
        # type: (str) -> Any
        return getattr(self._module, name)
