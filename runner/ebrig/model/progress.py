"""How the layers below the console say what is happening, and ask."""

from collections.abc import Sequence
from typing import Protocol

from ebrig.model.report import Build, Finding


class Progress:
    """Shows nothing; the console's subclasses do."""

    def phase(self, description: str) -> None:
        """Something other than a build has started, such as making the image."""

    def build_started(self, easyconfig: str, position: int, total: int) -> None:
        """The build at `position`, counted from 1, has started."""

    def step_started(self, position: int, step: str) -> None:
        """That build has reached one of EasyBuild's steps."""

    def build_finished(self, build: Build, position: int, total: int) -> None:
        """A build has its verdict, whether or not it was started."""

    def warning(self, finding: Finding) -> None:
        """Something worth knowing before the long wait. The report has it too."""

    def log(self, lines: bytes) -> None:
        """Whole lines from the log that is being written."""


class PhasesOnly(Progress):
    """Passes on what is happening, but no warnings and nothing of builds."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress

    def phase(self, description: str) -> None:
        self._progress.phase(description)

    def log(self, lines: bytes) -> None:
        self._progress.log(lines)


class Questions(Protocol):
    def confirm(self, question: str) -> bool:
        """Raises UsageError if there is nobody to ask."""

    def pick(self, question: str, choices: Sequence[str], default: int) -> int:
        """Counted from 1. The default, if there is nobody to ask."""

    def ask(self, question: str) -> str | None:
        """None if there is nobody to ask."""
