"""Progress on standard error: a live line on a terminal, plain lines elsewhere."""

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ebrig.model.progress import Progress
from ebrig.model.report import Build, Finding
from ebrig.model.text import duration, printable


@contextmanager
def showing_progress(verbose: bool) -> Iterator[Progress]:
    if verbose or not sys.stderr.isatty():
        yield PlainProgress(verbose)
        return
    from ebrig.console.live import live_progress  # Rich is slow to load

    with live_progress() as progress:
        yield progress


def outcome_text(build: Build) -> str:
    if build.status == "skipped":
        return f"skipped: {build.reason}"
    outcome = build.reason or build.status + (
        f" in the {build.failed_step} step" if build.failed_step else ""
    )
    return outcome if build.seconds is None else f"{outcome} ({duration(build.seconds)})"


class PlainProgress(Progress):
    def __init__(self, verbose: bool) -> None:
        self._verbose = verbose
        self._builds: dict[int, tuple[str, float]] = {}  # each one's title, and when it started

    def phase(self, description: str) -> None:
        self._say(description)

    def build_started(self, easyconfig: str, position: int, total: int) -> None:
        self._builds[position] = f"[{position}/{total}] {easyconfig}", time.monotonic()
        self._say(f"{self._builds[position][0]}: started")

    def step_started(self, position: int, step: str) -> None:
        title, since = self._builds[position]
        self._say(f"{title}: {step} (at {duration(time.monotonic() - since)})")

    def build_finished(self, build: Build, position: int, total: int) -> None:
        self._say(f"[{position}/{total}] {build.easyconfig}: {outcome_text(build)}")

    def warning(self, finding: Finding) -> None:
        self._say(f"Warning: {finding.message} {finding.advice}")

    def log(self, lines: bytes) -> None:
        if self._verbose:
            self._say(lines.decode(errors="replace").removesuffix("\n"))

    def _say(self, text: str) -> None:
        with suppress(OSError):  # a closed terminal or pipe must not cost the build
            # In one piece, since builds side by side share the stream.
            print(printable(text) + "\n", end="", file=sys.stderr, flush=True)
