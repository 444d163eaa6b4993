"""Why two versions of a file differ, and where. A cause is named only if the bytes show it."""

import os
import re
import time
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from ebrig.builds.sameness.parts import Part, parts_of
from ebrig.core.report import Cause

Explanation = tuple[Cause, str]
_DEEPEST = 5
_MOST_COMPARED = 4 << 20
_BEFORE = 200
_DAY = 86400
_LONGEST_STEP = 1800  # from a time of day that a file records to when it is written, as a rule
_EPOCH = rb"(?<!\d)([12]\d{9})(?:\d{3}){0,3}(?!\d)"
_TIMES = (
    rb"\d\d:\d\d:\d\d(?:\.\d+)?",
    rb"20\d\d[-/.]?[01]\d[-/.]?[0-3]\d(?:[T_ -]?\d{4,6})?",
    rb"\b[0-3]\d[-/.][0-3]\d[-/.](?:20)?\d\d\b",
    rb"(?:\d\d? )?\b(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]* +\d+",
    rb"\b(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)(?:[a-z]{0,3}day)?\b",
    _EPOCH + rb"(?:\.\d+)?",
)
_SIGNS: dict[Cause, re.Pattern[bytes]] = {
    "host": re.compile(rb"(?<!\S)(?:-j ?|--parallel[= ]|--jobs[= ])\d+\b"),
    "path": re.compile(rb"/tmp/[\w.-]{6,}[\w./-]*|\b(?:tmp\.?|cc|eb-)(?=\w*[A-Z\d_])\w{6,10}\b"),
    "time": re.compile(b"|".join(_TIMES)),
}
_FIXED_FOLDERS = re.compile(rb"/tmp/eb-[0-9a-f]{8}(/[\w-]*[0-9a-f]{8}\b)*")  # the agent's, in every build
_DATE_FORMATS = ("%Y-%m-%d", "%Y%m%d", "%Y/%m/%d", "%b %e %Y", "%d %b %Y", "%a %b %e", "%m/%d/%y")


class Clues(NamedTuple):
    """What is known of the second build."""

    hosts: Collection[str]  # its host's name, kernel and numbers of cores
    time: float


def explain(first: bytes, second: bytes, clues: Clues, depth: int = 0) -> Explanation:
    old, new = (parts_of(each) if depth < _DEEPEST else [] for each in (first, second))
    if old and new and (found := list(_among_parts(old, new, clues, depth))):
        return next((each for each in found if each[0] != "unknown"), found[0])
    at = _common_length(first, second)
    start = max(0, at - _BEFORE)
    cause = in_text(
        first[start : start + _MOST_COMPARED], second[start : start + _MOST_COMPARED], clues.hosts
    )
    if cause == "unknown" and _holds_its_time(second, at, clues.time):
        cause = "time"
    return cause, _place(second, at)


def in_text(first: bytes, second: bytes, hosts: Collection[str]) -> Cause:
    if any(second.count(each.encode()) > first.count(each.encode()) for each in hosts if not each.isdigit()):
        return "host"
    texts = [_strings(each) for each in (first, second)]
    for cause, sign in _SIGNS.items():
        old, new = (Counter(match[0] for match in sign.finditer(each)) for each in texts)
        if old != new:
            return cause
    words = [re.findall(rb"[\w.+/-]+", each) for each in (first, second)]
    if added := Counter(words[1]) - Counter(words[0]):
        is_a_number_of_cores = b"\0" not in second and all(each.decode() in hosts for each in added)
        return "host" if is_a_number_of_cores else "unknown"
    is_reordered = words[0] != words[1] and (len(words[0]), len(first)) == (len(words[1]), len(second))
    return "order" if is_reordered else "unknown"


def guess(content: bytes, clues: Clues, depth: int = 0) -> Explanation | None:
    """With only one of the two at hand, the first sign in it of when or where it was built."""
    if depth < _DEEPEST and (parts := parts_of(content)):
        for part in parts:
            if found := guess(part.content, clues, depth + 1):
                return found[0], f"in {part.name}, {found[1]}"
        dated = (part for part in parts if abs(part.time - clues.time) < 2 * _DAY)
        return next((("time", f"in the time of {part.name}") for part in dated), None)
    days = [time.gmtime(clues.time - earlier) for earlier in (0, _DAY)]
    words: dict[Cause, list[str]] = {
        "time": [time.strftime(form, day) for form in _DATE_FORMATS for day in days],
        "host": [f"make -j {each} " if each.isdigit() else each for each in clues.hosts],
    }
    for match in re.finditer(_EPOCH, content):
        if abs(int(match[1]) - clues.time) < _DAY:
            return "time", _place(content, match.start())
    for cause, sought in words.items():
        if (at := max(content.find(each.encode()) for each in sought)) >= 0:
            return cause, _place(content, at)
    for match in re.finditer(_TIMES[0], content):
        hours, minutes = map(int, match[0].split(b":")[:2])
        if (clues.time - hours * 3600 - minutes * 60) % _DAY < _LONGEST_STEP:
            return "time", _place(content, match.start())
    shown = _SIGNS["path"].search(_FIXED_FOLDERS.sub(b"", _strings(content)))
    return ("path", _place(content, content.find(shown[0]))) if shown else None


def _strings(content: bytes) -> bytes:
    """Among a binary's other bytes, any short pattern turns up by chance."""
    return b"\n".join(re.findall(rb"[ -~]{8,}", content)) if b"\0" in content else content


def _place(content: bytes, at: int) -> str:
    if b"\0" in content[: at + 4096]:
        return f"at byte {at}"
    line = content.count(b"\n", 0, at) + 1
    return f"at line {line}"


def _among_parts(old: Sequence[Part], new: Sequence[Part], clues: Clues, depth: int) -> Iterator[Explanation]:
    names = [[part.name for part in parts] for parts in (old, new)]
    if names[0] != names[1]:
        listed = [os.fsencode("\n".join(each)) for each in names]
        yield in_text(listed[0], listed[1], clues.hosts), "in the list of its parts"
        return
    for a, b in zip(old, new, strict=True):
        if a.content != b.content:
            cause, where = explain(a.content, b.content, clues, depth + 1)
            yield cause, f"in {a.name}, {where}"
        elif a.time != b.time:
            yield "time", f"in the time of {a.name}"
        elif a.owner != b.owner:
            yield "host", f"in the owner of {a.name}"


def _common_length(first: bytes, second: bytes) -> int:
    start = 0
    for step in (1 << 16, 1):
        places = range(start, max(len(first), len(second)), step)
        start = next((at for at in places if first[at : at + step] != second[at : at + step]), start)
    return start


def _holds_its_time(content: bytes, at: int, moment: float) -> bool:
    """As a number of seconds or of their fractions, in the bytes around the first that differs."""
    return any(
        abs(int.from_bytes(content[start : start + size], order) / scale - moment) < _DAY
        for size, scales in ((4, [1]), (8, [1, 10**3, 10**6, 10**9]))
        for start in range(max(0, at - size + 1), at + 1)
        for scale in scales
        for order in ("little", "big")
    )
