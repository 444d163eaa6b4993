"""The closing words of a command."""

import shlex
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from ebrig.core.errors import EbrigError
from ebrig.core.report import Finding, Report
from ebrig.core.text import duration, printable

_MOST_FINDINGS = 10


def show_error(error: EbrigError) -> None:
    lines = [f"Error: {error.message}", *(f"  | {line}" for line in error.evidence), error.remedy]
    print(printable("\n".join(filter(None, lines))), file=sys.stderr)


def say(lines: Iterable[str]) -> None:
    print(printable("\n".join(lines)))


def finding_lines(finding: Finding, *details: str) -> list[str]:
    below = [*details, *(f"| {line}" for line in finding.evidence), finding.advice]
    return ["", finding.message, *(f"  {line}" for line in below if line)]


def lines_of(findings: Iterable[Finding]) -> list[str]:
    return [line for finding in findings for line in finding_lines(finding)]


def isolating(*sides: str | Path) -> str:
    return f"To find and prove the cause: {shlex.join(['ebrig', 'isolate', *map(str, sides)])}"


def show_report(report: Report) -> None:
    assert report.run
    directory = Path(report.run.directory)
    lines = []
    for finding in report.findings[:_MOST_FINDINGS]:
        about = [b for b in report.builds if b.easyconfig == finding.easyconfig and b.status != "skipped"][:1]
        lines += finding_lines(
            finding, *(f"Command: {b.failed_command.text}" for b in about if b.failed_command)
        )
        lines += [f"  Log: {directory / build.log}" for build in about if build.log]
    if len(report.findings) > _MOST_FINDINGS:
        lines += ["", f"The report has {len(report.findings) - _MOST_FINDINGS} more findings."]
    took = duration((report.run.finished - report.run.started).total_seconds())
    lines += ["", f"Status: {report.status} ({report.succeeded} of {report.total} succeeded, {took})"]
    lines += [f"Report: {directory / 'report.md'}"]
    say(lines)


def show_table(rows: Sequence[Mapping[str, Any]]) -> None:
    if rows:
        say(table_lines(rows))


def table_lines(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    """Plain columns, never cut short: their values get pasted into commands."""
    if not rows:
        return []
    cells = [[name.upper() for name in rows[0]], *([printable(str(v)) for v in row.values()] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return [
        "  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip()
        for line in cells
    ]
