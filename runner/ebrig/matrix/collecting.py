"""A report for every cell, whether or not it lived to write its own."""

import shlex
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from pathlib import Path

from ebrig.builds import journal
from ebrig.core.errors import UsageError
from ebrig.core.host import machine
from ebrig.core.report import Build, Finding, Report, RunInfo, Status
from ebrig.core.resources import VERSION
from ebrig.core.run_directory import REPORT
from ebrig.jobs import handover
from ebrig.jobs.job import ERROR, Trouble
from ebrig.matrix import views
from ebrig.matrix.cell import Cell, CellStatus
from ebrig.matrix.directory import MatrixDirectory
from ebrig.matrix.report import MatrixReport, merge, result_of
from ebrig.reports import comparison, stored

_UNFINISHED = Finding(
    kind="unfinished", message="Its job has not ended.", advice="Collect its report later with --collect."
)


def own_report(run: Path) -> Report | None:
    try:
        return journal.load_report(run) if run.is_dir() else None
    except UsageError:
        return None


def conclude(cell: Cell, run: Path, trouble: Trouble | None, is_from_outside: bool = False) -> Report:
    """Have its run directory say how the cell ended. Trouble from outside comes before its own findings."""
    report = own_report(run)
    trouble = trouble or Trouble(exit_code=ERROR, cause=_why_absent(cell, run)[1])
    if report and (comparison.passed(report) or not is_from_outside or trouble.cause in report.findings):
        return report
    if report:
        # A scheduler signals all of a job's processes at once, which can look like a failed build.
        report.status, report.findings = trouble.status, [trouble.cause, *report.findings]
    else:
        report = _stand_in(cell, trouble.status, trouble.cause)
        now = datetime.now(UTC)
        report.run = RunInfo(
            ebrig_version=VERSION,
            directory=str(run),
            command=shlex.join(handover.masked(cell.request).to_arguments()),
            author=cell.request.options.github_user or machine.user_name(),
            started=now,
            finished=now,
        )
    (run / "logs").mkdir(parents=True, exist_ok=True)
    stored.save(report, run)
    return report


def gather(
    cells: Sequence[Cell],
    directory: MatrixDirectory,
    unfinished: Mapping[str, CellStatus] | None = None,
    findings: Sequence[Finding] = (),
    signal: int | None = None,
) -> MatrixReport:
    """Merge the reports that are there, and write the matrix's own."""
    results, reports = [], []
    for cell in cells:
        run, standing = directory.run(cell), (unfinished or {}).get(cell.name)
        is_due = not standing or (run / REPORT).exists()
        if is_due and (report := own_report(run)):
            results.append(result_of(report, **cell.describe(), directory=cell.place))
        else:
            status, cause = (standing, _UNFINISHED) if standing else _why_absent(cell, run)
            report = _stand_in(cell, "error", cause)
            results.append(result_of(report, **cell.describe(), status=status))
        reports.append(report)
    matrix = merge(results, reports, findings, signal)
    views.save(matrix, reports, directory.path)
    return matrix


def _why_absent(cell: Cell, run: Path) -> tuple[CellStatus, Finding]:
    if cell.obstacle:
        return "error", cell.obstacle
    advice = (
        "Run ebrig review again."
        if cell.folder
        else "Run it with --resume; in a pipeline, see the cell's own job."
    )
    if run.exists():
        message = f"It was started, but its {REPORT} is missing or damaged."
        return "error", Finding(kind="no-report", message=message, advice=advice)
    return "not-run", Finding(
        kind="not-run", message="It never ran, or its report did not arrive.", advice=advice
    )


def _stand_in(cell: Cell, status: Status, cause: Finding) -> Report:
    names = [Path(name).name for name in cell.request.easyconfigs if name.endswith(".eb")]
    builds = [Build(easyconfig=name, requested=True, status="skipped", reason="no verdict") for name in names]
    return Report(status=status, succeeded=0, total=len(builds), builds=builds, findings=[cause])
