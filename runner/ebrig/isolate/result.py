"""What `isolate` has found, as isolation.json holds it."""

from typing import Literal

from ebrig.core.model import Model
from ebrig.isolate.setups import Aspect


class Factor(Model):
    aspect: Aspect
    name: str | None  # which package, variable, option or file
    passing: str | None  # null if it is unset, absent, or as EasyBuild ships it
    failing: str | None


class TrialSummary(Model):
    directory: str
    status: str  # of its run
    result: str  # passes, fails, fails otherwise, or no result
    description: str
    seconds: float


class Flakiness(Model):
    description: str
    passed: int
    failed: int
    varying_tests: list[str]


class Estimate(Model):
    builds: int
    hours: float | None  # null if the reports give no times


class Isolation(Model):
    schema_version: Literal[1] = 1
    verdict: Literal["isolated", "flaky", "inconclusive"] | None = None  # null in a dry run
    summary: str = ""
    notes: list[str] = []
    factors: list[Factor] = []
    differences: list[Factor] = []
    suspects: list[Factor] = []  # of a search that has not ended, the differences that still matter
    untested: list[str] = []
    trials: list[TrialSummary] = []
    failing_command: str | None = None
    passing_command: str | None = None
    flakiness: Flakiness | None = None
    estimate: Estimate | None = None
    directory: str | None = None
    signal: int | None = None

    @property
    def exit_code(self) -> int:
        return 128 + self.signal if self.signal else int(self.verdict == "inconclusive")
