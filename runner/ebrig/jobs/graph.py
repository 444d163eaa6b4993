"""A graph of jobs, as a folder that its jobs and its watchers share."""

import os
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal, Self, TypeVar

from pydantic import Field

from ebrig.core.errors import UsageError
from ebrig.core.files.publishing import write_atomically
from ebrig.core.model import Model
from ebrig.core.run_directory import read_record
from ebrig.core.secrets import without_secrets
from ebrig.jobs import handover
from ebrig.jobs.job import Job, JobResult, Trouble
from ebrig.jobs.runner import runner_named

_RECORD, _LEDGER, _JOBS, _RESULTS = "graph.json", "ledger.json", "jobs", "results"
_Result = TypeVar("_Result", bound=JobResult)


class GraphRecord(Model, frozen=True):
    schema_version: int = Field(default=1, ge=1, le=1)
    executor: str
    logs: Path  # the folder for what the jobs print
    cache: Path | None = None  # graphs on one cache share their jobs
    jobs_at_once: int | None = None  # of this graph
    max_jobs: int | None = None  # that the user may have in the queue
    hands_on: bool = True  # any job has the secrets that the others need, and so may submit them
    how_to_repeat: str | None = None  # advice for a job that came to no verdict
    is_followed_up: bool = False  # each job of a review may have to merge or post what has ended
    timeout: float | None = None  # of the whole graph
    verbose: bool = False
    folder: Path = Field(default_factory=Path.cwd)
    variables: dict[str, str] = Field(
        default_factory=lambda: {n: v for n, v in os.environ.items() if n == "TMPDIR"}
    )
    time: datetime = Field(default_factory=lambda: datetime.now(UTC))


class LedgerEntry(Model):
    state: Literal["open", "passed", "failed", "skipped"] = "open"
    job: str | None = None
    last_job: str | None = None  # of its own, also once that was withdrawn
    is_borrowed: bool = False  # the job is another graph's
    after: list[str] = []  # the jobs that it waits for
    avoids: int = 0  # how many of the unlike nodes
    is_generous: bool = False
    times_declined: int = 0
    losses: list[str] = []  # what happened to each earlier job
    doubtful_since: float | None = None  # its result is late, or it waits for a reason that may pass
    has_failed_its_dependants: bool = False  # its work passed, and the batch system then ended the job
    trouble: Trouble | None = None

    def fail(self, trouble: Trouble | None) -> None:
        self.state, self.trouble = "failed", trouble


class Ledger(Model):
    entries: dict[str, LedgerEntry] = {}  # by name, each after those that it needs
    planned_by: str | None = None  # the job that added the others
    unlike_nodes: list[str] = []
    outdated: list[str] = []  # the names of the jobs whose inputs have been edited since
    to_cancel: list[str] = []
    met_the_limit: bool = False  # of the site on queued jobs
    stopped_by: Trouble | None = None

    @property
    def is_open(self) -> bool:
        return any(entry.state == "open" for entry in self.entries.values())

    @property
    def has_jobs_to_submit(self) -> bool:
        return any(entry.state == "open" and not entry.job for entry in self.entries.values())

    def avoided_by(self, job: Job) -> list[str]:
        return self.unlike_nodes if job.is_placed_like_planning else []


class JobGraph:
    def __init__(self, folder: Path, environment: Mapping[str, str] = os.environ) -> None:
        """`environment` has the secrets of the jobs that others have added."""
        # Its jobs name commands that would be run.
        if folder.stat().st_uid != os.getuid():
            raise UsageError(
                f"Another user submitted the jobs of {folder.parent}.", "Only that user can collect them."
            )
        self.folder, self._environment = folder, environment
        self.record = read_record(GraphRecord, folder / _RECORD)
        self.runner = runner_named(self.record.executor)
        self._jobs: dict[str, Job] = {}

    @staticmethod
    def is_at(folder: Path) -> bool:
        return os.path.isfile(folder / _RECORD)

    @classmethod
    def create(cls, folder: Path, record: GraphRecord, environment: Mapping[str, str] = os.environ) -> Self:
        folder.mkdir(mode=0o700)  # the arguments for EasyBuild are in it unmasked
        for inner in (folder / _JOBS, folder / _RESULTS, record.logs):
            inner.mkdir(exist_ok=True)
        write_record(folder / _LEDGER, Ledger())
        write_record(folder / _RECORD, record)
        return cls(folder, environment)

    @property
    def seconds_used(self) -> float:
        return (datetime.now(UTC) - self.record.time).total_seconds()

    def add(self, jobs: Iterable[Job], ledger: Ledger) -> None:
        """Each takes the place of an ended job of its name."""
        for job in jobs:
            self._jobs[job.name], ledger.entries[job.name] = job, LedgerEntry()
            self.result_path(job.name).unlink(missing_ok=True)
            write_record(self._job_path(job.name), job.replace(request=without_secrets(job.request)))

    def job(self, name: str) -> Job:
        if name not in self._jobs:
            os.listdir(self.folder / _JOBS)  # which makes a shared filesystem look again
            job = read_record(Job, self._job_path(name))
            self._jobs[name] = job.replace(request=handover.with_secrets(job.request, self._environment))
        return self._jobs[name]

    def environment_of(self, job: Job) -> dict[str, str]:
        environment = handover.environment(job.request, self._environment)
        for name in job.request.options.env:
            if "=" not in name and name not in environment:
                message = f"More jobs must be submitted, and they need the variable {name}, which is not set."
                raise UsageError(message, "Export it, and run this command again.")
        return environment

    def output(self, name: str) -> Path:
        return self.record.logs / f"{name}.log"

    def ledger(self) -> Ledger:
        return read_record(Ledger, self.folder / _LEDGER)

    def save_ledger(self, ledger: Ledger) -> None:
        write_record(self.folder / _LEDGER, ledger)

    def with_results(self) -> set[str]:
        files = os.listdir(self.folder / _RESULTS)
        return {name.removesuffix(".json") for name in files if not name.startswith(".")}

    def result_path(self, name: str) -> Path:
        return self.folder / _RESULTS / f"{name}.json"

    def result(self, name: str, model: type[_Result]) -> _Result | None:
        try:
            return model.model_validate_json(self.result_path(name).read_bytes())
        except FileNotFoundError:
            return None

    def save_result(self, name: str, result: JobResult) -> None:
        write_record(self.result_path(name), result)

    def _job_path(self, name: str) -> Path:
        return self.folder / _JOBS / f"{name}.json"


def write_record(path: Path, record: Model) -> None:
    write_atomically(path, record.model_dump_json() + "\n")
