"""Watching the jobs of graphs, and saying what they do."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress

from ebrig.core.errors import EbrigError, HostError, TimedOut
from ebrig.core.process import TICK_SECONDS, Watchdog
from ebrig.core.progress import SIGN_OF_LIFE_SECONDS, Progress
from ebrig.core.text import counted
from ebrig.jobs import dispatcher
from ebrig.jobs.graph import JobGraph, Ledger, LedgerEntry
from ebrig.jobs.job import Trouble
from ebrig.jobs.runner import JobState, number_of

_SECONDS_TO_CANCEL = 90  # a job that is submitting holds the lock
_MOST_SILENCES = 10


class Follower:
    """What is known of one graph, as of the last look. A subclass shows what the jobs print."""

    def __init__(self, graph: JobGraph, progress: Progress) -> None:
        self.graph, self.progress, self.ledger = graph, progress, graph.ledger()
        self.states: dict[str, JobState] = {}  # by name
        self.has_ended = False
        self.running: dict[
            str, int
        ] = {}  # each job that was seen to run, and how much of its output is shown
        self._told: dict[str, tuple[str, JobState]] = {}
        self._tallied_at = -float(SIGN_OF_LIFE_SECONDS + 1)

    def job_started(self, name: str, where: str | None) -> None:
        """`where` is a line of progress, if it runs on another host."""

    def job_printed(self, name: str, lines: Sequence[str]) -> None:
        """Only whole lines."""

    def update(self, ledger: Ledger, states: Mapping[str, JobState]) -> None:
        self.ledger = ledger
        self.states = {name: states[e.job] for name, e in ledger.entries.items() if e.job and e.job in states}
        self.relay()
        for name, state in self.states.items():
            self._tell(name, ledger.entries[name], state)
        self._say_the_tally()
        self.has_ended = not ledger.to_cancel and all(map(self.is_over, ledger.entries))

    def is_over(self, name: str) -> bool:
        """A job that has its verdict may still be pushing. One on a dead node is completing for ever."""
        entry, state = self.ledger.entries[name], self.states.get(name)
        is_busy = state and not (state.has_ended or state.name == "completing" or entry.is_borrowed)
        return entry.state != "open" and not is_busy

    def troubles(self) -> list[Trouble]:
        """The gravest first."""
        found = [self.ledger.stopped_by, *(entry.trouble for entry in self.ledger.entries.values())]
        order = ("interrupted", "error", "failed")
        return sorted(filter(None, found), key=lambda trouble: order.index(trouble.status))

    def relay(self) -> None:
        for name, shown in list(self.running.items()):
            with suppress(OSError), self.graph.output(name).open("rb") as output:
                output.seek(shown)
                news = output.read()
                self.running[name] += len(news := news[: news.rfind(b"\n") + 1])
                self.job_printed(name, news.decode(errors="replace").splitlines())
            if self.ledger.entries[name].state != "open":
                del self.running[name]

    def _tell(self, name: str, entry: LedgerEntry, state: JobState) -> None:
        if (
            not entry.job
            or entry.is_borrowed
            or entry.state != "open"
            or self._told.get(name) == (entry.job, state)
        ):
            return
        self._told[name], part = (entry.job, state), self.graph.job(name).part
        standing = f"job {number_of(entry.job)} is {state}"
        if part == "plan":
            self.progress.phase(f"The planning {standing}")
        elif state.name == "running":
            self.running[name] = 0
            self.job_started(name, standing if self.graph.runner.detaches else None)
        elif part == "whole" and not state.has_ended:
            self.progress.phase(f"{name}: {standing}")

    def _say_the_tally(self) -> None:
        if not self.ledger.planned_by or time.monotonic() - self._tallied_at < SIGN_OF_LIFE_SECONDS:
            return
        entries = {name: entry for name, entry in self.ledger.entries.items() if entry.state == "open"}
        if standings := Counter(_standing(entry, self.states.get(name)) for name, entry in entries.items()):
            self._tallied_at = time.monotonic()
            listed = ", ".join(f"{count} {standing}" for standing, count in standings.items())
            self.progress.phase(f"{counted(len(entries), 'build')} left: {listed}")


def look(followers: Sequence[Follower], tick: Callable[[], None], stop: Trouble | None = None) -> None:
    ledgers, states = (
        dispatcher.advance([each.graph for each in followers], tick, stop) if followers else ([], {})
    )
    for follower, ledger in zip(followers, ledgers, strict=True):
        follower.update(ledger, states)


def follow(followers: Sequence[Follower], progress: Progress, watchdog: Watchdog) -> Iterator[None]:
    """Yields after each look, until all have ended. The less happens, the more seldom it looks.

    Raises HostError if the runner stays silent.
    """
    pause, silences = 0.0, 0
    while left := [each for each in followers if not each.has_ended]:
        first, longest = left[0].graph.runner.pauses
        is_quiet = _pause(left, pause, first, watchdog)
        try:
            look(left, watchdog.check)
            silences = 0
        except HostError as error:
            if (silences := silences + 1) == _MOST_SILENCES:
                raise
            progress.phase(f"{error.message} Asking again.")
        else:
            yield  # a caller that detaches must not take silence for a submission
        # A job ends a moment after it has written its result.
        is_quiet &= all(each.ledger.is_open for each in left)
        pause = min(max(first, pause * 1.5), longest) if is_quiet else first


def cancel(followers: Sequence[Follower], reason: EbrigError, progress: Progress) -> None:
    """It gives the jobs a moment to say how far they got."""
    if not (left := [each for each in followers if not each.has_ended]):
        return
    runner, executor = left[0].graph.runner, left[0].graph.record.executor
    progress.phase(f"{reason.message} Cancelling the jobs")
    stop, remedy = Trouble.of(reason), "The jobs may continue. Check the queue, or collect them later."
    try:
        look(left, Watchdog(_SECONDS_TO_CANCEL).check, stop)
    except (HostError, TimedOut):
        raise HostError(
            "The queue does not answer, so no job was cancelled.", remedy, kind=executor
        ) from None
    patience = Watchdog(runner.seconds_to_stop)
    with suppress(HostError, TimedOut):
        while not all(each.has_ended for each in left):
            patience.check()
            time.sleep(runner.pauses[0] / 2)
            look(left, patience.check, stop)
    if numbers := [number_of(job) for each in left for job in each.ledger.to_cancel]:
        raise HostError("Some jobs could not be cancelled.", remedy, [" ".join(numbers)], executor)


def _pause(followers: Sequence[Follower], seconds: float, glance: float, watchdog: Watchdog) -> bool:
    """Returns False as soon as there is a new result, since looking at files costs the runner nothing."""
    before, started = [each.graph.with_results() for each in followers], time.monotonic()
    glanced = started
    while (now := time.monotonic()) - started < seconds:
        watchdog.check()
        time.sleep(min(glance, TICK_SECONDS))
        if now - glanced >= glance:
            glanced = now
            for follower in followers:
                follower.relay()
            if [each.graph.with_results() for each in followers] != before:
                return False
    return True


def _standing(entry: LedgerEntry, state: JobState | None) -> str:
    if entry.is_borrowed:
        return "in the jobs of another run"
    return "to be submitted" if not state else str(state) if state.name == "pending" else state.name
