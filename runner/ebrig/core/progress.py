"""How the layers below the console say what is happening, and ask."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from ebrig.core.report import Build, Finding

SIGN_OF_LIFE_SECONDS = 120


@dataclass(frozen=True)
class Activity:
    """What a running build is doing."""

    step: str
    step_since: float  # on the monotonic clock
    extension: str | None = None  # as in "six 1.16.0, 2 of 3"
    command: str | None = None
    last_line: str | None = None  # of that command's output


class Progress:
    """Shows nothing; the console's subclasses do."""

    def phase(self, description: str) -> None:
        """Something other than a build has started, such as making the image."""

    def build_started(
        self, easyconfig: str, position: int, total: int, earlier_seconds: float | None = None
    ) -> None:
        """The build at `position`, counted from 1, has started. It may have been timed before."""

    def build_is_at(self, position: int, activity: Activity) -> None:
        """Called for each step, and about once a second."""

    def relay(self, position: int, text: str) -> None:
        """A line of progress from the other process that does this build."""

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
