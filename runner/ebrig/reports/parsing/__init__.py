"""Reading EasyBuild's own test reports, of any release, out of whatever text they were pasted in."""

import re
from collections.abc import Iterator

from ebrig.core.errors import UsageError
from ebrig.core.pasted_text import as_typed, plain_lines
from ebrig.core.report import Report
from ebrig.core.text import printable
from ebrig.reports.parsing import comment, full_report, system_info

_QUOTE_MARKS = re.compile(r"^[ \t]*(?:>[ \t]?)+", re.MULTILINE)
_START = re.compile(
    r"(?P<comment>Test report by @)|^(?:Test report for .*\n\s*)?[# \t]*Test result[ \t]*$", re.MULTILINE
)


def parse(text: str, origin: str = "The text", with_system_info: bool = False) -> list[Report]:
    """Every report in it, in order. A reply that quotes an earlier report does not count again.

    With `with_system_info`, a text that holds no report may describe a system instead.
    """
    tidy = as_typed(printable(plain_lines(text)))
    reports: list[Report] = []
    seen = set()
    for report, is_quoted in _reports_in(tidy):
        content = report.model_dump_json()
        if not (is_quoted and content in seen):
            reports.append(report)
        seen.add(content)
    reports = reports or (system_info.read_all(_QUOTE_MARKS.sub("", tidy)) if with_system_info else [])
    if not reports:
        raise nothing_in(origin)
    return reports


def nothing_in(origin: str) -> UsageError:
    return UsageError(
        f"{origin} holds no EasyBuild test report.",
        "Expected a comment that has 'Test report by @' and 'Build succeeded for X out of Y', "
        "a full report, with the heading 'Test result', or the output of eb --show-system-info.",
    )


def _reports_in(text: str) -> Iterator[tuple[Report, bool]]:
    quoted = [bool(_QUOTE_MARKS.match(line)) for line in text.split("\n")]
    text = _QUOTE_MARKS.sub("", text)
    starts = list(_START.finditer(text))
    ends = [*(start.start() for start in starts), len(text)]
    # Someone may have copied a comment without its first line.
    if report := comment.read(text[: ends[0]]):
        yield report, False
    line, position = 0, 0
    for start, end in zip(starts, ends[1:], strict=True):
        line, position = line + text.count("\n", position, start.start()), start.start()
        reader = comment if start["comment"] else full_report
        if report := reader.read(text[position:end]):
            yield report, quoted[line]
