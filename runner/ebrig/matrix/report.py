"""The reports of a matrix's cells, merged into one."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime

from pydantic import BaseModel

from ebrig.core.choices import AXES
from ebrig.core.report import Build, Finding, Report, Status, System
from ebrig.matrix.cell import CellStatus
from ebrig.reports import comparison
from ebrig.reports.comparison import Separation

_MOST_CONTRASTS = 20
_PASSES = ("success", "partial")


class CellResult(BaseModel):
    name: str
    os: str | None = None
    arch: str | None = None
    easybuild: str | None = None
    optarch: str | None = None
    gpus: str | None = None
    allow_failure: bool = False
    status: CellStatus
    directory: str | None = None  # relative to the matrix's
    command: str | None = None
    started: datetime | None = None
    finished: datetime | None = None
    system: System = System()
    builds: list[Build] = []
    findings: list[Finding] = []

    @property
    def is_excused(self) -> bool:
        return self.allow_failure and self.status == "failed"

    @property
    def has_passed(self) -> bool:
        return self.status in _PASSES

    @property
    def outcome(self) -> str:
        return "failed (allowed)" if self.is_excused else self.status.replace("-", " ")

    @property
    def cause(self) -> str:
        return self.findings[0].message if self.findings and not self.has_passed else ""

    @property
    def seconds(self) -> float | None:
        return (self.finished - self.started).total_seconds() if self.started and self.finished else None


class Contrast(BaseModel):
    """Easyconfigs that pass in some cells and fail in others."""

    easyconfigs: list[str]
    passing: list[str]
    failing: list[str]
    separating: list[Separation]
    nearest: tuple[str, str] | None = None  # if nothing separates them all, the two cells that are compared

    @property
    def main(self) -> list[Separation]:
        """Two systems differ in hundreds of packages, which say little unless nothing else differs."""
        others = [each for each in self.separating if not each.aspect.startswith("package ")]
        return (others or self.separating)[:12]


class MatrixReport(BaseModel):
    schema_version: int = 1
    status: Status
    counts: dict[str, int] = {}  # of cells, by their status
    cells: list[CellResult] = []
    contrasts: list[Contrast] = []
    findings: list[Finding] = []  # about the matrix as a whole
    signal: int | None = None

    @property
    def exit_code(self) -> int:
        usual = {"success": 0, "partial": 0, "failed": 1}.get(self.status, 3)
        return 128 + self.signal if self.signal else usual

    @property
    def caveats(self) -> list[str]:
        """Where what ran is not quite what was named."""
        findings = (finding for cell in self.cells for finding in cell.findings)
        return list(
            dict.fromkeys(f.message for f in findings if f.kind in ("stand-in", "emulated", "partial"))
        )

    @property
    def tally(self) -> str:
        outcomes = Counter(cell.outcome for cell in self.cells)
        return ", ".join(f"{count} {outcome}" for outcome, count in outcomes.most_common()) or "no cells"


@dataclass
class Failure:
    """One cause, and all the cells that have it."""

    finding: Finding
    build: Build | None
    cells: list[CellResult] = field(default_factory=list)


def result_of(report: Report, **given: object) -> CellResult:
    run = report.run.model_dump(include={"command", "started", "finished"}) if report.run else {}
    own = {name: getattr(report, name) for name in ("status", "system", "builds", "findings")}
    return CellResult.model_validate(own | run | given)


def merge(
    cells: Sequence[CellResult], reports: Sequence[Report], findings: Sequence[Finding], signal: int | None
) -> MatrixReport:
    return MatrixReport(
        status="interrupted" if signal else status_of(cells),
        counts=Counter(cell.status for cell in cells),
        cells=list(cells),
        contrasts=list(_contrasts(cells, reports)),
        findings=[*findings, *_mixed_commits(reports)],
        signal=signal,
    )


def status_of(cells: Sequence[CellResult]) -> Status:
    statuses = {cell.status for cell in cells if not cell.is_excused}
    if "failed" in statuses:
        return "failed"
    if statuses - set(_PASSES):
        return "error"
    return "partial" if "partial" in statuses else "success"


def failures(cells: Sequence[CellResult]) -> list[Failure]:
    """The cause of each failed build, and of each cell that has no verdict."""
    found: dict[tuple[str | None, ...], Failure] = {}
    for cell in cells:
        failed = {build.easyconfig: build for build in cell.builds if build.status == "failed"}
        causes = {f.easyconfig: f for f in reversed(cell.findings) if f.easyconfig in failed}
        first = [] if cell.has_passed else cell.findings[:1]
        for finding in [*(f for f in first if f not in causes.values()), *reversed(causes.values())]:
            key = (finding.easyconfig, finding.kind, finding.message, *finding.evidence)
            found.setdefault(key, Failure(finding, failed.get(finding.easyconfig or ""))).cells.append(cell)
    return list(found.values())


def _contrasts(cells: Sequence[CellResult], reports: Sequence[Report]) -> Iterator[Contrast]:
    """For each easyconfig apart: two of them may fail in different cells, for different reasons."""
    sides: dict[str, tuple[list[int], list[int]]] = {}
    for number, cell in enumerate(cells):
        for build in cell.builds:
            passing, failing = sides.setdefault(build.easyconfig, ([], []))
            if build.status in ("built", "cached"):
                passing.append(number)
            elif build.status == "failed" and cell.status == "failed":
                failing.append(number)
    groups: dict[tuple[tuple[int, ...], tuple[int, ...]], list[str]] = {}
    for easyconfig, (passing, failing) in sides.items():
        if passing and failing:
            groups.setdefault((tuple(passing), tuple(failing)), []).append(easyconfig)
    for (good, bad), easyconfigs in list(groups.items())[:_MOST_CONTRASTS]:
        separating, nearest = _separating(reports, good, bad), None
        if not separating and len(good + bad) > 2:
            one = cells[bad[0]]
            other = min(good, key=lambda n: sum(getattr(cells[n], a) != getattr(one, a) for a in AXES))
            separating, nearest = _separating(reports, [other], bad[:1]), (one.name, cells[other].name)
        yield Contrast(
            easyconfigs=easyconfigs,
            passing=[cells[number].name for number in good],
            failing=[cells[number].name for number in bad],
            separating=separating,
            nearest=nearest,
        )


def _separating(
    reports: Sequence[Report], passing: Sequence[int], failing: Sequence[int]
) -> list[Separation]:
    sides = [*((number, "success") for number in passing), *((number, "failed") for number in failing)]
    judged = [reports[number].replace(status=status, total=1) for number, status in sides]
    return comparison.compare(judged).separating


def _mixed_commits(reports: Sequence[Report]) -> Iterator[Finding]:
    """Jobs of a pipeline each fetch for themselves, and someone may push in between."""
    commits: dict[tuple[str, int], set[str]] = {}
    for change in (change for report in reports for change in report.changes):
        if change.pull_request:
            commits.setdefault((change.repository, change.pull_request), set()).add(change.commit)
    for (repository, number), seen in commits.items():
        if len(seen) > 1:
            message = f"The cells tested different commits of pull request {number} of the {repository}."
            yield Finding(
                kind="mixed-commits", message=message, evidence=sorted(seen), advice="Give N@COMMIT."
            )
