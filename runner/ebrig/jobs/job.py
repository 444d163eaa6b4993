"""A job and its result. Both are plain JSON, and all that two ebrig processes tell each other."""

import signal
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import PlainSerializer

from ebrig.core.errors import EbrigError, HostError, Interrupted, TimedOut, UsageError
from ebrig.core.model import Model
from ebrig.core.report import Finding, Status
from ebrig.core.request import BuildRequest
from ebrig.jobs.settings import Resources

PLANNING = "plan"  # the name of the first job of a run. No build has it.
FAILED, ERROR, INTERRUPTED = TimedOut.exit_code, HostError.exit_code, 128 + signal.SIGTERM
# With the fields that a run directory leaves out.
_WholeRequest = Annotated[
    BuildRequest, PlainSerializer(lambda request: dict(request) | {"options": dict(request.options)})
]


class Job(Model, frozen=True):
    name: str
    request: _WholeRequest
    part: Literal["whole", "plan", "build"] = "whole"  # a build is the one that has the job's name
    software: str = ""  # of that build
    needs: list[str] = []  # the names of other jobs
    resources: Resources = Resources()
    generous: Resources | None = None  # if those prove too small
    makes: Path | None = None  # a file in the cache; the job of another run that makes it serves as well
    is_placed_like_planning: bool = True


class Trouble(Model, frozen=True):
    """Why a job, or the whole graph, came to no verdict of EasyBuild's."""

    exit_code: int
    cause: Finding

    @classmethod
    def of(cls, error: EbrigError) -> Self:
        kind = "refused" if isinstance(error, UsageError) else error.kind
        return cls(exit_code=error.exit_code, cause=Finding.of(error).replace(kind=kind))

    @property
    def status(self) -> Status:
        return "interrupted" if self.exit_code > 128 else "failed" if self.exit_code == FAILED else "error"

    def as_error(self) -> EbrigError:
        kind = {FAILED: EbrigError, UsageError.exit_code: UsageError}.get(self.exit_code, HostError)
        cause = self.cause
        error = (
            Interrupted(self.exit_code - 128) if self.exit_code > 128 else kind(cause.message, cause.advice)
        )
        error.exit_code, error.kind, error.evidence = self.exit_code, cause.kind, cause.evidence
        error.message, error.remedy = cause.message, cause.advice
        return error


class JobResult(Model):
    job: str = ""  # the number of the job that wrote it
    passed: bool = False
    trouble: Trouble | None = None
    directory: Path | None = None  # of a whole run
    then: list[Job] = []  # to be added to the graph, each after those that it needs
    restarts: int = 0  # by the batch system itself
    lacked_memory: bool = False
    wants_another_try: bool = False
    unlike_nodes: list[str] = []  # which the graph is to avoid

    @property
    def was_interrupted(self) -> bool:
        return bool(self.trouble and self.trouble.status == "interrupted")

    def cut_short(self, trouble: Trouble) -> Self:
        return self.replace(trouble=trouble, lacked_memory=False, wants_another_try=False)
