"""Progress on standard error: a live line on a terminal, plain lines elsewhere."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from ebrig.core.progress import SIGN_OF_LIFE_SECONDS, Activity, Progress
from ebrig.core.report import Build, Finding
from ebrig.core.text import duration, printable

_LASTING_SECONDS = 10  # a shorter step gets no line
_LONGEST_QUOTE = 120


@contextmanager
def showing_progress(verbose: bool, live: bool) -> Iterator[Progress]:
    if verbose or not live or not sys.stderr.isatty():
        yield PlainProgress(verbose)
        return
    from ebrig.cli.console.live import live_progress  # Rich is slow to load

    with live_progress() as progress:
        yield progress


def outcome_text(build: Build) -> str:
    if build.status == "skipped":
        return f"skipped: {build.reason}"
    outcome = build.reason or build.status + (
        f" in the {build.failed_step} step" if build.failed_step else ""
    )
    notes = [] if build.seconds is None else [duration(build.seconds)]
    notes += [f"ccache hits: {build.ccache.hits}, misses: {build.ccache.misses}"] if build.ccache else []
    return f"{outcome} ({'; '.join(notes)})" if notes else outcome


class PlainProgress(Progress):
    def __init__(self, verbose: bool) -> None:
        self._verbose = verbose
        self._builds: dict[int, RunningBuild] = {}
        self._told: dict[int, tuple[float, float]] = {}  # the start of the step last told of, and when
        self._phase = "", 0.0
        self._last_said = time.monotonic()

    def phase(self, description: str) -> None:
        self._phase = description, time.monotonic()
        self._say(description)

    def build_started(
        self, easyconfig: str, position: int, total: int, earlier_seconds: float | None = None
    ) -> None:
        build = self._builds[position] = RunningBuild(f"[{position}/{total}] {easyconfig}", earlier_seconds)
        took = f" (last time it took {duration(earlier_seconds)})" if earlier_seconds else ""
        self._say(f"{build.title}: started{took}")

    def build_is_at(self, position: int, activity: Activity) -> None:
        now, build = time.monotonic(), self._builds[position]
        told_step, told_at = self._told.get(position, (None, build.started))
        lasts = activity.step_since != told_step and now - activity.step_since >= _LASTING_SECONDS
        if lasts or now - told_at >= SIGN_OF_LIFE_SECONDS:
            self._told[position] = activity.step_since, now
            line = f"{build.title}: {stage_of(activity)} (at {duration(build.seconds)})"
            self._say("  ".join([", ".join(filter(None, [line, build.time_left])), *quotes_of(activity)]))

    def relay(self, position: int, text: str) -> None:
        build = self._builds[position]
        self._say(f"{build.title}: {text} (at {duration(build.seconds)})")

    def build_finished(self, build: Build, position: int, total: int) -> None:
        self._builds.pop(position, None)
        self._told.pop(position, None)
        self._say(f"[{position}/{total}] {build.easyconfig}: {outcome_text(build)}")

    def warning(self, finding: Finding) -> None:
        self._say(f"Warning: {finding.message} {finding.advice}")

    def log(self, lines: bytes) -> None:
        if self._verbose:
            self._say(lines.decode(errors="replace").removesuffix("\n"))
        elif not self._builds and time.monotonic() - self._last_said >= SIGN_OF_LIFE_SECONDS:
            description, since = self._phase
            self._say(f"{description} (at {duration(time.monotonic() - since)})")

    def _say(self, text: str) -> None:
        self._last_said = time.monotonic()
        with suppress(OSError):  # a full disk must not cost the build
            # In one piece, since builds side by side share the stream.
            print(printable(text) + "\n", end="", file=sys.stderr, flush=True)


@dataclass
class RunningBuild:
    title: str
    earlier_seconds: float | None
    started: float = field(default_factory=time.monotonic)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started

    @property
    def time_left(self) -> str | None:
        if self.earlier_seconds is None:
            return None
        left = self.earlier_seconds - self.seconds
        return (
            f"about {duration(left)} left"
            if left >= 1
            else f"last time it took {duration(self.earlier_seconds)}"
        )


def stage_of(activity: Activity) -> str:
    return f"{activity.step}: {activity.extension}" if activity.extension else activity.step


def quotes_of(activity: Activity) -> list[str]:
    """Its command and that command's last line, each on one short line."""
    marked = {"$": activity.command, "|": activity.last_line}
    return [f"{mark} {_shortened(' '.join(text.split()))}" for mark, text in marked.items() if text]


def _shortened(text: str) -> str:
    # Both ends: a command may begin with many variables, and a compiler's line ends with its file.
    half = _LONGEST_QUOTE // 2
    return text if len(text) <= _LONGEST_QUOTE else f"{text[:half]} ... {text[5 - half :]}"
