"""What it means when Slurm, and not ebrig, has ended a job."""

import json
import re
from pathlib import Path

from ebrig.builds.cluster.records import Allocation, JobPlan, JobResult, Trouble
from ebrig.core.log import Log
from ebrig.core.report import Finding
from ebrig.core.text import duration
from ebrig.slurm import queue

LAST_LINE = "The job has written its result."
TIMEOUT, OUT_OF_MEMORY = "TIMEOUT", "OUT_OF_MEMORY"
# A job that ends in one of these ways is submitted again.
LOSSES = {
    "PREEMPTED": "was preempted by another job",
    "NODE_FAIL": "lost its node",
    "BOOT_FAIL": "got a node that did not boot",
    queue.FORGOTTEN: "ended without a result, in a way that Slurm no longer remembers",
}
# Reasons for waiting that only an administrator could end.
_WAITS_FOR_EVER = re.compile(
    r"PartitionTimeLimit|PartitionConfig|BadConstraints|Max\w+Per(Job|Node)|MaxMemPerLimit|NotAllowed|QOSMin"
)
_AGAIN = "Run the same command again. It submits only what is missing."


def would_wait_for_ever(state: queue.JobState) -> bool:
    """Of several partitions, Slurm shows only why the last one that it tried would not do."""
    is_certain = state.name == "PENDING" and not state.has_several_partitions
    return is_certain and bool(_WAITS_FOR_EVER.search(state.detail))


def may_wait_for_ever(state: queue.JobState) -> bool:
    """Slurm also says that an account is invalid while its database is down."""
    return state.name == "PENDING" and state.detail.startswith("Invalid")


def was_held_after_a_failure(state: queue.JobState) -> bool:
    is_held = state.name == "PENDING" and re.search(r"launch.failed|JobHoldMaxRequeue", state.detail)
    return bool(is_held) or state.name in ("REQUEUE_HOLD", "SPECIAL_EXIT")


def lacked_memory(result: JobResult | None) -> bool:
    return any(finding.kind in ("out-of-memory", "killed") for finding in (result.findings if result else []))


def is_larger(generous: Allocation, used: Allocation, limit: str) -> bool:
    if limit == TIMEOUT:
        return generous.minutes > used.minutes
    return (generous.memory_mib or 0) > (used.memory_mib or 0)


def at_a_limit(job: str, plan: JobPlan, used: Allocation, limit: str) -> Trouble:
    name = plan.software if re.fullmatch(r"[\w-]*", plan.software, re.ASCII) else json.dumps(plan.software)
    table = f"[slurm.software.{name}]" if name else "[slurm]"
    if limit == TIMEOUT:
        kind, what = "timeout", f"reached its time limit of {duration(used.minutes * 60)}"
        advice = f"Raise time under {table} in ebrig.toml."
        if used.minutes == plan.partition_minutes:
            advice = f"Its partition allows no more. Under {table}, choose another partition, or raise cores."
    else:
        kind, what = (
            "out-of-memory",
            "ran out of memory" + f" at {used.memory_mib} MiB" * bool(used.memory_mib),
        )
        advice = f"Raise memory, or lower cores, under {table} in ebrig.toml."
    return _trouble("failed" if plan.software else "error", kind, job, plan, what, f"{advice} {_AGAIN}")


def never_starts(job: str, plan: JobPlan, reason: str) -> Trouble:
    what = f"could never start ({reason})"
    return _trouble("error", "slurm", job, plan, what, "Check the settings under [slurm] in ebrig.toml.")


def never_left_the_queue(limit: float) -> Trouble:
    message = f"The run reached its time limit of {limit:g} s while its jobs were waiting in the queue."
    advice = "Give a longer --timeout, which counts from the submission. No easyconfig is at fault."
    return Trouble(status="error", cause=Finding(kind="slurm", message=message, advice=advice))


def cancelled(job: str, plan: JobPlan) -> Trouble:
    return _trouble("interrupted", "cancelled", job, plan, "was cancelled", _AGAIN)


def lost(job: str, plan: JobPlan, what: str, times: int) -> Trouble:
    return _trouble("error", "node-failure", job, plan, f"{what}, and it was try number {times}", _AGAIN)


def without_result(job: str, plan: JobPlan, state: str, output: Path) -> Trouble:
    advice = f"The nodes must see ebrig, the run directory and the cache. The job's output is in {output}."
    trouble = _trouble("error", "slurm", job, plan, f"ended as {state}, and left no result", advice)
    return trouble.replace(cause=trouble.cause.replace(evidence=Log(output).tail(12)))


def result_may_still_show(output: Path) -> bool:
    """A shared filesystem may show a node's files late."""
    lines = Log(output).tail(20)
    return not lines or LAST_LINE in lines


def _trouble(status: str, kind: str, job: str, plan: JobPlan, what: str, advice: str) -> Trouble:
    subject = plan.name if plan.software else "the planning"
    message = f"Slurm job {queue.number_of(job)} for {subject} {what}."
    return Trouble.model_validate(
        {"status": status, "cause": Finding(kind=kind, message=message, advice=advice)}
    )
