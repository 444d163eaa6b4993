"""Whether a trial shows the failure that is being isolated."""

from dataclasses import dataclass

from ebrig.core.report import Build, Finding, Report
from ebrig.isolate.search import Result
from ebrig.isolate.trials import Trial
from ebrig.reports import comparison, same_failure

# EasyBuild's releases agree on the names of these steps, and each has a later step worth saving.
_STOPS = ("patch", "prepare", "configure", "build", "test", "install", "extensions", "postproc")


# A mirror that was down, or a neighbour that took the memory, says nothing about a set-up.
_OF_THE_MOMENT = ("download", "out-of-memory", "killed", "timeout", "lock-exists")
_UNNAMED = Build(easyconfig="", status="failed")


@dataclass(frozen=True)
class Failure:
    report: Report
    failed: Build | None
    is_ours: bool  # a trial's, of which all is known

    @property
    def build(self) -> Build:
        return self.failed or _UNNAMED

    @property
    def cause(self) -> Finding | None:
        return same_failure.cause_of(self.report, self.build)

    @property
    def last_step_needed(self) -> str | None:
        """Not one that runs several times: EasyBuild would stop after the first."""
        step, names = self.build.failed_step, [each.name for each in self.build.steps]
        return step if step in _STOPS and names.count(step) == 1 else None

    def result_of(self, trial: Trial) -> Result:
        report = trial.report
        if not report or report.status not in ("success", "partial", "failed"):
            return Result.NO_RESULT
        if comparison.passed(report):
            return Result.PASSES
        if self.matching_build(report):
            return Result.FAILS
        is_by_chance = any(finding.kind in _OF_THE_MOMENT for finding in report.findings[:1])
        return Result.NO_RESULT if is_by_chance else Result.FAILS_OTHERWISE

    def matching_build(self, report: Report) -> Build | None:
        failed = [build for build in report.builds if build.status == "failed"]
        named = [each for each in failed if each.requested or each.easyconfig == self.build.easyconfig]
        return next((each for each in named if self._is_like(report, each)), None)

    def _is_like(self, report: Report, build: Build) -> bool:
        likeness = same_failure.compare(self.report, self.build, report, build)
        if likeness.outcome != "failed":
            return likeness.outcome == "same-failure"
        if not self.is_ours:
            # Their report does not say how it failed. A build that never began here is hardly that.
            return bool(self.cause or self.build.failed_step) or build.failed_step not in (None, "fetch")
        # Too little is known to call them the same. So nothing that ours shows may be missing.
        cause = same_failure.cause_of(report, build)
        backwards = same_failure.compare(report, build, self.report, self.build)
        is_same_kind = bool(cause and self.cause and cause.kind == self.cause.kind)
        return is_same_kind and build.failed_step == self.build.failed_step and not backwards.new
