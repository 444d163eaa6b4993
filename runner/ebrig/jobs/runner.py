"""What starts jobs and says how they stand. A batch system is one subclass, named in core/choices.py."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Literal, get_args

from ebrig.core.choices import RUNNER_CLASSES
from ebrig.core.errors import HostError, unknown
from ebrig.jobs.settings import JobTable, Resources

Ending = Literal[
    "completed", "failed", "cancelled", "timeout", "out-of-memory", "preempted", "node-lost", "forgotten"
]
StateName = Literal["pending", "held", "running", "completing"] | Ending  # held: after a failed launch


@dataclass(frozen=True)
class JobState:
    name: StateName
    detail: str = ""  # its node, or why it waits
    title: str = ""
    can_start: Literal["yes", "perhaps", "never"] = "yes"  # without an administrator

    @property
    def has_ended(self) -> bool:
        return self.name in get_args(Ending)

    def __str__(self) -> str:
        return f"{self.name} ({self.detail})" if self.detail else self.name


@dataclass(frozen=True)
class Launch:
    title: str
    words: Sequence[str]  # the arguments of ebrig
    resources: Resources
    output: Path
    folder: Path
    environment: Mapping[str, str]  # it may be that of another job
    variables: Mapping[str, str]  # of the command that made the graph
    after: Sequence[str] = ()  # the jobs that must succeed first
    beside: str | None = None  # a job on whose cluster it must run
    avoided_nodes: Sequence[str] = ()
    may_be_repeated: bool = False


@dataclass(frozen=True)
class Node:
    name: str
    cores: int
    memory_mib: int
    most_minutes: int | None
    features: str = ""

    @property
    def kind(self) -> tuple[int, int, str]:
        """Its CPU is not known, but nodes that differ in it mostly differ in this too."""
        return self.cores, self.memory_mib, self.features


class QueueIsFull(HostError):
    """The site allows no more jobs for now."""

    is_about_this_user = False


class Unreachable(HostError):
    """It may well answer the next time."""


class Runner(ABC):
    job_noun: str
    detaches = True  # its jobs go on without the process that submitted them
    pauses = (2.0, 60.0)  # the first and the longest between two polls, in seconds
    seconds_to_stop = 5
    seconds_for_files = 60  # a shared filesystem may show a node's files this late

    @abstractmethod
    def submit(self, launch: Launch) -> str:
        """Returns the job's id: its number, and perhaps a semicolon and more."""

    @abstractmethod
    def poll(
        self, outputs: Mapping[str, Path], tick: Callable[[], None], beside: Collection[str] = ()
    ) -> dict[str, JobState]:
        """Of these jobs, each with its output file, and of the user's other jobs there and `beside` those."""

    @abstractmethod
    def cancel(self, jobs: Collection[str], signal_number: int) -> bool:
        """Returns whether that worked."""

    @abstractmethod
    def own_job(self) -> tuple[str, int]:
        """Inside a job: its number, and how often it was restarted."""

    def check_available(self) -> None:  # noqa: B027
        """Raises HostError if jobs cannot be submitted from here."""

    def last_words(self, output: Path) -> Ending | None:
        """How a job has ended, if the batch system wrote that into its output."""
        return None

    def nodes(self, tick: Callable[[], None], table: JobTable | None = None) -> list[Node]:
        """Those on which a job with these settings may run, or all. There are none if that is not known."""
        return []

    def own_node(self) -> str:
        return ""

    def sets_memory(self, options: Sequence[str]) -> bool:
        return False


def runner_named(executor: str) -> Runner:
    if executor not in RUNNER_CLASSES:
        raise unknown("executor", executor, RUNNER_CLASSES)
    runner: Runner = resolve_name(RUNNER_CLASSES[executor])()
    return runner


def number_of(job: str) -> str:
    return job.partition(";")[0]
