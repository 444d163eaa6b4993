"""What the submitting process, the jobs and the collecting process tell each other."""

import signal
from datetime import datetime
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field

from ebrig.builds.execute.outcome import Outcome
from ebrig.builds.tree import Tree
from ebrig.core.container import DerivedImage
from ebrig.core.errors import EbrigError, HostError, Interrupted, TimedOut
from ebrig.core.model import Model
from ebrig.core.plan import KeyedNode, KeyedPlan
from ebrig.core.report import Build, Finding, ImageInfo, Report
from ebrig.core.request import BuildRequest, TheirBuilds
from ebrig.easybuild.events import Configuration

PLANNING = "plan"  # the name of the first job. No build has it.


class Allocation(Model, frozen=True):
    options: list[str]  # of sbatch
    minutes: int
    memory_mib: int | None
    parallel: int  # as many compilers as fit


class JobPlan(Model, frozen=True):
    name: str  # that of its build
    software: str = ""
    shared_key: str | None = None  # with it, the job of another run serves as well
    needs: list[str] = []  # the names of other jobs
    first: Allocation
    generous: Allocation  # if the first was too small
    partition_minutes: int | None = None
    is_placed_like_planning: bool = True
    before_script: tuple[str, ...] = ()
    command: tuple[str, ...]


class Submission(Model, frozen=True):
    schema_version: int = Field(default=1, ge=1, le=1)
    as_given: list[str]  # the command, by which the same one is known again
    request: BuildRequest  # with its commits named, and without the secrets of its environment
    last_resort: tuple[Path, ...]
    current_folder: Path | None
    theirs: TheirBuilds | None
    passed_keys: tuple[str, ...]
    afresh: tuple[str, ...] = ()
    earlier_image: ImageInfo | None
    only_plans: bool
    only_shows: bool = False
    tables: list[Any]  # the [slurm] table of each settings file
    max_jobs: int | None
    planning: JobPlan
    folder: Path  # where the command was given
    variables: dict[str, str]
    time: datetime

    def whole_request(self) -> BuildRequest:
        unlisted = ("last_resort", "current_folder", "theirs", "passed_keys", "afresh")
        return self.request.replace(**{name: getattr(self, name) for name in unlisted})


class PlannedRun(Model, frozen=True):
    """What the planning job found."""

    outline: Report
    plan: KeyedPlan
    shared_inputs: dict[str, str]  # the parts that all actions have
    derived_images: dict[str, DerivedImage]  # by their references
    image_of: dict[str, str]  # the reference for each node's id
    cpu_features: list[str]
    node_name: str
    jobs: list[JobPlan]  # the longest chain first, which is also an order of dependency


class Trouble(Model, frozen=True):
    """Why a job, or the whole run, came to no verdict of EasyBuild's."""

    status: Literal["failed", "error", "interrupted"]
    cause: Finding
    signal_number: int = signal.SIGTERM

    @classmethod
    def of(cls, error: EbrigError) -> Self:
        if isinstance(error, Interrupted):
            return cls(status="interrupted", cause=Finding.of(error), signal_number=error.signal_number)
        return cls(status="failed" if isinstance(error, TimedOut) else "error", cause=Finding.of(error))

    def as_error(self) -> EbrigError:
        errors = {
            "failed": EbrigError(""),
            "error": HostError(""),
            "interrupted": Interrupted(self.signal_number),
        }
        error, cause = errors[self.status], self.cause
        error.kind, error.message, error.remedy = cause.kind, cause.message, cause.advice
        error.evidence = cause.evidence
        return error


class JobResult(Model):
    job: str = ""  # Slurm's number of the job that wrote it
    passed: bool = False
    build: Build | None = None
    findings: list[Finding] = []
    reductions: list[str] = []
    configured: Configuration | None = None
    tree: Path | None = None
    uncacheable: str | None = None  # that tree, and what is built on it
    cpu_features: list[str] = []  # of its builder, if that was not the CPU that the run is planned for
    restarts: int = 0  # by Slurm itself
    trouble: Trouble | None = None
    report: Report | None = None  # of a planning job that was stopped
    wants_another_try: bool = False
    unlike_nodes: list[str] = []

    @classmethod
    def of(cls, outcome: Outcome) -> Self:
        was_not_stored = bool(outcome.cut_short_by and not outcome.tree)
        return cls(
            passed=outcome.build.status in ("built", "cached", "stopped") and not was_not_stored,
            build=outcome.build,
            findings=outcome.findings,
            reductions=outcome.reductions,
            configured=outcome.configured,
            tree=outcome.tree.root if outcome.tree else None,
            uncacheable=outcome.tree.uncacheable if outcome.tree else None,
        )

    @property
    def was_interrupted(self) -> bool:
        return bool(self.trouble and self.trouble.status == "interrupted")

    def outcome(self, node: KeyedNode) -> Outcome | None:
        tree = Tree(node, self.tree, self.uncacheable) if self.tree else None
        return (
            Outcome(self.build, self.findings, self.reductions, self.configured, tree) if self.build else None
        )


class LedgerEntry(Model):
    state: Literal["open", "passed", "failed", "skipped"] = "open"
    job: str | None = None
    is_borrowed: bool = False  # the job is another run's
    after: list[str] = []  # the jobs that it waits for
    avoids: int = 0  # how many of the unlike nodes
    is_generous: bool = False
    times_declined: int = 0
    losses: list[str] = []  # what happened to each earlier job
    doubtful_since: float | None = None  # its result is late, or Slurm holds it for a reason that may pass
    has_failed_its_dependants: bool = False  # its build passed, and Slurm then ended the job
    trouble: Trouble | None = None

    def fail(self, trouble: Trouble | None) -> None:
        self.state, self.trouble = "failed", trouble


class Ledger(Model):
    entries: dict[str, LedgerEntry] = {}  # by name
    cluster: str = ""
    unlike_nodes: list[str] = []
    outdated: list[str] = []  # the names of the builds whose inputs have been edited since
    to_cancel: list[str] = []
    met_the_limit: bool = False  # of the site on queued jobs
    stopped_by: Trouble | None = None

    @property
    def is_open(self) -> bool:
        return any(entry.state == "open" for entry in self.entries.values())

    @property
    def has_builds_to_submit(self) -> bool:
        return any(entry.state == "open" and not entry.job for entry in self.entries.values())

    def avoided_by(self, plan: JobPlan) -> list[str]:
        return self.unlike_nodes if plan.is_placed_like_planning else []
