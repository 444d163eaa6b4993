"""Slurm's commands, and what their answers mean."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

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
    r"\*\*\* JOB .* DUE TO TIME LIMIT": "TIMEOUT",
    r"\*\*\* JOB .* DUE TO NODE FAILURE": "NODE_FAIL",
    r"\*\*\* JOB .* DUE TO PREEMPTION": "PREEMPTED",
    r"\*\*\* JOB .* CANCELLED AT": "CANCELLED",
    r"Detected \d+ oom.kill event": "OUT_OF_MEMORY",
}
_PATIENCE_SECONDS = 3


@dataclass(frozen=True)
class JobState:
    name: str
    detail: str = ""  # its node, or why it waits

    @property
    def has_ended(self) -> bool:
        return self.name in _ENDED


def check_available() -> None:
    for program in ("sbatch", "squeue", "scancel"):
        if not shutil.which(program):
            remedy = "Run this on a login node, or leave out --executor slurm."
            raise HostError(f"Slurm's {program} is not on PATH.", remedy, kind="slurm")


def submit(script: str, options: Sequence[str], output: Path, environment: Mapping[str, str]) -> str:
    """Returns the job's id. It is not cut short, lest a job be left that nobody knows of."""
    # A job that ran again would find its run directory taken.
    own = ["--parsable", "--no-requeue", "--export=ALL", f"--output={str(output).replace('%', '%%')}"]
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", errors="surrogateescape") as file:
        file.write(script)
        file.flush()
        answer = capture(["sbatch", *options, *own, file.name], environment)
    if job := re.search(r"^(\d+)(;\S+)?$", answer.stdout, re.MULTILINE):
        return job[1]
    said = (answer.stderr or answer.stdout).splitlines()[-5:]
    reason = said[-1].rpartition(": ")[2] if said else "sbatch gave no reason"
    raise HostError(f"Slurm refused the job: {reason}.", "Check the settings under [slurm].", said, "slurm")


def states(logs: Mapping[str, Path], tick: Callable[[], None]) -> dict[str, JobState]:
    """Of these jobs, each with its output file, in one query."""
    # Asking by id fails once Slurm has forgotten a job, which it does some minutes after the end.
    query = ["squeue", "--noheader", "--all", "--states=all", f"--user={os.getuid()}", "--format=%i|%T|%R"]
    code, text = _ask(query, tick)
    if code:
        raise HostError("Slurm does not answer.", "", text.splitlines()[-3:], "slurm")
    found = _parse(text, logs)
    if (forgotten := logs.keys() - found.keys()) and shutil.which("sacct"):
        query = ["sacct", "--noheader", "--allocations", "--parsable2", "--format=JobID,State,NodeList"]
        accounted = _parse(_ask([*query, f"--jobs={','.join(forgotten)}"], tick)[1], forgotten)
        found |= {job: state for job, state in accounted.items() if state.has_ended}
    return {job: found.get(job) or _from_output(log) for job, log in logs.items()}


def cancel(jobs: Collection[str]) -> bool:
    try:
        return not capture(["scancel", *jobs], _without_filters(), _PATIENCE_SECONDS).returncode
    except subprocess.TimeoutExpired:
        return False


def _ask(command: Sequence[str], tick: Callable[[], None]) -> tuple[int, str]:
    output = bytearray()
    code = stream(command, Watch(output.extend, tick), env=_without_filters())
    return code, output.decode(errors="replace")


def _without_filters() -> dict[str, str]:
    """A user's SQUEUE_PARTITION would hide our jobs."""
    filters = ("SQUEUE_", "SACCT_", "SCANCEL_")
    return {name: value for name, value in os.environ.items() if not name.startswith(filters)}


def _parse(text: str, jobs: Collection[str]) -> dict[str, JobState]:
    rows = re.findall(r"^(\d+)\|([A-Z_]+)[^|\n]*\|\(?(.*?)\)?$", text, re.MULTILINE)
    return {job: JobState(state, "" if said == "None" else said) for job, state, said in rows if job in jobs}


def _from_output(log: Path) -> JobState:
    text = "\n".join(Log(log).tail(200))
    return JobState(next((state for sign, state in _LAST_WORDS.items() if re.search(sign, text)), FORGOTTEN))
