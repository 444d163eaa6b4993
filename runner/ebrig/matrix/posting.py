"""`ebrig report post`, for a run and for a matrix."""

from pathlib import Path
from typing import Any

from ebrig.builds.journal import load_report
from ebrig.core import templating
from ebrig.core.errors import UsageError
from ebrig.core.files.trees import reached_without_links
from ebrig.core.process import Watch
from ebrig.core.request import GitOptions
from ebrig.core.run_directory import REPORT, RunDirectory, read_record
from ebrig.core.text import plain_name
from ebrig.easybuild.git import Repository
from ebrig.matrix import views
from ebrig.matrix.cell import VERDICTS
from ebrig.matrix.report import MatrixReport
from ebrig.reports import markdown
from ebrig.reports.github import posting
from ebrig.reports.github.posting import Run, Subject

_MOST_ROWS = 100


def subject_in(path: Path) -> Subject:
    """From a run directory, a matrix's directory, the JSON report of either, or `-`."""
    folder = RunDirectory.of(path).path
    is_a_matrix = path.name == views.JSON or ((path / views.JSON).exists() and not (path / REPORT).exists())
    if not is_a_matrix:
        return Subject([Run(load_report(path), folder)], None if str(path) == "-" else folder)
    matrix = read_record(MatrixReport, folder / views.JSON)
    if any(cell.status in ("pending", "running") for cell in matrix.cells):
        remedy = "Collect them with the command that submitted them, or with ebrig matrix --collect."
        raise UsageError(f"Some jobs of {folder} have not ended.", remedy)
    if matrix.status not in VERDICTS or not matrix.cells:
        reason = f"its status is {matrix.status}" if matrix.cells else "it has no cells"
        raise UsageError(f"This matrix cannot be posted: {reason}.")
    cells = sorted(matrix.cells, key=lambda cell: (cell.has_passed, cell.status not in VERDICTS))
    runs = []
    for name in (str(cell.directory) for cell in cells if cell.status in VERDICTS):
        # The matrix may be someone else's, and what it names is about to be published.
        if name.startswith("/") or ".." in name.split("/") or not reached_without_links(folder, name):
            raise UsageError(f"{folder} does not hold the run {name}.", "Get a complete copy of the matrix.")
        runs.append(Run(load_report(folder / name), folder / name))
    table = templating.render(
        "report/systems.md.j2",
        matrix=matrix,
        cells=cells,
        most=_MOST_ROWS,
        # No text from a log, which could pass for a report of its own.
        name=lambda text: markdown.escaped(plain_name(str(text))[:80]),
    )
    return Subject(runs, folder, table, len(cells))


def post(
    subject: Subject, pull_request: int | None, options: GitOptions, dry_run: bool = False
) -> dict[str, Any]:
    heads: dict[tuple[str, int], str | None] = {}
    for change in (change for run in subject.runs for change in run.report.changes):
        if change.pull_request and change.repository in ("easyconfigs", "easyblocks") and not dry_run:
            if (key := (change.repository, change.pull_request)) not in heads:
                repository = Repository(change.repository, options, Watch(lambda _: None, lambda: None))
                heads[key] = repository.peek(f"refs/pull/{change.pull_request}/head")
            change.has_later_commits = heads[key] != change.commit if heads[key] else change.has_later_commits
    return posting.post(subject, pull_request, options, dry_run)
