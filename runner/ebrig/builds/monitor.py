"""How a user follows a run, and stops it."""

from collections.abc import Iterable
from dataclasses import dataclass

from ebrig.core.process import Watch, Watchdog
from ebrig.core.progress import Progress
from ebrig.core.report import Finding


@dataclass(frozen=True)
class Monitor:
    progress: Progress
    watchdog: Watchdog
    warnings: list[Finding]  # those that were shown, for the report

    @property
    def watch(self) -> Watch:
        return Watch(self.progress.log, self.watchdog.check)

    def warn(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            self.warnings.append(finding)
            self.progress.warning(finding)
