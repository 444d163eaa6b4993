"""Live lines for each running build: its step, its times, its command and that command's last line."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from rich.console import Console, Group
from rich.live import Live
from rich.spinner import Spinner
from rich.text import Text

from ebrig.cli.console.progress import RunningBuild, outcome_text, quotes_of, stage_of
from ebrig.core.progress import Activity, Progress
from ebrig.core.report import Build, Finding
from ebrig.core.text import duration, printable

_STYLES = {"built": "green", "cached": "green", "failed": "bold red"}
_LINES_A_BUILD = 3


@contextmanager
def live_progress() -> Iterator[Progress]:
    progress = _LiveProgress(console := Console(stderr=True))
    display = Live(
        console=console,
        get_renderable=progress.render,
        transient=True,
        redirect_stdout=False,
        refresh_per_second=5,
    )
    display.start()
    try:
        yield progress
    finally:
        with suppress(OSError):  # the terminal may have gone
            display.stop()


class _LiveProgress(Progress):
    def __init__(self, console: Console) -> None:
        self._console = console
        self._spinner = Spinner("dots", style="green")
        self._phase: RunningBuild | None = RunningBuild("Starting", None)
        self._builds: dict[int, tuple[RunningBuild, Activity | None]] = {}

    def phase(self, description: str) -> None:
        self._phase = RunningBuild(description, None)

    def build_started(
        self, easyconfig: str, position: int, total: int, earlier_seconds: float | None = None
    ) -> None:
        self._phase = None
        self._builds[position] = RunningBuild(f"[{position}/{total}] {easyconfig}", earlier_seconds), None

    def build_is_at(self, position: int, activity: Activity) -> None:
        if position in self._builds:
            self._builds[position] = self._builds[position][0], activity

    def relay(self, position: int, text: str) -> None:
        self.build_is_at(position, Activity(text, time.monotonic()))

    def build_finished(self, build: Build, position: int, total: int) -> None:
        self._builds.pop(position, None)
        outcome = (printable(outcome_text(build)), _STYLES.get(build.status, "yellow"))
        line = Text.assemble(printable(f"[{position}/{total}] {build.easyconfig}: "), outcome)
        with suppress(OSError):
            self._console.print(line, soft_wrap=True)

    def warning(self, finding: Finding) -> None:
        with suppress(OSError):
            self._console.print(Text(printable(f"Warning: {finding.message} {finding.advice}"), "yellow"))

    def render(self) -> Group:
        running = [*([(phase, None)] if (phase := self._phase) else []), *self._builds.copy().values()]
        has_room = len(running) * _LINES_A_BUILD < self._console.height
        lines = []
        for build, activity in running:
            times = ", ".join(filter(None, [duration(build.seconds), build.time_left]))
            stage = printable(f" {stage_of(activity)}") if activity else ""
            spinner = self._spinner.render(time.monotonic())
            assert isinstance(spinner, Text)
            lines.append(
                Text.assemble(spinner, printable(f" {build.title}"), (stage, "cyan"), (f" {times}", "yellow"))
            )
            if activity and has_room:
                lines += [
                    Text(printable(f"    {quote}"), "dim", no_wrap=True, overflow="ellipsis")
                    for quote in quotes_of(activity)
                ]
        return Group(*lines)
