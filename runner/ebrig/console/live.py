"""A live line for each running build: easyconfig, step, time, n of m."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rich import progress as bars
from rich.console import Console
from rich.text import Text

from ebrig.console.progress import outcome_text
from ebrig.model.progress import Progress
from ebrig.model.report import Build, Finding
from ebrig.model.text import printable

_STYLES = {"built": "green", "cached": "green", "failed": "bold red"}


@contextmanager
def live_progress() -> Iterator[Progress]:
    display = bars.Progress(
        bars.SpinnerColumn(),
        bars.TextColumn("{task.description}", markup=False),
        bars.TextColumn("{task.fields[step]}", markup=False, style="cyan"),
        bars.TimeElapsedColumn(),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
        refresh_per_second=5,
    )
    display.start()
    try:
        yield _LiveProgress(display)
    finally:
        with suppress(OSError):  # the terminal may have gone
            display.stop()


class _LiveProgress(Progress):
    def __init__(self, display: bars.Progress) -> None:
        self._display = display
        self._line = display.add_task("Starting", total=None, step="")
        self._builds: dict[int, bars.TaskID] = {}

    def phase(self, description: str) -> None:
        with suppress(OSError):
            self._display.reset(self._line, description=printable(description), step="", visible=True)

    def build_started(self, easyconfig: str, position: int, total: int) -> None:
        with suppress(OSError):
            self._display.update(self._line, visible=False)
            title = printable(f"[{position}/{total}] {easyconfig}")
            self._builds[position] = self._display.add_task(title, total=None, step="")

    def step_started(self, position: int, step: str) -> None:
        if position in self._builds:
            self._display.update(self._builds[position], step=printable(step))

    def build_finished(self, build: Build, position: int, total: int) -> None:
        if position in self._builds:
            self._display.remove_task(self._builds.pop(position))
        outcome = (printable(outcome_text(build)), _STYLES.get(build.status, "yellow"))
        line = Text.assemble(printable(f"[{position}/{total}] {build.easyconfig}: "), outcome)
        with suppress(OSError):
            self._display.console.print(line, soft_wrap=True)

    def warning(self, finding: Finding) -> None:
        with suppress(OSError):
            self._display.console.print(
                Text(printable(f"Warning: {finding.message} {finding.advice}"), "yellow")
            )
