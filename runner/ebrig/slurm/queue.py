"""Slurm's commands, and what their answers mean."""

import os
import re
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ebrig.core.errors import HostError
from ebrig.core.log import Log
from ebrig.core.process import Watch, capture, stream

FORGOTTEN = "FORGOTTEN"
_ENDED = (
    *("COMPLETED", "FAILED", "CANCELLED", "TIMEOUT", "DEADLINE", "PREEMPTED"),
    *("NODE_FAIL", "BOOT_FAIL", "OUT_OF_MEMORY", "REVOKED", FORGOTTEN),
)
# What slurmstepd adds to the output of a job that it stops.
_LAST_WORDS = {
    r"[Ee]xceeded (job )?memory limit": "OUT_OF_MEMORY",  # where Slurm polls for that, and has no cgroups
    r"\*\*\* JOB .* DUE TO TIME LIMIT": "TIMEOUT",
    r"\*\*\* JOB .* DUE TO NODE FAILURE": "NODE_FAIL",
    r"\*\*\* JOB .* DUE TO PREEMPTION": "PREEMPTED",
    r"\*\*\* JOB .* CANCELLED AT": "CANCELLED",
    r"Detected \d+ oom.kill event": "OUT_OF_MEMORY",
}
_QUEUE_IS_FULL = re.compile(r"MaxSubmit|SubmitJob|temporarily (unable|unavailable)|job queue full")
_PATIENCE_SECONDS = 5


@dataclass(frozen=True)
class JobState:
    name: str
    detail: str = ""  # its node, or why it waits
    job_name: str = ""
    has_several_partitions: bool = False

    @property
    def has_ended(self) -> bool:
        return self.name in _ENDED


class QueueIsFull(HostError):
    """The site allows no more jobs for now."""

    @property
    def is_about_this_user(self) -> bool:
        return any("Submit" in line for line in self.evidence)


class Unreachable(HostError):
    """It may well answer the next time."""

    @classmethod
    def after(cls, said: Sequence[str]) -> Self:
        return cls(
            "Slurm does not answer.", "Check that squeue works on this host.", list(said[-3:]), "slurm"
        )


def check_available() -> None:
    for program in ("sbatch", "squeue", "scancel"):
        if not shutil.which(program):
            remedy = "Run this on a login node, or leave out --executor slurm."
            raise HostError(f"Slurm's {program} is not on PATH.", remedy, kind="slurm")


def submit(
    script: str,
    options: Sequence[str],
    output: Path,
    environment: Mapping[str, str],
    folder: Path | None = None,
) -> str:
    """Returns the job's id, as ID;CLUSTER if the options name a cluster.

    It is not cut short, lest a job be left that nobody knows of.
    """
    own = ["--parsable", "--export=ALL", f"--output={str(output).replace('%', '%%')}"]
    own += [f"--chdir={folder}"] if folder else []
    said: list[str] = []
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", errors="surrogateescape") as file:
        file.write(script)
        file.flush()
        with subprocess.Popen(
            ["sbatch", *options, *own, file.name],
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            errors="replace",
            start_new_session=True,
        ) as sbatch:
            for line in sbatch.stdout or ():
                said.append(line.rstrip())
                if "sleeping and retrying" in line:  # it would do so for two minutes
                    os.killpg(sbatch.pid, signal.SIGKILL)
    if job := next((line for line in said if re.fullmatch(r"\d+(;[\w.-]+)?", line)), None):
        return job
    reason = said[-1].rpartition(": ")[2].rstrip(".") if said else "sbatch gave no reason"
    if re.search(r"timed out|Unable to contact", " ".join(said)):
        raise Unreachable.after(said)
    kind = QueueIsFull if any(map(_QUEUE_IS_FULL.search, said)) else HostError
    raise kind(f"Slurm refused the job: {reason}.", "Check the settings under [slurm].", said[-5:], "slurm")


def states(
    logs: Mapping[str, Path], tick: Callable[[], None], clusters: Collection[str] = ()
) -> dict[str, JobState]:
    """Of these jobs, each with its output file, and of this user's other jobs. One query serves a cluster."""
    found: dict[str, JobState] = {}
    for cluster, jobs in ({each: list[str]() for each in clusters} | _by_cluster(logs)).items():
        # Asking by id fails once Slurm has forgotten a job, which it does some minutes after the end.
        query = ["squeue", "--noheader", "--all", "--array", "--states=all", f"--user={os.getuid()}"]
        code, text = _ask([*query, "--format=%i|%T %P|%R|%j", *cluster_option(cluster)], tick)
        if code:
            raise Unreachable.after(text.splitlines())
        found |= _parse(text, cluster)
        if forgotten := [job for job in jobs if _whole(job, cluster) not in found]:
            query = ["sacct", "--noheader", "--allocations", "--parsable2", "--format=JobID,State,NodeList"]
            text = answer_to([*query, f"--jobs={','.join(forgotten)}", *cluster_option(cluster)], tick)
            found |= {job: state for job, state in _parse(text, cluster).items() if state.has_ended}
    return found | {job: _with_last_words(found.get(job), log) for job, log in logs.items()}


def cancel(jobs: Collection[str]) -> bool:
    commands = [["scancel", *cluster_option(cluster), *ids] for cluster, ids in _by_cluster(jobs).items()]
    try:
        return not sum(capture(each, _without_filters(), _PATIENCE_SECONDS).returncode for each in commands)
    except subprocess.TimeoutExpired:
        return False


def number_of(job: str) -> str:
    return job.partition(";")[0]


def cluster_of(job: str) -> str:
    return job.partition(";")[2]


def cluster_option(cluster: str) -> list[str]:
    return [f"--clusters={cluster}"] if cluster else []


def answer_to(command: Sequence[str], tick: Callable[[], None]) -> str:
    """For a program that a cluster may lack."""
    return _ask(command, tick)[1] if shutil.which(command[0]) else ""


def _by_cluster(jobs: Collection[str]) -> dict[str, list[str]]:
    clusters = dict.fromkeys(map(cluster_of, jobs))
    return {each: [number_of(job) for job in jobs if cluster_of(job) == each] for each in clusters}


def _whole(number: str, cluster: str) -> str:
    return f"{number};{cluster}" if cluster else number


def _ask(command: Sequence[str], tick: Callable[[], None]) -> tuple[int, str]:
    output = bytearray()
    code = stream(command, Watch(output.extend, tick), env=_without_filters())
    return code, output.decode(errors="replace")


def _without_filters() -> dict[str, str]:
    """A user's SQUEUE_PARTITION would hide our jobs."""
    filters = ("SQUEUE_", "SACCT_", "SCANCEL_", "SINFO_")
    return {name: value for name, value in os.environ.items() if not name.startswith(filters)}


def _parse(text: str, cluster: str) -> dict[str, JobState]:
    rows = re.findall(r"^([\d_+]+)\|([A-Z_]+)([^|\n]*)\|\(?([^|\n]*?)\)?(?:\|(.*))?$", text, re.MULTILINE)
    return {
        _whole(job, cluster): JobState(state, "" if said == "None" else said, name, "," in partitions)
        for job, state, partitions, said, name in rows
    }


def _with_last_words(state: JobState | None, log: Path) -> JobState:
    if state and state.name not in ("FAILED", "CANCELLED"):
        return state
    said = last_words(log)
    return state if state and said != "OUT_OF_MEMORY" else JobState(said or FORGOTTEN)


def last_words(log: Path) -> str | None:
    """The state that slurmstepd's own lines in a job's output stand for."""
    text = "\n".join(line for line in Log(log).tail(200) if line.startswith(("slurmstepd", "[20")))
    return next((state for sign, state in _LAST_WORDS.items() if re.search(sign, text)), None)
