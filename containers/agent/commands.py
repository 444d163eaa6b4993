"""Finding out which shell command made a step fail."""

import collections
import contextlib
import os
import sys

from easybuild.tools import run

from agent.events import Events, shortened, text
from agent.hints import Any, Deque, Iterator, Optional, Record
from agent.output import Output
from agent.shell_script import ShellScript
from agent.wrapping import wrap

Command = collections.namedtuple("Command", "text exit_code directory output environment")


class Commands(object):
    """A non-zero exit is often only a probe, so commands are remembered and blamed afterwards."""

    def __init__(self, events, output_file, shell_script, output):
        # type: (Events, str, ShellScript, Output) -> None
        self._output = output
        self._shell_script = shell_script
        self._events = events
        self._output_file = output_file
        self._failed = collections.deque(maxlen=20)  # type: Deque[Command]
        self._latest = None  # type: Optional[Command]
        self._is_observing = True
        wrap(run, "run_hook", self._run_hook)

    def forget(self):
        # type: () -> None
        self._failed.clear()
        self._latest = None

    @contextlib.contextmanager
    def unobserved(self):
        # type: () -> Iterator[None]
        """For the agent's own use of EasyBuild, which must not replace what a failure left."""
        self._is_observing = False
        try:
            yield
        finally:
            self._is_observing = True

    def blame(self, message):
        # type: (str) -> Optional[Record]
        """The command behind the exception being handled, if any. Its output is saved for the host."""
        command = self._culprit(message)
        if command is None:
            self._shell_script.save()
            return None
        self._shell_script.save(command.directory, command.environment)
        self._shell_script.remember(command.text)
        with open(self._output_file, "wb") as file:
            file.write(command.output.encode("utf-8"))
        return {
            "text": shortened(command.text),
            "exit_code": command.exit_code,
            "directory": command.directory,
        }

    def _culprit(self, message):
        # type: (str) -> Optional[Command]
        error = sys.exc_info()[1]  # type: Any
        if type(error).__name__ == "RunShellCmdError":
            command = _command(error.cmd, error.exit_code, error.work_dir, error.output, error.stderr)
            # The environment may have been restored since.
            return command._replace(environment=self._failed[-1].environment) if self._failed else command
        named = [command for command in self._failed if command.text and command.text in message]
        if named:
            return named[0]
        blameless = message.startswith(("Traceback", "Sanity check failed"))
        return self._latest if self._latest in self._failed and not blameless else None

    def _run_hook(self, original, label, hooks, **call):
        # type: (Any, str, Any, **Any) -> Any
        if not self._is_observing:
            return original(label, hooks, **call)
        details = call.get("kwargs") or {}
        line = call["args"][0]
        if call.get("post_step_hook"):
            directory = details.get("work_dir") or os.getcwd()
            self._latest = _command(
                line, details["exit_code"], directory, details["output"], details.get("stderr")
            )
            if self._latest.exit_code:
                self._failed.append(self._latest)
            self._output.after_command(details["output"])
        else:
            self._output.before_command(bool(details.get("hidden")))
        result = original(label, hooks, **call)
        if not details.get("hidden"):
            # A site's hook may answer with another command to run.
            running = None if call.get("post_step_hook") else {"text": shortened(_joined(result or line))}
            self._events.emit("command", running=running)
            if running:
                self._shell_script.save(details.get("work_dir"))
        return result


def _joined(line):
    # type: (Any) -> str
    return text(" ".join(line) if isinstance(line, (list, tuple)) else line).strip()


def _command(line, exit_code, directory, output, errors):
    # type: (Any, int, str, Any, Any) -> Command
    kept = text(output or "") + text(errors or "") if exit_code else ""
    return Command(_joined(line), int(exit_code), text(directory), kept, dict(os.environ))
