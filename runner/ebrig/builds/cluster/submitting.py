"""Giving each build that has no job one, as far as the limits on queued jobs allow."""

from collections.abc import Callable, Mapping, Sequence

from ebrig.builds.cluster import endings
from ebrig.builds.cluster.records import JobPlan, Ledger, LedgerEntry, Trouble
from ebrig.builds.cluster.submitted_run import SubmittedRun
from ebrig.core.errors import HostError
from ebrig.core.files.hashing import short_digest
from ebrig.core.report import Finding
from ebrig.slurm import environment, jobs, queue
from ebrig.slurm.queue import JobState


class Submitter:
    def __init__(
        self,
        run: SubmittedRun,
        ledger: Ledger,
        plans: Mapping[str, JobPlan],
        states: dict[str, JobState],
        is_in_a_job: bool,
    ) -> None:
        """It adds the new jobs to `states`, where other runs find them."""
        self._run, self._ledger, self._entries = run, ledger, ledger.entries
        self._plans, self._states, self._is_in_a_job = plans, states, is_in_a_job

    def submit(self, tick: Callable[[], None]) -> None:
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
            tick()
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
        after, avoided = self._jobs_before(plan), self._ledger.avoided_by(plan)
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
            if not self._is_in_a_job and not self._in_the_queue() and error.is_about_this_user:
                entry.fail(Trouble.of(error))  # no place would ever come free
            return False
        except queue.Unreachable:
            raise
        except HostError as error:
            if self._is_in_a_job:  # some sites take no jobs from a compute node
                print(error)
            else:
                cause = Finding.of(error)
                entry.fail(
                    Trouble(status="error", cause=cause.replace(message=f"{plan.name}: {error.message}")),
                )
            return not self._is_in_a_job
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
