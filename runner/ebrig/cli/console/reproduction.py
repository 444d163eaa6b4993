"""What `reproduce`, `diagnose` and `compare` print."""

import sys
import textwrap

from ebrig.cli.console.results import finding_lines, isolating, lines_of, say, show_report, show_table
from ebrig.core.text import at_most, counted
from ebrig.reports.comparison import describe
from ebrig.reports.diagnosis import Diagnosis
from ebrig.reproduce.comparing import Compared
from ebrig.reproduce.exactness import OF_A_LOCK
from ebrig.reproduce.result import Reproduction

_MOST_TESTS = 30
_MOST_OF_A_KIND = 20
_WIDEST_CELL = 48


def show_choice(summary: Reproduction) -> None:
    lines = [f"Their report (number {summary.picked}): {describe(summary.theirs)}"]
    lines += lines_of(summary.known)
    lines += _failed_tests([test for build in summary.theirs.builds for test in build.failed_tests])
    say([*lines, ""])
    show_table(
        [vars(row) | {"theirs": _cell(row.theirs), "ours": _cell(row.ours)} for row in summary.fidelity]
    )
    say(["", f"The build: {summary.command}"])
    sys.stdout.flush()


def show_verdict(result: Reproduction) -> None:
    assert result.report
    show_report(result.report)
    if inexact := [row for row in result.fidelity if row.aspect in OF_A_LOCK and row.match == "different"]:
        say(["Not as in their lock:", *(f"  {row.aspect}: {row.note}" for row in inexact)])
    say([f"Verdict: {result.verdict}. {result.reason}"])
    if result.identical is not None:
        differing = f"not identical, with {counted(len(result.differences), 'difference')}."
        say([f"Files: {'identical.' if result.identical else differing}"])
    if result.report.status == "failed" and result.report.run:
        say([isolating(result.report.run.directory)])


def show_diagnosis(diagnosis: Diagnosis) -> None:
    where = [diagnosis.easyconfig, diagnosis.step and f"the {diagnosis.step} step"]
    lines = [f"In {', '.join(filter(None, where))}:"] if any(where) else []
    for finding in diagnosis.findings:
        lines += finding_lines(finding.replace(message=f"{finding.kind}: {finding.message}"))
    lines += _failed_tests(diagnosis.failed_tests)
    print_from = 1 if lines[:1] == [""] else 0
    say(lines[print_from:] if diagnosis.findings else ["No failure was found."])


def show_comparison(compared: Compared) -> None:
    say([*(f"{n:3}  {each.description} ({each.source})" for n, each in enumerate(compared.reports, 1)), ""])
    unlisted: set[str] = set()
    for kind in ("variable", "package"):
        aspects = [each.aspect for each in compared.differences if each.aspect.startswith(f"{kind} ")]
        unlisted.update(aspects[_MOST_OF_A_KIND:])
    for difference in (each for each in compared.differences if each.aspect not in unlisted):
        having: dict[str, list[str]] = {}
        for number, value in enumerate(difference.values, 1):
            having.setdefault(value or "unknown", []).append(str(number))
        say(
            [
                f"{difference.aspect}:",
                *(f"  {', '.join(numbers)}: {value}" for value, numbers in having.items()),
            ]
        )
    if unlisted:
        print(f"{len(unlisted)} more variables or packages differ; --json lists them.")
    if not compared.differences:
        print("The reports show no difference.")
    statuses = {each.status for each in compared.reports}
    if separating := [each for each in compared.separating if each.aspect not in unlisted]:
        lines = [
            f"  {each.aspect}: {' or '.join(each.failing)} fails, {' or '.join(each.passing)} passes"
            for each in separating
        ]
        say(["", "What separates the failing from the passing (correlation, not proof of a cause):", *lines])
    elif "failed" in statuses and statuses & {"success", "partial"}:
        say(["", "No single difference separates the failing reports from the passing ones."])
    sides = [
        [each.source for each in compared.reports if each.status in wanted and each.source != "-"]
        for wanted in (("success", "partial"), ("failed",))
    ]
    if all(sides):
        say(["", isolating(*dict.fromkeys(each[0] for each in sides))])


def _failed_tests(tests: list[str]) -> list[str]:
    return ["", "Failed tests:", *(f"  {test}" for test in at_most(_MOST_TESTS, tests))] if tests else []


def _cell(value: str | None) -> str:
    return (
        textwrap.shorten(value, _WIDEST_CELL, placeholder=" ...")
        if value and " " in value
        else value or "unknown"
    )
