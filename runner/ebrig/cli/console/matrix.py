"""What `matrix` prints."""

import shlex
from collections.abc import Sequence
from pathlib import Path

from ebrig.cli.console.results import finding_lines, isolating, lines_of, say, show_table
from ebrig.core.choices import AXES
from ebrig.core.report import Finding
from ebrig.core.text import at_most, duration
from ebrig.matrix.cell import Cell
from ebrig.matrix.report import MatrixReport, failures

_MOST_CAUSES = 10
_MOST_NAMES = 4


def show_cells(cells: Sequence[Cell]) -> None:
    used = [axis for axis in AXES if any(cell.axes[axis] for cell in cells)]
    rows = [{"cell": cell.name, **{axis: cell.axes[axis] or "-" for axis in used}} for cell in cells]
    notes = [cell.obstacle.message if cell.obstacle else "may fail" * cell.allow_failure for cell in cells]
    if any(notes):
        rows = [row | {"note": note} for row, note in zip(rows, notes, strict=True)]
    show_table(rows)


def show_matrix(matrix: MatrixReport, directory: Path, is_detached: bool) -> None:
    lines = []
    for failure in failures([c for c in matrix.cells if c.status not in ("pending", "running")])[
        :_MOST_CAUSES
    ]:
        lines += finding_lines(failure.finding, f"In {_some([cell.name for cell in failure.cells])}")
    for contrast in matrix.contrasts[:_MOST_CAUSES]:
        between = " and ".join(contrast.nearest or ["the failing", "the passing"])
        if contrast.separating:
            lines += ["", f"{_some(contrast.easyconfigs)}: what separates {between} (not proof of a cause):"]
            lines += [
                f"  {e.aspect}: {_some(e.failing)} fails, {_some(e.passing)} passes" for e in contrast.main
            ]
    say([*lines, *lines_of(matrix.findings), ""])
    rows = [
        {"cell": cell.name, "status": cell.outcome, "time": duration(cell.seconds) if cell.seconds else "-"}
        for cell in matrix.cells
    ]
    show_table(rows)
    out = shlex.quote(str(directory))
    lines = ["", f"Status: {'unfinished' if is_detached else matrix.status} ({matrix.tally})"]
    lines.append(f"Report: {directory / 'matrix.html'}")
    folders = {cell.name: directory / str(cell.directory) for cell in matrix.cells}
    for contrast in matrix.contrasts[:1]:
        failing, passing = contrast.nearest or (contrast.failing[0], contrast.passing[0])
        lines.append(isolating(folders[passing], folders[failing]))
    if matrix.counts.keys() & {"pending", "running"}:
        lines.append(f"To wait for the jobs and collect their reports: ebrig matrix --collect --out {out}")
    elif matrix.counts.keys() & {"error", "interrupted", "not-run"}:
        lines.append(f"To run the cells that have no result yet: ebrig matrix --resume --out {out}")
    say(lines)


def show_prepared(lacking: Sequence[Finding]) -> None:
    say(lines_of(lacking) or ["The cache has all that the cells need."])


def _some(names: Sequence[str]) -> str:
    return ", ".join(at_most(_MOST_NAMES, names))
