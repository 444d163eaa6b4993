"""Making Slurm's queue match what is left of a run. Any job or watcher of the run may do it."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack

from ebrig.builds.cluster import endings
from ebrig.builds.cluster.records import PLANNING, JobPlan, JobResult, Ledger, LedgerEntry, Trouble
from ebrig.builds.cluster.submitted_run import SubmittedRun
from ebrig.builds.cluster.submitting import Submitter
from ebrig.core.errors import TimedOut
from ebrig.core.files.publishing import locked, sharing
from ebrig.slurm import jobs, queue
from ebrig.slurm.queue import JobState

_MOST_TRIES = 5
_SECONDS_FOR_AN_OUTAGE = 1800
_SECONDS_TO_REPORT_A_TIMEOUT = 5  # the jobs notice it themselves


def advance(
    runs: Sequence[SubmittedRun],
    tick: Callable[[], None],
    stop: Trouble | None = None,
    own_job: str | None = None,
    outdated: Sequence[str] = (),
) -> tuple[list[Ledger], dict[str, JobState]]:
    """Asks Slurm once. With `stop` it cancels all jobs, and otherwise those of the `outdated` builds.

    `own_job` is the caller, which is about to end.
    """
    with ExitStack() as locks:
        # One lock for all runs on a cache, so that no two submit the same dependency.
        for cache in sorted({run.cache.directory for run in runs}):
            locks.enter_context(sharing(cache))
            locks.enter_context(locked(cache / "work" / f"slurm-{os.getuid()}", tick))
        ledgers = [run.ledger() for run in runs]
        outputs = {
            entry.job: run.output(name)
            for run, ledger in zip(runs, ledgers, strict=True)
            for name, entry in ledger.entries.items()
            if entry.job and entry.state == "open"
        }
        states = queue.states(outputs, tick, {ledger.cluster for ledger in ledgers})
        for run, ledger in zip(runs, ledgers, strict=True):
            ledger.stopped_by, ledger.outdated = ledger.stopped_by or stop, list(outdated or ledger.outdated)
            try:
                _Dispatcher(run, ledger, states, tick, own_job).advance()
            finally:
                run.save_ledger(ledger)
    return ledgers, states


class _Dispatcher:
    def __init__(
        self,
        run: SubmittedRun,
        ledger: Ledger,
        states: dict[str, JobState],
        tick: Callable[[], None],
        own_job: str | None,
    ) -> None:
        self._run, self._ledger, self._states, self._tick, self._own_job = run, ledger, states, tick, own_job
        self._entries = ledger.entries
        self._plans = {PLANNING: run.submission.planning}
        self._with_results = run.result_files()

    def advance(self) -> None:
        self._look_at(self._run.submission.planning)
        if self._entries[PLANNING].state == "passed" and self._run.planned():
            self._plans |= self._run.job_plans
            for plan in self._run.job_plans.values():
                self._look_at(plan)
        limit = self._run.request.options.timeout
        is_late = limit and self._run.seconds_used > limit + _SECONDS_TO_REPORT_A_TIMEOUT
        if limit and is_late and self._ledger.is_open and not self._ledger.stopped_by:
            has_a_say = any(map(self._has_failed_or_runs, self._entries.values()))
            late = Trouble.of(TimedOut(limit)) if has_a_say else endings.never_left_the_queue(limit)
            self._ledger.stopped_by = late
        if self._ledger.stopped_by:
            self._stop()
        self._cancel()
        if not self._ledger.stopped_by:
            Submitter(self._run, self._ledger, self._plans, self._states, bool(self._own_job)).submit(
                self._tick
            )

    def _look_at(self, plan: JobPlan) -> None:
        entry = self._entries.setdefault(plan.name, LedgerEntry())
        state = self._states.get(entry.job or "")
        if state and state.has_ended and not entry.is_borrowed:
            entry.has_failed_its_dependants = state.name not in ("COMPLETED", queue.FORGOTTEN)
        if entry.state != "open":
            return
        has_result = self._run.result_path(plan.name).name in self._with_results
        result = self._run.result(plan.name) if has_result else None
        if result and result.passed:
            entry.state, entry.job = "passed", None if entry.is_borrowed else entry.job
        elif plan.name in self._ledger.outdated or any(
            self._entries[name].state in ("failed", "skipped") for name in plan.needs
        ):
            self._withdraw(entry)
            entry.state = "skipped"
        elif entry.job and entry.is_borrowed:
            self._look_at_borrowed(plan, entry, self._states[entry.job])
        elif entry.job:
            is_current = result and result.job == queue.number_of(entry.job)
            self._look_at_own(plan, entry, entry.job, result if is_current else None)

    def _look_at_borrowed(self, plan: JobPlan, entry: LedgerEntry, state: JobState) -> None:
        if self._run.cache.entry(str(plan.shared_key)).record:
            entry.state = "passed"
        elif state.has_ended or endings.would_wait_for_ever(state):
            self._withdraw(entry)

    def _look_at_own(self, plan: JobPlan, entry: LedgerEntry, job: str, result: JobResult | None) -> None:
        state = self._states[job]
        if result and result.wants_another_try:
            self._ledger.unlike_nodes = sorted({*self._ledger.unlike_nodes, *result.unlike_nodes})
            entry.job, entry.times_declined = None, entry.times_declined + 1
        elif endings.would_wait_for_ever(state) or (
            endings.may_wait_for_ever(state) and _has_lasted(entry, _SECONDS_FOR_AN_OUTAGE)
        ):
            self._withdraw(entry)
            entry.fail(endings.never_starts(job, plan, state.detail))
        elif endings.was_held_after_a_failure(state):
            self._withdraw(entry)
            self._try_again(plan, entry, job, "could not be launched on its node")
        elif state.name == "PENDING":
            if self._waits_in_vain(entry) or entry.avoids != len(self._ledger.avoided_by(plan)):
                self._withdraw(entry)
        elif state.has_ended:
            self._conclude(plan, entry, job, state, result)
        elif result and queue.number_of(job) == self._own_job:
            # After any other signal, Slurm may be about to requeue it.
            said = queue.last_words(self._run.output(plan.name))
            if said == endings.TIMEOUT or not result.was_interrupted:
                self._conclude(plan, entry, job, JobState(said or "FAILED"), result)

    def _conclude(
        self, plan: JobPlan, entry: LedgerEntry, job: str, state: JobState, result: JobResult | None
    ) -> None:
        has_started = self._run.output(plan.name).exists()
        limit = (
            endings.OUT_OF_MEMORY if endings.lacked_memory(result) and state.name != "TIMEOUT" else state.name
        )
        if self._ledger.stopped_by:
            entry.fail(result.trouble if result else None)
        elif limit in (endings.TIMEOUT, endings.OUT_OF_MEMORY):
            used = plan.generous if entry.is_generous else plan.first
            if endings.is_larger(plan.generous, used, limit):
                what = "time" if limit == endings.TIMEOUT else "memory"
                entry.losses.append(f"needed more {what} than ebrig had estimated")
                entry.job, entry.is_generous = None, True
            else:
                entry.fail(endings.at_a_limit(job, plan, used, limit))
        elif state.name == "CANCELLED" or (state.name == queue.FORGOTTEN and not has_started):
            if not has_started and self._waits_in_vain(entry):
                entry.job = None
            elif state.name == queue.FORGOTTEN and entry.after and not entry.losses:
                self._try_again(plan, entry, job, "never started")
            else:
                entry.fail(endings.cancelled(job, plan))
        elif result and not result.was_interrupted:
            entry.fail(result.trouble)
        elif result or state.name in endings.LOSSES:
            self._try_again(plan, entry, job, endings.LOSSES.get(state.name, "was stopped by a signal"))
        else:
            output = self._run.output(plan.name)
            if _has_lasted(entry, jobs.FILES_LAG_SECONDS) or not endings.result_may_still_show(output):
                entry.fail(endings.without_result(job, plan, state.name, output))

    def _has_failed_or_runs(self, entry: LedgerEntry) -> bool:
        state = self._states.get(entry.job or "") if entry.state == "open" else None
        return entry.state == "failed" or bool(state and state.name != "PENDING")

    def _waits_in_vain(self, entry: LedgerEntry) -> bool:
        alive = (each for each in self._entries.values() if each.state in ("open", "passed"))
        return not {each.job for each in alive if not each.has_failed_its_dependants}.issuperset(entry.after)

    def _cancel(self) -> None:
        """A job is not forgotten before scancel has worked."""
        known = {job: self._states[job] for job in self._ledger.to_cancel if job in self._states}
        self._ledger.to_cancel = [job for job, state in known.items() if not state.has_ended]
        if self._ledger.to_cancel and queue.cancel(self._ledger.to_cancel):
            self._states |= {job: JobState("CANCELLED") for job in known if known[job].name == "PENDING"}
            self._ledger.to_cancel = []

    def _try_again(self, plan: JobPlan, entry: LedgerEntry, job: str, what: str) -> None:
        if len(entry.losses) + 1 >= _MOST_TRIES:
            entry.fail(endings.lost(job, plan, what, len(entry.losses) + 1))
        else:
            entry.job, entry.losses = None, [*entry.losses, what]

    def _withdraw(self, entry: LedgerEntry) -> None:
        if entry.job and not entry.is_borrowed and not self._states[entry.job].has_ended:
            self._ledger.to_cancel.append(entry.job)
        entry.job, entry.is_borrowed = None, False

    def _stop(self) -> None:
        for entry in (entry for entry in self._entries.values() if entry.state == "open"):
            state = self._states[entry.job] if entry.job and not entry.is_borrowed else None
            if entry.job and state and state.name != "PENDING" and not state.has_ended:
                self._ledger.to_cancel.append(entry.job)  # it stays open until it has said how far it got
            else:
                self._withdraw(entry)
                entry.state = "skipped"


def _has_lasted(entry: LedgerEntry, seconds: float) -> bool:
    entry.doubtful_since = entry.doubtful_since or time.time()
    return time.time() - entry.doubtful_since > seconds
