"""Choosing the lines that a finding quotes. The telling one is often one that no rule knows."""

import re
from collections.abc import Sequence
from functools import cache
from itertools import pairwise, takewhile

from ebrig.reports.diagnosis.rules import rules
from ebrig.reports.diagnosis.scanner import lines_of

MOST_LINES = 15
_NEARBY_LINES = 80
_MOST_BEFORE_A_CAUSE = 3
_MOST_AFTER = 3
_MOST_AHEAD = 7
_LONGEST_LINE = 400
# A command's output starts after one of these, and EasyBuild's log goes on with the other.
_OUTPUT_STARTS = re.compile(r"and output:$|\(stdout \+ stderr\):$|INFO Starting \w+ step$")
_LOG_GOES_ON = re.compile(r"^== |^ \(at easybuild/")
_OUTPUT_ENDS = re.compile(r"\[end of output\]|^\s*-{40}$|^Target //\S+ failed to build")
_HEADING = re.compile(r"(?i)\W*(?:(?:fatal )?error|caused by):?")


def around(lines: Sequence[str], before: bytes, after: bytes, looks_back: bool) -> list[str]:
    """`lines` are those that a rule knows; the others are the text on either side of the first of them.

    With `looks_back` they only say that something failed, so any unusual line before them may say what.
    """
    earlier = [line for line in lines_before(before) if line not in lines]
    following = _until(_LOG_GOES_ON, lines_of(after)[:_NEARBY_LINES])
    later = _ends_of([line for line in _alarming(following) if line not in lines], _MOST_AFTER)
    room = MOST_LINES - len(later) - min(len(lines), 4) if looks_back else _MOST_BEFORE_A_CAUSE
    telling = _telling(earlier, room, looks_back)
    return _shortened([*telling, *lines[: MOST_LINES - len(telling) - len(later)], *later])


def ahead(lines: Sequence[str], before: bytes, after: bytes) -> list[str]:
    """For `lines` that announce a failed command's output. A verbose tool has printed it before them."""
    later = _telling(
        [line for line in output_after(after) if line not in lines], _MOST_AHEAD, looks_back=True
    )
    earlier = [line for line in lines_before(before) if line not in lines and line not in later]
    room = MOST_LINES - len(later) - len(lines)
    return _shortened([*_telling(earlier, room, looks_back=True), *lines, *later])


def output_after(text: bytes) -> list[str]:
    """The last few lines of a command's output that a tool quotes."""
    return _until(_OUTPUT_ENDS, _until(_LOG_GOES_ON, lines_of(text)))[-_NEARBY_LINES:]


def at_the_end(text: bytes) -> list[str]:
    """Where no rule knows any line."""
    lines = lines_of(text)[-_NEARBY_LINES:]
    lines = [line for line in lines if not re.match(r"== \d{4}-.*? (INFO|DEBUG) ", line)] or lines
    telling = _telling(lines[:-MOST_LINES], _MOST_BEFORE_A_CAUSE, looks_back=False)
    return _shortened([*telling, *lines[len(telling) - MOST_LINES :]])


def lines_before(text: bytes) -> list[str]:
    """The last few, as far as they are of the same command."""
    lines = lines_of(text)[-_NEARBY_LINES:]
    starts = [number + 1 for number, line in enumerate(lines) if _OUTPUT_STARTS.search(line)]
    return lines[max(starts, default=0) :]


def _alarming(lines: Sequence[str]) -> list[str]:
    """A bare heading, such as "Fatal error:", stands for the line below it."""
    found = (
        line
        for above, line in pairwise(["", *lines])
        if _is_unusual(line) and (_joined("alarming").search(line) or _HEADING.fullmatch(above))
    )
    return [line for line in dict.fromkeys(found) if not _HEADING.fullmatch(line)]


def _until(end: re.Pattern[str], lines: Sequence[str]) -> list[str]:
    return list(takewhile(lambda line: not end.search(line), lines))


def _is_unusual(line: str) -> bool:
    return not _joined("routine").search(line) and not _joined("harmless").search(line)


def _telling(lines: Sequence[str], room: int, looks_back: bool) -> list[str]:
    """In their order. Alarming ones are taken first, and then the nearest of the other unusual ones."""
    chosen = set(_ends_of(_alarming(lines), room * 2 // 3 if looks_back else room))
    lines = list(dict.fromkeys(lines))
    if looks_back:
        # As a rule, a check that says no is harmless. The last before an error is its reason.
        failed_check = [line for line in lines[-1:] if line.startswith("checking ")]
        unusual = [line for line in [*filter(_is_unusual, lines), *failed_check] if line not in chosen]
        chosen.update(unusual[len(chosen) - room :])
    return [line for line in lines if line in chosen]


def _ends_of(lines: Sequence[str], count: int) -> list[str]:
    """The first is often the cause of the others, and the last the nearest to the failure."""
    return list(lines) if len(lines) <= count else [*lines[: count // 2], *lines[count // 2 - count :]]


def _shortened(lines: Sequence[str]) -> list[str]:
    # Both ends: a linker names long paths first, and what is wrong with them last.
    half = _LONGEST_LINE // 2
    return [line if len(line) <= _LONGEST_LINE else f"{line[:half]} ... {line[-half:]}" for line in lines]


@cache
def _joined(name: str) -> re.Pattern[str]:
    return re.compile("|".join(getattr(rules(), name)))
