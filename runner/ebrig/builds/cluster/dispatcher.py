"""Making Slurm's queue match what is left of a run. Any job or watcher of the run may do it."""

import os
import time
from collections.abc import Callable, Sequence
from contextlib import ExitStack

from ebrig.builds.cluster import endings
from ebrig.builds.cluster.records import PLANNING, JobPlan, JobResult, Ledger, LedgerEntry, Trouble
from ebrig.builds.cluster.submitted_run import SubmittedRun
from ebrig.core.errors import HostError, TimedOut
from ebrig.core.files.hashing import short_digest
from ebrig.core.files.publishing import locked, sharing
from ebrig.core.report import Finding
from ebrig.slurm import environment, jobs, queue
from ebrig.slurm.queue import JobState

_MOST_TRIES = 5
_SECONDS_FOR_AN_OUTAGE = 1800
_SECONDS_TO_REPORT_A_TIMEOUT = 5  # the jobs notice it themselves


def advance(
    runs: Sequence[SubmittedRun],
    tick: Callable[[], None],
    stop: Trouble | None = None,
    own_job: str | None = None,
) -> tuple[list[Ledger], dict[str, JobState]]:
    """Asks Slurm once. With `stop`, it cancels the jobs. `own_job` is the caller, which is about to end."""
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
            ledger.stopped_by = ledger.stopped_by or stop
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
        if limit and is_late and self._ledger.is_open:
            self._ledger.stopped_by = self._ledger.stopped_by or Trouble.of(TimedOut(limit))
        if self._ledger.stopped_by:
            self._stop()
        self._cancel()
        if not self._ledger.stopped_by:
            self._submit_what_fits()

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
        elif any(self._entries[name].state in ("failed", "skipped") for name in plan.needs):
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
            self._fail(entry, endings.never_starts(job, plan, state.detail))
        elif endings.was_held_after_a_failure(state):
            self._withdraw(entry)
            self._try_again(plan, entry, job, "could not be launched on its node")
        elif state.name == "PENDING":
            if self._waits_in_vain(entry) or entry.avoids != len(self._avoided(plan)):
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
            self._fail(entry, result.trouble if result else None)
        elif limit in (endings.TIMEOUT, endings.OUT_OF_MEMORY):
            used = plan.generous if entry.is_generous else plan.first
            if endings.is_larger(plan.generous, used, limit):
                what = "time" if limit == endings.TIMEOUT else "memory"
                entry.losses.append(f"needed more {what} than ebrig had estimated")
                entry.job, entry.is_generous = None, True
            else:
                self._fail(entry, endings.at_a_limit(job, plan, used, limit))
        elif state.name == "CANCELLED" or (state.name == queue.FORGOTTEN and not has_started):
            if not has_started and self._waits_in_vain(entry):
                entry.job = None
            elif state.name == queue.FORGOTTEN and entry.after and not entry.losses:
                self._try_again(plan, entry, job, "never started")
            else:
                self._fail(entry, endings.cancelled(job, plan))
        elif result and not result.was_interrupted:
            self._fail(entry, result.trouble)
        elif result or state.name in endings.LOSSES:
            self._try_again(plan, entry, job, endings.LOSSES.get(state.name, "was stopped by a signal"))
        else:
            output = self._run.output(plan.name)
            if _has_lasted(entry, jobs.FILES_LAG_SECONDS) or not endings.result_may_still_show(output):
                self._fail(entry, endings.without_result(job, plan, state.name, output))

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
            self._fail(entry, endings.lost(job, plan, what, len(entry.losses) + 1))
        else:
            entry.job, entry.losses = None, [*entry.losses, what]

    @staticmethod
    def _fail(entry: LedgerEntry, trouble: Trouble | None) -> None:
        entry.state, entry.trouble = "failed", trouble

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

    def _submit_what_fits(self) -> None:
        waiting = [plan for plan in self._plans.values() if self._is_waiting(plan.name)]
        if self._room() < len(waiting) or self._ledger.met_the_limit:
            # The few places go to the builds that can start soonest.
            depths: dict[str, int] = {}
            for name, plan in self._plans.items():
                depths[name] = max((depths[each] + 1 for each in self._open(plan.needs)), default=0)
            waiting.sort(key=lambda plan: depths[plan.name])
        in_the_queue = {
            state.job_name: job
            for job, state in self._states.items()
            if not state.has_ended and not endings.would_wait_for_ever(state)
        }
        for plan in waiting:
            self._tick()
            entry = self._entries[plan.name]
            if any(self._is_waiting(name) or self._entries[name].state == "failed" for name in plan.needs):
                continue
            theirs = in_the_queue.get(self._job_name(plan)) if plan.shared_key else None
            if theirs and not entry.times_declined and theirs not in self._ledger.to_cancel:
                self._run.result_path(plan.name).unlink(missing_ok=True)  # of an earlier try
                entry.job, entry.is_borrowed, entry.has_failed_its_dependants = theirs, True, False
            elif self._room() > 0 and not self._submit(plan, entry):
                return

    def _submit(self, plan: JobPlan, entry: LedgerEntry) -> bool:
        """Returns whether Slurm may take more."""
        after, avoided = self._jobs_before(plan), self._avoided(plan)
        allocation = plan.generous if entry.is_generous else plan.first
        excluded = [each.partition("=")[2] for each in allocation.options if each.startswith("--exclude=")]
        options = [
            *allocation.options,
            f"--job-name={self._job_name(plan)}",
            "--requeue",
            "--open-mode=truncate",
        ]
        options += [f"--exclude={','.join([*excluded, *avoided])}"] * bool(avoided)
        options += queue.cluster_option(self._ledger.cluster)
        if after:
            numbers = ":".join(map(queue.number_of, after))
            options += [f"--dependency=afterok:{numbers}", "--kill-on-invalid-dep=yes"]
        submission, output = self._run.submission, self._run.output(plan.name)
        words = [*plan.command, "job", str(self._run.directory.path), plan.name, str(allocation.parallel)]
        script = jobs.script(words, allocation.options, plan.before_script, {})
        variables = environment.for_another_job(self._run.environment) | submission.variables
        self._run.check_variables()
        output.unlink(missing_ok=True)
        try:
            entry.job = queue.submit(script, options, output, variables, submission.folder)
        except queue.QueueIsFull as error:
            self._ledger.met_the_limit = True
            if not self._own_job and not self._in_the_queue() and error.is_about_this_user:
                self._fail(entry, Trouble.of(error))  # no place would ever come free
            return False
        except queue.Unreachable:
            raise
        except HostError as error:
            if self._own_job:  # some sites take no jobs from a compute node
                print(error)
            else:
                cause = Finding.of(error)
                self._fail(
                    entry,
                    Trouble(status="error", cause=cause.replace(message=f"{plan.name}: {error.message}")),
                )
            return not self._own_job
        entry.after, entry.avoids = after, len(avoided)
        entry.doubtful_since, entry.has_failed_its_dependants = None, False
        self._ledger.cluster = queue.cluster_of(entry.job)
        self._states[entry.job] = JobState("PENDING", "Dependency" if after else "", self._job_name(plan))
        self._run.save_ledger(self._ledger)
        return True

    def _jobs_before(self, plan: JobPlan) -> list[str]:
        """A job of this run has waited for all below it, but the job of another run may not have."""
        found, seen, names = [], set(plan.needs), list(plan.needs)
        for name in names:
            entry = self._entries[name]
            found += [entry.job] if entry.job and entry.state == "open" else []
            if entry.is_borrowed:
                names += [each for each in self._plans[name].needs if each not in seen]
                seen.update(self._plans[name].needs)
        return found

    def _job_name(self, plan: JobPlan) -> str:
        """By its name, another run on this cache knows the job that it need not submit."""
        mark = short_digest(str(self._run.cache.directory), plan.shared_key)[:10] if plan.shared_key else None
        return f"ebrig-{plan.name}" + (f".{mark}" if mark else "")

    def _avoided(self, plan: JobPlan) -> list[str]:
        return self._ledger.unlike_nodes if plan.is_placed_like_planning else []

    def _is_waiting(self, name: str) -> bool:
        return self._entries[name].state == "open" and not self._entries[name].job

    def _open(self, names: Sequence[str]) -> list[str]:
        return [name for name in names if self._entries[name].state == "open"]

    def _in_the_queue(self) -> int:
        return sum(not state.has_ended for state in self._states.values())

    def _room(self) -> int:
        of_the_user, of_the_run = self._run.submission.max_jobs, self._run.request.options.jobs
        room = [len(self._plans), *([of_the_user - self._in_the_queue()] if of_the_user else [])]
        if of_the_run:
            own = (each for each in self._entries.values() if each.job and not each.is_borrowed)
            room.append(of_the_run - sum(each.state == "open" for each in own))
        return min(room)


def _has_lasted(entry: LedgerEntry, seconds: float) -> bool:
    entry.doubtful_since = entry.doubtful_since or time.time()
    return time.time() - entry.doubtful_since > seconds
