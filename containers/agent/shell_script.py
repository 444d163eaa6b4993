"""Writing down where a command ran and with what environment, so that a shell can be opened there."""

import importlib
import os
import sys

from agent.events import text
from agent.hints import Dict, Optional, Record

quote = importlib.import_module("shlex" if sys.version_info[0] > 2 else "pipes").quote
# This belongs to the terminal of whoever opens the shell.
_OF_THE_VISITOR = ["TERM"]


class ShellScript(object):
    def __init__(self, task):
        # type: (Record) -> None
        self._path = task["shell_script"]
        self._passed_through = task["unrecorded_variables"] + _OF_THE_VISITOR
        self._history = os.path.join(os.environ["HOME"], ".bash_history")

    def save(self, directory=None, environment=None):
        # type: (Optional[str], Optional[Dict[str, str]]) -> None
        variables = sorted((environment or os.environ).items())
        words = [
            quote(text(n) + "=" + text(value)) for n, value in variables if n not in self._passed_through
        ]
        words += ['${%s+"%s=$%s"}' % (name, name, name) for name in self._passed_through]
        try:
            script = 'cd %s\nexec env -i %s "$@"\n' % (
                quote(text(directory or os.getcwd())),
                " \\\n".join(words),
            )
            with open(self._path, "wb") as file:
                file.write(script.encode("utf-8"))
        except (IOError, OSError):
            pass  # a full disk or a removed directory is the build's to report

    def remember(self, command):
        # type: (str) -> None
        with open(self._history, "ab") as file:
            file.write((command + "\n").encode("utf-8"))
