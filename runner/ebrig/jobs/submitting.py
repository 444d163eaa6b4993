"""Submitting the jobs that are still waiting, as far as the limits on queued jobs allow."""

from collections.abc import Callable

from ebrig.core.errors import HostError
from ebrig.core.files.hashing import short_digest
from ebrig.jobs.graph import JobGraph, Ledger, LedgerEntry
from ebrig.jobs.job import Job, Trouble
from ebrig.jobs.runner import JobState, Launch, QueueIsFull, Unreachable


class Submitter:
    def __init__(
        self, graph: JobGraph, ledger: Ledger, states: dict[str, JobState], is_in_a_job: bool
    ) -> None:
        """It adds the new jobs to `states`, where other graphs find them."""
        self._graph, self._ledger, self._entries = graph, ledger, ledger.entries
        self._states, self._is_in_a_job = states, is_in_a_job

    def submit(self, tick: Callable[[], None]) -> None:
        waiting, room = (
            [self._graph.job(name) for name in self._entries if self._is_waiting(name)],
            self._room(),
        )
        if room < len(waiting) or self._ledger.met_the_limit:
            # The few places go to the jobs that can start soonest.
            depths: dict[str, int] = {}
            for name in (name for name, entry in self._entries.items() if entry.state == "open"):
                needs = self._graph.job(name).needs
                depths[name] = max((depths[each] + 1 for each in needs if each in depths), default=0)
            waiting.sort(key=lambda job: depths[job.name])
        in_the_queue = {
            state.title: job_id
            for job_id, state in self._states.items()
            if not state.has_ended and state.can_start != "never"
        }
        for job in waiting:
            tick()
            entry = self._entries[job.name]
            if any(self._is_waiting(name) or self._entries[name].state == "failed" for name in job.needs):
                continue
            theirs = in_the_queue.get(_title(job)) if job.makes else None
            if theirs and not entry.times_declined and theirs not in self._ledger.to_cancel:
                self._graph.result_path(job.name).unlink(missing_ok=True)  # of an earlier try
                entry.job, entry.is_borrowed, entry.has_failed_its_dependants = theirs, True, False
            elif room > 0:
                if not self._submit(job, entry):
                    return
                room -= bool(entry.job)

    def _submit(self, job: Job, entry: LedgerEntry) -> bool:
        """Returns whether the runner may take more."""
        graph, ledger = self._graph, self._ledger
        launch = Launch(
            title=_title(job),
            words=["job", str(graph.folder), job.name],
            resources=job.generous if job.generous and entry.is_generous else job.resources,
            output=graph.output(job.name),
            folder=graph.record.folder,
            environment=graph.environment_of(job),
            variables=graph.record.variables,
            after=self._jobs_before(job),
            beside=ledger.planned_by,
            avoided_nodes=ledger.avoided_by(job),
            may_be_repeated=job.part != "whole",
        )
        launch.output.unlink(missing_ok=True)
        try:
            entry.job = entry.last_job = graph.runner.submit(launch)
        except QueueIsFull as error:
            ledger.met_the_limit = True
            if not self._is_in_a_job and not self._in_the_queue() and error.is_about_this_user:
                entry.fail(Trouble.of(error))  # no place would ever come free
            return False
        except Unreachable:
            raise
        except HostError as error:
            if self._is_in_a_job:  # some sites take no jobs from a compute node
                print(error)
            else:
                error.message = f"{job.name}: {error.message}"
                entry.fail(Trouble.of(error))
            return not self._is_in_a_job
        entry.after, entry.avoids = list(launch.after), len(launch.avoided_nodes)
        entry.doubtful_since, entry.has_failed_its_dependants = None, False
        is_queued = graph.runner.detaches
        self._states[entry.job] = JobState("pending" if is_queued else "running", title=launch.title)
        graph.save_ledger(ledger)
        return True

    def _jobs_before(self, job: Job) -> list[str]:
        """A job of this graph has waited for all below it, but the job of another may not have."""
        found, names = [], list(job.needs)
        for name in names:
            entry = self._entries[name]
            found += [entry.job] if entry.job and entry.state == "open" else []
            if entry.is_borrowed:
                names += [each for each in self._graph.job(name).needs if each not in names]
        return found

    def _is_waiting(self, name: str) -> bool:
        return self._entries[name].state == "open" and not self._entries[name].job

    def _in_the_queue(self) -> int:
        return sum(not state.has_ended for state in self._states.values())

    def _room(self) -> int:
        of_the_user, of_the_graph = self._graph.record.max_jobs, self._graph.record.jobs_at_once
        room = [len(self._entries), *([of_the_user - self._in_the_queue()] if of_the_user else [])]
        if of_the_graph:
            own = (each for each in self._entries.values() if each.job and not each.is_borrowed)
            room.append(of_the_graph - sum(each.state == "open" for each in own))
        return min(room)


def _title(job: Job) -> str:
    """By it, another graph knows the job that it need not submit."""
    return f"ebrig-{job.name}" + (f".{short_digest(str(job.makes))[:10]}" if job.makes else "")
