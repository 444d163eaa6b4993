"""Slurm's commands and variables, and what its answers mean."""

import os
import re
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

from ebrig.core import templating
from ebrig.core.errors import HostError
from ebrig.core.log import Log
from ebrig.core.process import Watch, capture, stream
from ebrig.jobs.runner import (
    Ending,
    JobState,
    Launch,
    Node,
    QueueIsFull,
    Runner,
    StateName,
    Unreachable,
    number_of,
)
from ebrig.jobs.settings import JobTable

# Any other counts as running.
_STATES: dict[str, StateName] = {
    "PENDING": "pending",
    "REQUEUE_HOLD": "held",
    "SPECIAL_EXIT": "held",
    "COMPLETING": "completing",
    "COMPLETED": "completed",
    "FAILED": "failed",
    "REVOKED": "failed",
    "CANCELLED": "cancelled",
    "DEADLINE": "cancelled",
    "TIMEOUT": "timeout",
    "OUT_OF_MEMORY": "out-of-memory",
    "PREEMPTED": "preempted",
    "NODE_FAIL": "node-lost",
    "BOOT_FAIL": "node-lost",
}
# What slurmstepd adds to the output of a job that it stops.
_LAST_WORDS: dict[str, Ending] = {
    r"[Ee]xceeded (job )?memory limit": "out-of-memory",  # where Slurm polls for that, and has no cgroups
    r"\*\*\* JOB .* DUE TO TIME LIMIT": "timeout",
    r"\*\*\* JOB .* DUE TO NODE FAILURE": "node-lost",
    r"\*\*\* JOB .* DUE TO PREEMPTION": "preempted",
    r"\*\*\* JOB .* CANCELLED AT": "cancelled",
    r"Detected \d+ oom.kill event": "out-of-memory",
}
_WAITS_FOR_EVER = re.compile(
    r"PartitionTimeLimit|PartitionConfig|BadConstraints|Max\w+Per(Job|Node)|MaxMemPerLimit|NotAllowed|QOSMin"
)
_QUEUE_IS_FULL = re.compile(r"MaxSubmit|SubmitJob|temporarily (unable|unavailable)|job queue full")
_JOB_ROW = re.compile(r"^([\d_+]+)\|([A-Z_]+)([^|\n]*)\|\(?([^|\n]*?)\)?(?:\|(.*))?$", re.MULTILINE)
_NODE_ROW = re.compile(r"^([^|\s]+)\|([^|]+?)(\*?)\|(\d+)\|(\d+)\|([^|]*)\|(.*)$", re.MULTILINE)
_OF_THE_USER = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT")
_OF_THE_NODE = ("CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL", "TMPDIR")
_PATIENCE_SECONDS = 5


class SlurmRunner(Runner):
    job_noun = "Slurm job"

    def __init__(self) -> None:
        self._sinfo: str | None = None

    def check_available(self) -> None:
        for program in ("sbatch", "squeue", "scancel"):
            if not shutil.which(program):
                remedy = "Run this on a login node, or leave out --executor slurm."
                raise HostError(f"Slurm's {program} is not on PATH.", remedy, kind="slurm")

    def submit(self, launch: Launch) -> str:
        """The id is NUMBER;CLUSTER if the options name a cluster."""
        table, options = launch.resources, sbatch_options(launch.resources)
        words = [*table.command, *launch.words]
        script = templating.render("slurm/job.sh.j2", before_script=table.before_script, words=words)
        if launch.avoided_nodes:
            excluded = [each.partition("=")[2] for each in options if each.startswith("--exclude=")]
            options.append(f"--exclude={','.join([*excluded, *launch.avoided_nodes])}")
        if launch.after:
            numbers = ":".join(map(number_of, launch.after))
            options += [f"--dependency=afterok:{numbers}", "--kill-on-invalid-dep=yes"]
        options += _cluster_option(_cluster_of(launch.beside or ""))
        options += [f"--job-name={launch.title}", "--requeue" if launch.may_be_repeated else "--no-requeue"]
        options += [f"--output={str(launch.output).replace('%', '%%')}", "--open-mode=truncate"]
        options += ["--parsable", "--export=ALL", f"--chdir={launch.folder}"]
        # sbatch would pass on what describes this job, and the next would take it for its own.
        dropped = [*variables_of_this_job(), *_OF_THE_NODE]
        kept = {name: value for name, value in launch.environment.items() if name not in dropped}
        return _id_in(_sbatch(script, options, {**kept, **launch.variables}))

    def poll(
        self, outputs: Mapping[str, Path], tick: Callable[[], None], beside: Collection[str] = ()
    ) -> dict[str, JobState]:
        """One query serves a cluster."""
        found: dict[str, JobState] = {}
        for cluster in dict.fromkeys(map(_cluster_of, [*outputs, *beside] or [""])):
            # Asking by id fails once Slurm has forgotten a job, which it does some minutes after the end.
            query = ["squeue", "--noheader", "--all", "--array", "--states=all", f"--user={os.getuid()}"]
            code, text = _ask([*query, "--format=%i|%T %P|%R|%j", *_cluster_option(cluster)], tick)
            if code:
                raise _unreachable(text.splitlines())
            found |= _states_in(text, cluster)
            if lost := [
                number_of(job) for job in outputs if _cluster_of(job) == cluster and job not in found
            ]:
                query = [
                    "sacct",
                    "--noheader",
                    "--allocations",
                    "--parsable2",
                    "--format=JobID,State,NodeList",
                ]
                text = _answer_to([*query, f"--jobs={','.join(lost)}", *_cluster_option(cluster)], tick)
                found |= {job: state for job, state in _states_in(text, cluster).items() if state.has_ended}
        return found | {job: self._with_last_words(found.get(job), output) for job, output in outputs.items()}

    def cancel(self, jobs: Collection[str], signal_number: int) -> bool:
        commands = [
            ["scancel", *_cluster_option(cluster), *(number_of(j) for j in jobs if _cluster_of(j) == cluster)]
            for cluster in dict.fromkeys(map(_cluster_of, jobs))
        ]
        try:
            return not sum(
                capture(each, _without_filters(), _PATIENCE_SECONDS).returncode for each in commands
            )
        except subprocess.TimeoutExpired:
            return False

    def own_job(self) -> tuple[str, int]:
        return os.environ.get("SLURM_JOB_ID", ""), int(os.environ.get("SLURM_RESTART_COUNT", "0"))

    def last_words(self, output: Path) -> Ending | None:
        text = "\n".join(line for line in Log(output).tail(200) if line.startswith(("slurmstepd", "[20")))
        return next((state for sign, state in _LAST_WORDS.items() if re.search(sign, text)), None)

    def nodes(self, tick: Callable[[], None], table: JobTable | None = None) -> list[Node]:
        if self._sinfo is None:
            query = ["sinfo", "--noheader", "--all", "--Node", "--format=%N|%P|%c|%m|%l|%f"]
            self._sinfo = _answer_to(query, tick)
        named = re.findall(r"(?:^| )(?:--partition[= ]|-p ?)(\S+)", " ".join(table.options if table else ()))
        chosen = named[-1] if named else table and table.partition
        return [
            Node(name, int(cores), int(memory), _minutes(limit), features)
            for name, partition, is_default, cores, memory, limit, features in _NODE_ROW.findall(self._sinfo)
            if not table or (partition in str(chosen).split(",") if chosen else is_default)
        ]

    def own_node(self) -> str:
        return os.environ.get("SLURMD_NODENAME", "")

    def sets_memory(self, options: Sequence[str]) -> bool:
        return any("--mem" in each for each in options)

    def _with_last_words(self, state: JobState | None, output: Path) -> JobState:
        if state and state.name not in ("failed", "cancelled"):
            return state
        said = self.last_words(output)
        return state if state and said != "out-of-memory" else JobState(said or "forgotten")


def sbatch_options(table: JobTable) -> list[str]:
    values = {
        "partition": table.partition,
        "account": table.account,
        "time": table.time,
        "cpus-per-task": table.cores,
        "mem": table.memory,
        "gres": table.gpus and f"gpu:{table.gpus}",
    }
    own = [f"--{name}={value}" for name, value in values.items() if value]
    return ["--nodes=1", "--ntasks=1", *own, *table.options]


def variables_of_this_job() -> dict[str, str]:
    """Empty outside a job."""
    names = [
        name for name in os.environ if name.startswith(("SLURM_", "SLURMD_")) and name not in _OF_THE_USER
    ]
    return {name: os.environ[name] for name in names if "SLURM_JOB_ID" in os.environ}


def _sbatch(script: str, options: Sequence[str], environment: Mapping[str, str]) -> list[str]:
    """Returns its output. It is not cut short, lest a job be left that nobody knows of."""
    said: list[str] = []
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", errors="surrogateescape") as file:
        file.write(script)
        file.flush()
        with subprocess.Popen(
            ["sbatch", *options, file.name],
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
    return said


def _id_in(said: Sequence[str]) -> str:
    if job := next((line for line in said if re.fullmatch(r"\d+(;[\w.-]+)?", line)), None):
        return job
    if re.search(r"timed out|Unable to contact", " ".join(said)):
        raise _unreachable(said)
    reason = said[-1].rpartition(": ")[2].rstrip(".") if said else "sbatch gave no reason"
    refusal = f"Slurm refused the job: {reason}.", "Check the settings under [slurm].", said[-5:], "slurm"
    if not any(map(_QUEUE_IS_FULL.search, said)):
        raise HostError(*refusal)
    full = QueueIsFull(*refusal)
    full.is_about_this_user = any("Submit" in line for line in said)
    raise full


def _states_in(text: str, cluster: str) -> dict[str, JobState]:
    states = {}
    for number, word, partitions, said, title in _JOB_ROW.findall(text):
        state = JobState(_STATES.get(word, "running"), "" if said == "None" else said, title)
        if word == "PENDING" and re.search(r"launch.failed|JobHoldMaxRequeue", said):
            state = JobState("held", said, title)
        # Of several partitions, Slurm shows only why the last one that it tried would not do.
        elif word == "PENDING" and "," not in partitions and _WAITS_FOR_EVER.search(said):
            state = JobState("pending", said, title, "never")
        # Slurm also says that an account is invalid while its database is down.
        elif word == "PENDING" and said.startswith("Invalid"):
            state = JobState("pending", said, title, "perhaps")
        states[f"{number};{cluster}" if cluster else number] = state
    return states


def _unreachable(said: Sequence[str]) -> Unreachable:
    return Unreachable("Slurm does not answer.", "Check that squeue works on this host.", said[-3:], "slurm")


def _cluster_of(job: str) -> str:
    return job.partition(";")[2]


def _cluster_option(cluster: str) -> list[str]:
    return [f"--clusters={cluster}"] if cluster else []


def _answer_to(command: Sequence[str], tick: Callable[[], None]) -> str:
    """For a program that a cluster may lack."""
    return _ask(command, tick)[1] if shutil.which(command[0]) else ""


def _ask(command: Sequence[str], tick: Callable[[], None]) -> tuple[int, str]:
    output = bytearray()
    code = stream(command, Watch(output.extend, tick), env=_without_filters())
    return code, output.decode(errors="replace")


def _without_filters() -> dict[str, str]:
    """A user's SQUEUE_PARTITION would hide our jobs."""
    filters = ("SQUEUE_", "SACCT_", "SCANCEL_", "SINFO_")
    return {name: value for name, value in os.environ.items() if not name.startswith(filters)}


def _minutes(limit: str) -> int | None:
    clock = re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):\d+", limit)
    days, hours, minutes = map(int, clock.groups("0")) if clock else (0, 0, 0)
    return (days * 24 + hours) * 60 + minutes or None
