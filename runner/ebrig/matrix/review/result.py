"""What `ebrig review` says of each pull request."""

from collections.abc import Sequence
from pathlib import Path

from ebrig.core.model import Model
from ebrig.core.report import Finding
from ebrig.matrix import collecting
from ebrig.matrix.cell import Cell
from ebrig.matrix.directory import MatrixDirectory
from ebrig.matrix.report import CellResult, MatrixReport, status_of
from ebrig.matrix.review import directory as folders
from ebrig.matrix.review.fetching import PullRequest

UNFINISHED = "unfinished"
NOT_POSTED = "not-posted"
_QUEUED = ("pending", "running")


class SystemResult(Model):
    system: str
    status: str
    cause: str | None = None
    baseline: list[str] = []  # the outcome for each easyconfig that failed


class Reviewed(Model):
    number: int
    status: str
    directory: Path
    comment: str | None = None  # its address
    systems: list[SystemResult] = []
    findings: list[Finding] = []


class Review(Model):
    status: str
    directory: Path
    pull_requests: list[Reviewed]
    findings: list[Finding] = []
    signal: int | None = None

    @property
    def exit_code(self) -> int:
        if self.signal:
            return 128 + self.signal
        findings = (finding for each in self.pull_requests for finding in each.findings)
        has_fault = self.findings or any(finding.kind == NOT_POSTED for finding in findings)
        return {"failed": 1, "error": 3}.get(self.status, 3 if has_fault else 0)


def summary(
    directory: MatrixDirectory, cells: Sequence[Cell], matrix: MatrixReport, named: Sequence[PullRequest]
) -> Review:
    """It also brings the matrix of each pull request up to date."""
    results, groups = {each.name: each for each in matrix.cells}, folders.by_pull_request(cells)
    for number, group in groups.items():
        folders.merge(directory, number, group, [c.name for c in group if results[c.name].status in _QUEUED])
    reviewed, everything = [], []
    for each in named:
        own = [results[cell.name] for cell in groups.get(each.number, ())]
        if not own and each.obstacle:  # its folder keeps the verdicts from before
            own = [CellResult(name=f"{each.number}-all", status="error", findings=[each.obstacle])]
        everything += own
        reviewed.append(
            Reviewed(
                number=each.number,
                status=UNFINISHED if any(cell.status in _QUEUED for cell in own) else _status(own),
                directory=directory.path / str(each.number),
                systems=[_on_a_system(cell, directory.path) for cell in own],
                findings=[*each.findings, *[_MOVED_ON] * each.has_moved_on],
            )
        )
    ended = [cell for cell in everything if cell.status not in _QUEUED]
    status: str = "interrupted" if matrix.signal else status_of(ended)
    return Review(
        status=UNFINISHED if len(ended) < len(everything) and status in ("success", "partial") else status,
        directory=directory.path,
        pull_requests=reviewed,
        findings=[finding for finding in matrix.findings if finding.kind != "mixed-commits"],
        signal=matrix.signal,
    )


_MOVED_ON = Finding(
    kind="moved-on",
    message="It has changed since its jobs were submitted.",
    advice="Run this command again when they have ended.",
)


def _status(cells: Sequence[CellResult]) -> str:
    was_stopped = any(cell.status in ("interrupted", "not-run") for cell in cells)
    return "interrupted" if (status := status_of(cells)) == "error" and was_stopped else status


def _on_a_system(cell: CellResult, top: Path) -> SystemResult:
    report = collecting.own_report(top / cell.directory) if cell.directory else None
    return SystemResult(
        system=folders.system_of(cell.name),
        status=cell.status,
        cause=cell.cause or None if cell.status not in _QUEUED else None,
        baseline=[each.outcome for each in report.baselines] if report else [],
    )
