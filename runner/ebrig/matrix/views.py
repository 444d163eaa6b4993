"""The views of a matrix report. The HTML page also serves for a single run."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path
from urllib.parse import quote

from ebrig.core import templating
from ebrig.core.choices import AXES
from ebrig.core.files.publishing import write_atomically
from ebrig.core.report import Build, Report
from ebrig.core.text import duration, printable, timestamp
from ebrig.matrix.report import CellResult, MatrixReport, failures, result_of
from ebrig.reports import junit, markdown

# Each state has a sign and a word of its own, so that none is told by colour alone.
_MARKS = {
    **dict.fromkeys(["success", "built"], ("pass", "✓")),
    "cached": ("pass", "="),
    **dict.fromkeys(["partial", "stopped"], ("doubt", "◐")),
    "failed": ("fail", "✕"),
    "error": ("doubt", "!"),
    "interrupted": ("doubt", "■"),
    "skipped": ("none", "↷"),
}
_NO_VERDICT = ("none", "○")
_TICK_SECONDS = (1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 14400, 21600, 43200, 86400)
JSON = "matrix.json"
_OF_A_BUILD = (
    "easyconfig",
    "requested",
    "status",
    "failed_step",
    "started",
    "seconds",
    "log",
    "failed_tests",
)
_LONGEST_COMMENT = 60_000  # GitHub takes 65,536 characters


@dataclass(frozen=True)
class _Bar:
    build: Build
    lane: int  # builds that ran side by side lie below each other
    left: float  # per cent
    width: float


def of_run(report: Report) -> str:
    system = (
        report.image and report.image.os
    ) or f"{report.system.os_name or 'unknown'} {report.system.os_version or ''}"
    cell = result_of(
        report, name=system.strip(), os=system, arch=report.system.arch, easybuild=report.easybuild.version
    )
    return _page(MatrixReport(status=report.status, cells=[cell]), report)


def _page(matrix: MatrixReport, run: Report | None) -> str:
    cells, causes = matrix.cells, failures(matrix.cells)
    timeline = _Timeline(cells)
    page = templating.render(
        "report/page.html.j2",
        matrix=matrix,
        run=run,
        rows=_rows(cells, everything=run is not None),
        varying=[a for a in AXES if a == "os" or len({getattr(cell, a) for cell in cells}) > 1],
        axes=AXES,
        failures=causes,
        cause_numbers={
            (cell.name, cause.build and cause.build.easyconfig): number
            for number, cause in enumerate(causes, 1)
            for cell in cause.cells
        },
        timeline=timeline if timeline.start else None,
        mark=lambda status: _MARKS.get(status, _NO_VERDICT),
        link=_link,
        duration=duration,
        timestamp=timestamp,
    )
    return printable(page)


def _rows(cells: Sequence[CellResult], everything: bool) -> list[tuple[str, bool, list[Build | None]]]:
    """What was asked for, then the dependencies that failed somewhere."""
    tables = [{b.easyconfig: b for b in sorted(c.builds, key=lambda b: b.status == "failed")} for c in cells]
    builds = [build for cell in cells for build in cell.builds]
    asked = dict.fromkeys(build.easyconfig for build in builds if build.requested is not False)
    others = dict.fromkeys(build.easyconfig for build in builds if everything or build.status == "failed")
    return [(name, name in asked, [table.get(name) for table in tables]) for name in asked | others]


def _link(cell: CellResult, path: str) -> str:
    """Always a relative one, whatever a report says."""
    return "./" + quote("/".join(filter(None, [cell.directory, path])), errors="replace")


class _Timeline:
    def __init__(self, cells: Sequence[CellResult]) -> None:
        spans = [_span(build) for cell in cells for build in cell.builds if build.started]
        self.start = min((start for start, _ in spans), default=None)
        self._seconds = (
            max(1.0, (max(end for _, end in spans) - self.start).total_seconds()) if self.start else 1.0
        )

    def ticks(self) -> list[tuple[float, int]]:
        step = next((each for each in _TICK_SECONDS if self._seconds / each <= 8), int(self._seconds / 8))
        return [(100 * at / self._seconds, at) for at in range(0, int(self._seconds * 0.95) + 1, step)]

    def bars(self, cell: CellResult) -> list[_Bar]:
        assert self.start
        bars: list[_Bar] = []
        free_at: dict[int, datetime] = {}
        for build in sorted((build for build in cell.builds if build.started), key=_span):
            start, end = _span(build)
            slack = timedelta(seconds=0.05)
            lane = next((lane for lane, at in free_at.items() if at <= start + slack), len(free_at))
            free_at[lane] = end
            left, width = (
                (each).total_seconds() * 100 / self._seconds for each in (start - self.start, end - start)
            )
            bars.append(_Bar(build, lane, left, width))
        return bars


def _span(build: Build) -> tuple[datetime, datetime]:
    assert build.started
    start = build.started.astimezone()
    return start, start + timedelta(seconds=build.seconds or 0)


def save(matrix: MatrixReport, reports: Sequence[Report], folder: Path) -> None:
    """`reports` has one for each cell."""
    suites = {cell.name: report for cell, report in zip(matrix.cells, reports, strict=True)}
    write_atomically(folder / "junit.xml", junit.render_all(suites))
    write_atomically(folder / "matrix.md", as_markdown(matrix))
    write_atomically(folder / "matrix.html", _page(matrix, None))
    write_atomically(folder / JSON, as_json(matrix))


def as_json(matrix: MatrixReport) -> str:
    left_out = {"builds": {"__all__": Build.model_fields.keys() - set(_OF_A_BUILD)}}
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
