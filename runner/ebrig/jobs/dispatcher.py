"""Making the runner's queue match what is left of a graph. Any job or watcher of the graph may do it."""

import os
import signal
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager

from ebrig.core.errors import TimedOut
from ebrig.core.files.publishing import locked, sharing
from ebrig.jobs import endings
from ebrig.jobs.endings import LOSSES, Endings
from ebrig.jobs.graph import JobGraph, Ledger, LedgerEntry
from ebrig.jobs.job import Job, JobResult, Trouble
from ebrig.jobs.runner import JobState, number_of
from ebrig.jobs.submitting import Submitter

_MOST_TRIES = 5
_SECONDS_FOR_AN_OUTAGE = 1800
_SECONDS_TO_REPORT_A_TIMEOUT = 5  # the jobs notice it themselves


def add(graph: JobGraph, jobs: Sequence[Job], tick: Callable[[], None]) -> None:
    """The next `advance` submits them."""
    with _alone_with([graph], tick):
        graph.add(jobs, ledger := graph.ledger())
        graph.save_ledger(ledger.replace(stopped_by=None))


def advance(
    graphs: Sequence[JobGraph],
    tick: Callable[[], None],
    stop: Trouble | None = None,
    own_job: str | None = None,
    outdated: Sequence[str] = (),
) -> tuple[list[Ledger], dict[str, JobState]]:
    """Asks their runner once. With `stop` it cancels all jobs, and otherwise the `outdated` ones.

    `own_job` is the caller, which is about to end.
    """
    with _alone_with(graphs, tick):
        ledgers = [graph.ledger() for graph in graphs]
        outputs = {
            entry.job: graph.output(name)
            for graph, ledger in zip(graphs, ledgers, strict=True)
            for name, entry in ledger.entries.items()
            if entry.job and entry.state == "open"
        }
        states = graphs[0].runner.poll(
            outputs, tick, [each.planned_by for each in ledgers if each.planned_by]
        )
        for graph, ledger in zip(graphs, ledgers, strict=True):
            ledger.stopped_by, ledger.outdated = ledger.stopped_by or stop, list(outdated or ledger.outdated)
            try:
                _Dispatcher(graph, ledger, states, own_job).advance(tick)
            finally:
                graph.save_ledger(ledger)
    return ledgers, states


@contextmanager
def _alone_with(graphs: Sequence[JobGraph], tick: Callable[[], None]) -> Iterator[None]:
    """One lock for all graphs on a cache, so that no two submit the same dependency."""
    with ExitStack() as locks:
        for cache in sorted({graph.record.cache for graph in graphs if graph.record.cache}):
            locks.enter_context(sharing(cache))
            locks.enter_context(locked(cache / "work" / f"jobs-{os.getuid()}", tick))
        yield


class _Dispatcher:
    def __init__(
        self, graph: JobGraph, ledger: Ledger, states: dict[str, JobState], own_job: str | None
    ) -> None:
        self._graph, self._ledger, self._states, self._own_job = graph, ledger, states, own_job
        self._entries, self._with_results = ledger.entries, graph.with_results()

    def advance(self, tick: Callable[[], None]) -> None:
        graph, ledger = self._graph, self._ledger
        for name in list(self._entries):
            self._look_at(name)
        limit = graph.record.timeout
        is_late = limit and graph.seconds_used > limit + _SECONDS_TO_REPORT_A_TIMEOUT
        if limit and is_late and ledger.is_open and not ledger.stopped_by:
            has_a_say = any(map(self._has_failed_or_runs, self._entries.values()))
            ledger.stopped_by = (
                Trouble.of(TimedOut(limit)) if has_a_say else endings.never_left_the_queue(graph)
            )
        if ledger.stopped_by:
            self._stop()
        self._cancel()
        if not ledger.stopped_by:
            Submitter(graph, ledger, self._states, bool(self._own_job)).submit(tick)

    def _look_at(self, name: str) -> None:
        entry = self._entries[name]
        state = self._states.get(entry.job or "")
        if state and state.has_ended and not entry.is_borrowed:
            entry.has_failed_its_dependants = state.name not in ("completed", "forgotten")
        if entry.state != "open":
            return
        job = self._graph.job(name)
        result = self._graph.result(name, JobResult) if name in self._with_results else None
        if result and result.passed:
            entry.state, entry.job = "passed", None if entry.is_borrowed else entry.job
            if result.then:
                self._graph.add(result.then, self._ledger)
                self._ledger.planned_by = entry.job
        elif name in self._ledger.outdated or any(
            self._entries[each].state in ("failed", "skipped") for each in job.needs
        ):
            self._withdraw(entry)
            entry.state = "skipped"
        elif state and entry.is_borrowed:
            if job.makes and job.makes.exists():
                entry.state = "passed"
            elif state.has_ended or state.can_start == "never":
                self._withdraw(entry)
        elif state and entry.job:
            is_current = result and result.job == number_of(entry.job)
            self._look_at_own(
                Endings(self._graph, job, entry.job), entry, state, result if is_current else None
            )

    def _look_at_own(
        self, ended: Endings, entry: LedgerEntry, state: JobState, result: JobResult | None
    ) -> None:
        if result and result.wants_another_try:
            self._ledger.unlike_nodes = sorted({*self._ledger.unlike_nodes, *result.unlike_nodes})
            entry.job, entry.times_declined = None, entry.times_declined + 1
        elif state.can_start == "never" or (
            state.can_start == "perhaps" and _has_lasted(entry, _SECONDS_FOR_AN_OUTAGE)
        ):
            self._withdraw(entry)
            entry.fail(ended.never_starts(state.detail))
        elif state.name == "held":
            self._withdraw(entry)
            _try_again(ended, entry, LOSSES[state.name])
        elif state.name == "pending":
            if self._waits_in_vain(entry) or entry.avoids != len(self._ledger.avoided_by(ended.job)):
                self._withdraw(entry)
        elif state.has_ended:
            self._conclude(ended, entry, state, result)
        elif result and number_of(ended.job_id) == self._own_job:
            # After any other signal, the batch system may be about to requeue it.
            said = self._graph.runner.last_words(self._graph.output(ended.job.name))
            if said == "timeout" or not result.was_interrupted:
                self._conclude(ended, entry, JobState(said or "failed"), result)

    def _conclude(
        self, ended: Endings, entry: LedgerEntry, state: JobState, result: JobResult | None
    ) -> None:
        job, has_started = ended.job, self._graph.output(ended.job.name).exists()
        limit = "out-of-memory" if result and result.lacked_memory and state.name != "timeout" else state.name
        if self._ledger.stopped_by:
            entry.fail(result.trouble if result else None)
        elif limit in ("timeout", "out-of-memory"):
            used = job.generous if job.generous and entry.is_generous else job.resources
            what, field = ("time", "time") if limit == "timeout" else ("memory", "memory_mib")
            if (getattr(job.generous or used, field) or 0) > (getattr(used, field) or 0):
                entry.losses.append(f"needed more {what} than ebrig had estimated")
                entry.job, entry.is_generous = None, True
            else:
                entry.fail(ended.at_a_limit(used, limit))
        elif state.name == "cancelled" or (state.name == "forgotten" and not has_started):
            if not has_started and self._waits_in_vain(entry):
                entry.job = None
            elif state.name == "forgotten" and entry.after and not entry.losses:
                _try_again(ended, entry, "never started")
            else:
                entry.fail(ended.cancelled())
        elif job.part == "whole" and state.name == "preempted":
            entry.fail(ended.cancelled(LOSSES[state.name]))
        elif result and (not result.was_interrupted or (job.part == "whole" and state.name != "node-lost")):
            entry.fail(result.trouble)
        elif result or state.name in LOSSES:
            _try_again(ended, entry, LOSSES.get(state.name, "was stopped by a signal"))
        elif _has_lasted(entry, self._graph.runner.seconds_for_files) or not ended.result_may_still_show():
            entry.fail(ended.without_result(state))

    def _has_failed_or_runs(self, entry: LedgerEntry) -> bool:
        state = self._states.get(entry.job or "") if entry.state == "open" else None
        return entry.state == "failed" or bool(state and state.name != "pending")

    def _waits_in_vain(self, entry: LedgerEntry) -> bool:
        alive = (each for each in self._entries.values() if entry.after and each.state in ("open", "passed"))
        return not {each.job for each in alive if not each.has_failed_its_dependants}.issuperset(entry.after)

    def _cancel(self) -> None:
        """A job is not forgotten before cancelling it has worked."""
        ledger = self._ledger
        known = {job: self._states[job] for job in ledger.to_cancel if job in self._states}
        ledger.to_cancel = [job for job, state in known.items() if not state.has_ended]
        stop = ledger.stopped_by
        number = stop.exit_code - 128 if stop and stop.status == "interrupted" else signal.SIGTERM
        if ledger.to_cancel and self._graph.runner.cancel(ledger.to_cancel, number):
            self._states |= {job: JobState("cancelled") for job in known if known[job].name == "pending"}
            ledger.to_cancel = []

    def _withdraw(self, entry: LedgerEntry) -> None:
        if entry.job and not entry.is_borrowed and not self._states[entry.job].has_ended:
            self._ledger.to_cancel.append(entry.job)
        entry.job, entry.is_borrowed = None, False

    def _stop(self) -> None:
        for entry in (entry for entry in self._entries.values() if entry.state == "open"):
            state = self._states[entry.job] if entry.job and not entry.is_borrowed else None
            if entry.job and state and state.name != "pending" and not state.has_ended:
                self._ledger.to_cancel.append(entry.job)  # it stays open until it has said how far it got
            else:
                self._withdraw(entry)
                entry.state = "skipped"


def _try_again(ended: Endings, entry: LedgerEntry, what: str) -> None:
    """Not a whole run, which would find its directory taken."""
    if ended.job.part == "whole" or len(entry.losses) + 1 >= _MOST_TRIES:
        entry.fail(ended.lost(what, len(entry.losses) + 1))
    else:
        entry.job, entry.losses = None, [*entry.losses, what]


def _has_lasted(entry: LedgerEntry, seconds: float) -> bool:
    entry.doubtful_since = entry.doubtful_since or time.time()
    return time.time() - entry.doubtful_since >= seconds
