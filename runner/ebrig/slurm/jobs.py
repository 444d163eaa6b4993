"""Submitting a command as a job, and watching jobs until they end."""

import os
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Literal

from ebrig.core import templating
from ebrig.core.errors import HostError, TimedOut
from ebrig.core.process import TICK_SECONDS, Watchdog
from ebrig.core.progress import Progress
from ebrig.core.report import Finding
from ebrig.slurm import queue
from ebrig.slurm.queue import JobState

_FIRST_PAUSE, _LONGEST_PAUSE = 2.0, 60.0
_MOST_SILENCES = 10
GRACE_SECONDS = 5
FILES_LAG_SECONDS = 60  # a shared filesystem may show a node's files this late
_AGAIN = "Run it again with --resume."
# When Slurm itself ends a job: a status, a kind of finding, what happened, and a remedy.
ENDED_BY_SLURM: dict[str, tuple[Literal["error", "interrupted"], str, str, str]] = {
    "CANCELLED": ("interrupted", "cancelled", "was cancelled", _AGAIN),
    "PREEMPTED": ("interrupted", "cancelled", "was preempted by another job", _AGAIN),
    "TIMEOUT": ("interrupted", "timeout", "reached its time limit", f"Raise time under [slurm]. {_AGAIN}"),
    "DEADLINE": ("interrupted", "timeout", "could not end before its deadline", _AGAIN),
    "NODE_FAIL": ("error", "node-failure", "lost its node", _AGAIN),
    "BOOT_FAIL": ("error", "node-failure", "got a node that did not boot", _AGAIN),
}


@dataclass(frozen=True)
class Job:
    id: str
    name: str
    log: Path
    result: Path  # the file that its command writes last


def script(
    words: Sequence[str], options: Sequence[str], before: Sequence[str], variables: Mapping[str, str]
) -> str:
    return templating.render(
        "slurm/job.sh.j2", sbatch_options=options, before_script=before, variables=variables, words=words
    )


@dataclass
class Polling:
    """How often Slurm is asked: the less happens, the more seldom."""

    progress: Progress
    watchdog: Watchdog
    _pause: float = _FIRST_PAUSE
    _silences: int = 0

    @contextmanager
    def bearing_silence(self) -> Iterator[None]:
        """Raises HostError only if Slurm stays silent."""
        try:
            yield
            self._silences = 0
        except HostError as error:
            self._silences += 1
            if self._silences == _MOST_SILENCES:
                raise
            self.progress.phase(f"{error.message} Asking again.")

    def hurry(self) -> None:
        self._pause = _FIRST_PAUSE

    def pause(self, files: Callable[[], object]) -> None:
        """It ends early if what `files` returns changes, since looking at files costs Slurm nothing."""
        before, seconds = files(), self._pause
        self._pause = min(seconds * 1.5, _LONGEST_PAUSE)
        for tick in range(1, round(seconds / TICK_SECONDS) + 1):
            self.watchdog.check()
            time.sleep(TICK_SECONDS)
            if tick % round(_FIRST_PAUSE / TICK_SECONDS) == 0 and files() != before:
                self._pause = _FIRST_PAUSE
                return


@dataclass
class JobWatcher:
    progress: Progress
    watchdog: Watchdog
    on_running: Callable[[Job, str], None]  # gets a line of progress
    states: dict[str, JobState] = field(default_factory=dict)  # as last seen, by the job's name
    _ended_at: dict[str, float] = field(default_factory=dict)

    def look(self, jobs: Sequence[Job], watchdog: Watchdog | None = None) -> list[Job]:
        """Asks Slurm once, and returns those that have ended."""
        states = (
            queue.states({job.id: job.log for job in jobs}, (watchdog or self.watchdog).check) if jobs else {}
        )
        for job in jobs:
            self._note(job, states[job.id])
        return list(filter(self._is_over, jobs))

    def follow(self, jobs: Sequence[Job]) -> Iterator[Job]:
        """Yields each as it ends. Raises HostError if Slurm stays silent."""
        polling = Polling(self.progress, self.watchdog)
        while jobs:
            ended: list[Job] = []
            with polling.bearing_silence():
                ended = self.look(jobs)
            yield from ended
            if jobs := [job for job in jobs if job not in ended]:
                polling.pause(partial(_with_results, jobs))

    def cancel(self, jobs: Sequence[Job]) -> Iterator[Job]:
        """Yields each that is known to have stopped."""
        patience, ids = Watchdog(GRACE_SECONDS), [job.id for job in jobs]
        if not queue.cancel(ids):
            advice = f"Check them with squeue, and run: scancel {' '.join(ids)}"
            self.progress.warning(Finding(kind="slurm", message="scancel failed.", advice=advice))
        with suppress(HostError, TimedOut):
            while jobs:
                patience.check()
                time.sleep(1)
                yield from (ended := self.look(jobs, patience))
                jobs = [job for job in jobs if job not in ended]

    def _note(self, job: Job, state: JobState) -> None:
        if state != self.states.get(job.name) and not state.has_ended:
            said = f"job {job.id} is {state.name.lower()}" + (f" ({state.detail})" if state.detail else "")
            if state.name == "PENDING":
                self.progress.phase(f"{job.name}: {said}")
            else:
                self.on_running(job, said)
        self.states[job.name] = state

    def _is_over(self, job: Job) -> bool:
        state, folder = self.states[job.name], job.result.parent
        if state.name in ("COMPLETED", "FAILED") and not os.path.exists(job.result):
            since = self._ended_at.setdefault(job.name, time.monotonic())
            is_due = state.name == "COMPLETED" or state.detail == "NonZeroExitCode"
            may_come = is_due and folder.name in os.listdir(folder.parent)
            return not may_come or time.monotonic() - since > FILES_LAG_SECONDS
        return state.has_ended


def _with_results(jobs: Sequence[Job]) -> list[Job]:
    return [job for job in jobs if os.path.exists(job.result)]
