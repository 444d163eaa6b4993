"""What it means when the runner, and not ebrig, has ended a job."""

import json
import re
from dataclasses import dataclass

from ebrig.core.log import Log
from ebrig.core.report import Finding
from ebrig.core.text import duration
from ebrig.jobs.graph import JobGraph
from ebrig.jobs.job import ERROR, FAILED, INTERRUPTED, Job, Trouble
from ebrig.jobs.runner import JobState, number_of
from ebrig.jobs.settings import Resources

LAST_LINE = "The job has written its result."
NO_REPORT = "no-report"  # the kind of a finding
LOSSES = {
    "preempted": "was preempted by another job",
    "node-lost": "lost its node",
    "held": "could not be launched on its node",
    "forgotten": "ended without a result, in a way that is no longer known",
}


@dataclass(frozen=True)
class Endings:
    """Of one try at one job."""

    graph: JobGraph
    job: Job
    job_id: str

    def at_a_limit(self, used: Resources, limit: str) -> Trouble:
        software, executor = self.job.software, self.graph.record.executor
        name = software if re.fullmatch(r"[\w-]*", software, re.ASCII) else json.dumps(software)
        table = f"[{executor}.software.{name}]" if name else f"[{executor}]"
        if limit == "timeout":
            what = "reached its time limit" + (f" of {duration(used.time * 60)}" if used.time else "")
            advice = f"Raise time under {table} in ebrig.toml."
            if used.has_most_time:
                advice = (
                    f"Its partition allows no more. Under {table}, choose another partition, or raise cores."
                )
        else:
            what = "ran out of memory" + f" at {used.memory_mib} MiB" * bool(used.memory_mib)
            advice = f"Raise memory, or lower cores, under {table} in ebrig.toml."
        codes = {"build": FAILED, "plan": ERROR, "whole": INTERRUPTED if limit == "timeout" else FAILED}
        return self._trouble(codes[self.job.part], limit, what, f"{advice} {self._again}")

    def never_starts(self, reason: str) -> Trouble:
        executor = self.graph.record.executor
        advice = f"Check the settings under [{executor}] in ebrig.toml."
        return self._trouble(ERROR, executor, f"could never start ({reason})", advice)

    def cancelled(self, what: str = "was cancelled") -> Trouble:
        return self._trouble(INTERRUPTED, "cancelled", what, self._again)

    def lost(self, what: str, times: int) -> Trouble:
        return self._trouble(
            ERROR, "node-failure", what + f", and it was try number {times}" * (times > 1), self._again
        )

    def without_result(self, state: JobState) -> Trouble:
        output, kind = self.graph.output(self.job.name), self.graph.record.executor
        advice = "The nodes must see ebrig, the run directory and the cache. " * self.graph.runner.detaches
        return self._trouble(
            ERROR,
            NO_REPORT if self.job.part == "whole" else kind,
            f"ended as {state}, and left no result",
            f"{advice}The job's output is in {output}.",
            Log(output).tail(12),
        )

    def result_may_still_show(self) -> bool:
        lines = Log(self.graph.output(self.job.name)).tail(20)
        return not lines or LAST_LINE in lines

    @property
    def _again(self) -> str:
        if self.job.part == "whole":
            return self.graph.record.how_to_repeat or "Run it again with --resume."
        return "Run the same command again. It submits only what is missing."

    def _trouble(
        self, code: int, kind: str, what: str, advice: str, evidence: list[str] | None = None
    ) -> Trouble:
        subject = "the planning" if self.job.part == "plan" else self.job.name
        message = f"{self.graph.runner.job_noun} {number_of(self.job_id)} for {subject} {what}."
        cause = Finding(kind=kind, message=message, advice=advice, evidence=evidence or [])
        return Trouble(exit_code=code, cause=cause)


def never_left_the_queue(graph: JobGraph) -> Trouble:
    limit = graph.record.timeout
    message = f"The run reached its time limit of {limit:g} s while its jobs were waiting in the queue."
    advice = "Give a longer --timeout, which counts from the submission. No easyconfig is at fault."
    return Trouble(exit_code=ERROR, cause=Finding(kind=graph.record.executor, message=message, advice=advice))
