"""The four files that tell of a whole matrix."""

from collections.abc import Sequence
from pathlib import Path

from ebrig import templating
from ebrig.model.report import Build, Report
from ebrig.reports import html, junit, markdown
from ebrig.reports.matrix import MatrixReport, failures
from ebrig.store.publishing import write_atomically

JSON = "matrix.json"
_LONGEST_COMMENT = 60_000  # GitHub takes 65,536 characters


def save(matrix: MatrixReport, reports: Sequence[Report], folder: Path) -> None:
    """`reports` has one for each cell."""
    suites = {cell.name: report for cell, report in zip(matrix.cells, reports, strict=True)}
    write_atomically(folder / "junit.xml", junit.render_all(suites))
    write_atomically(folder / "matrix.md", as_markdown(matrix))
    write_atomically(folder / "matrix.html", html.of_matrix(matrix))
    write_atomically(folder / JSON, as_json(matrix))


def as_json(matrix: MatrixReport) -> str:
    of_a_build = {
        "easyconfig",
        "requested",
        "status",
        "failed_step",
        "started",
        "seconds",
        "log",
        "failed_tests",
    }
    left_out = {"builds": {"__all__": Build.model_fields.keys() - of_a_build}}
    return matrix.model_dump_json(indent=2, exclude={"cells": {"__all__": left_out}}) + "\n"


def as_markdown(matrix: MatrixReport) -> str:
    """With as many cells and failures as fit in a comment."""
    cells = sorted(matrix.cells, key=lambda cell: (cell.has_passed, cell.is_excused))
    causes = failures(cells)
    for most in (100, 30, 10, 3, 1):
        text = templating.render(
            "report/matrix.md.j2",
            matrix=matrix,
            cells=cells,
            failures=causes,
            most=most,
            text=markdown.escaped,
            fenced=markdown.fenced,
        )
        if len(text) <= _LONGEST_COMMENT:
            break
    return text
