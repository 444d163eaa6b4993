"""The run directory of a run that is in Slurm's hands."""

import os
from collections.abc import Mapping
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path

from ebrig.builds import handover
from ebrig.builds.cluster.records import JobPlan, JobResult, Ledger, PlannedRun, Submission
from ebrig.builds.execute.outcome import Outcome, cached_outcome
from ebrig.builds.run import Run
from ebrig.cache.builds import BuildCache
from ebrig.core.errors import UsageError
from ebrig.core.files.publishing import write_atomically
from ebrig.core.masking import Secrets
from ebrig.core.model import Model
from ebrig.core.plan import KeyedNode
from ebrig.core.process import Watchdog
from ebrig.core.progress import Progress
from ebrig.core.report import ImageInfo
from ebrig.core.request import BuildRequest
from ebrig.core.run_directory import SUBMISSION, RunDirectory, read_record
from ebrig.core.secrets import secrets_of
from ebrig.core.settings import cache_directory
from ebrig.easybuild import arguments

_RECORD, _PLANNED, _LEDGER = "submission.json", "planned.json", "ledger.json"


class SubmittedRun:
    def __init__(self, path: Path, environment: Mapping[str, str] | None = None) -> None:
        """`environment` is for new jobs. The default is this process's own."""
        self.directory, self.folder = RunDirectory(path), path / SUBMISSION
        # Its record names commands that new jobs would run.
        if self.folder.stat().st_uid != os.getuid():
            raise UsageError(
                f"Another user submitted the jobs of {path}.", "Only that user can collect them."
            )
        self.submission = read_record(Submission, self.folder / _RECORD)
        self.request: BuildRequest = handover.with_passwords(self.submission.whole_request())
        self.environment = environment or handover.environment(self.request)
        self.cache = BuildCache(cache_directory(self.request.options))
        self._planned: PlannedRun | None = None

    @staticmethod
    def is_at(path: Path) -> bool:
        return os.path.isdir(path / SUBMISSION) and os.path.isdir(path / "logs")

    @classmethod
    def create(cls, path: Path, submission: Submission, environment: Mapping[str, str]) -> "SubmittedRun":
        # It is private, as the arguments for EasyBuild and the staged files are in it unmasked.
        (path / SUBMISSION).mkdir(mode=0o700)
        (path / SUBMISSION / "results").mkdir()
        (path / "logs" / "slurm").mkdir()
        _write(path / SUBMISSION / _LEDGER, Ledger())
        _write(path / SUBMISSION / _RECORD, submission)
        return cls(path, environment)

    @property
    def inputs(self) -> Path:
        return self.folder / "inputs"

    @property
    def seconds_used(self) -> float:
        return (datetime.now(UTC) - self.submission.time).total_seconds()

    @cached_property
    def secrets(self) -> Secrets:
        given = (entry.partition("=") for entry in self.request.options.env)
        variables = {
            name: value if equals else self.environment.get(name, "") for name, equals, value in given
        }
        return secrets_of(self.request.options, variables, arguments.secrets_among(self.request.eb_args))

    def check_variables(self) -> None:
        for name in self.request.options.env:
            if "=" not in name and name not in self.environment:
                message = f"More jobs must be submitted, and they need the variable {name}, which is not set."
                raise UsageError(message, "Export it, and run this command again.")

    def watchdog(self) -> Watchdog:
        return Watchdog(self.request.options.timeout, self.seconds_used)

    def join(self, progress: Progress, watchdog: Watchdog, image: ImageInfo | None) -> Run:
        run = Run(self.request.replace(earlier_image=image), progress, watchdog, self.directory)
        self.secrets = run.secrets  # the run learns of more
        run.provenance.started = self.submission.time
        return run

    def output(self, name: str) -> Path:
        """What a job printed."""
        return self.directory.path / "logs" / "slurm" / f"{name}.log"

    def planned(self) -> PlannedRun | None:
        # Listing a folder makes a shared filesystem look again.
        if not self._planned and _PLANNED in os.listdir(self.folder):
            self._planned = read_record(PlannedRun, self.folder / _PLANNED)
        return self._planned

    def save_planned(self, planned: PlannedRun) -> None:
        _write(self.folder / _PLANNED, planned)

    @cached_property
    def job_plans(self) -> dict[str, JobPlan]:
        planned = self.planned()
        assert planned
        return {job.name: job for job in planned.jobs}

    def ledger(self) -> Ledger:
        return read_record(Ledger, self.folder / _LEDGER)

    def save_ledger(self, ledger: Ledger) -> None:
        _write(self.folder / _LEDGER, ledger)

    def result_files(self) -> set[str]:
        return {name for name in os.listdir(self.folder / "results") if not name.startswith(".")}

    def result_path(self, name: str) -> Path:
        return self.folder / "results" / f"{name}.json"

    def result(self, name: str) -> JobResult | None:
        try:
            return JobResult.model_validate_json(self.result_path(name).read_bytes())
        except FileNotFoundError:
            return None

    def save_result(self, name: str, result: JobResult) -> None:
        _write(self.result_path(name), result)

    def outcome(self, node: KeyedNode) -> Outcome | None:
        """From its own job, or else from the cache, where the job of another run has left it."""
        if (result := self.result(node.name)) and result.build:
            return result.outcome(node)
        job = self.job_plans.get(node.name)
        return cached_outcome(self.cache, node) if job and job.shared_key else None


def _write(path: Path, record: Model) -> None:
    write_atomically(path, record.model_dump_json() + "\n")
