"""Which files plain eb has installed. It keeps no list, so only times can show that.

A copy may keep its source's time of modification, but its time of change is new, and its folder is modified.
"""

import os
import re
from collections.abc import Iterable
from email.utils import mktime_tz, parsedate_tz
from pathlib import Path

from ebrig.easybuild import run_records

_RECORDS = re.compile(rf"easybuild/({run_records.USUAL}|ebrig-\w+\.json)(/.*)?")
_COPIED_LAST = (".eb", ".patch", ".diff")
_SECONDS_OF_SLACK = 2  # a log is written on another filesystem, by another clock
_END_IN_A_REPORT = re.compile(r"^ \* end: (.+)", re.MULTILINE)
_SECONDS_TO_WRITE_A_REPORT = 10


def not_shown_to_be_installed(installation: Path, paths: Iterable[Path]) -> list[Path]:
    others = {p: p.lstat() for p in paths if not _RECORDS.fullmatch(p.relative_to(installation).as_posix())}
    if _has_lost_its_times(records := installation / "easybuild"):
        return list(others)
    started, ended, slack = _time_of_the_build(records)
    last_run = max([ended, *_times(records, "*.log*")]) + _SECONDS_OF_SLACK
    earliest = started or ended - slack

    def is_of_the_build(time: float) -> bool:
        return earliest <= time <= ended + slack

    def has_gained_nothing(folder: Path) -> bool:
        """An older folder may be one that the build unpacked, or one that the site brought."""
        time = folder.lstat().st_mtime
        if time >= earliest or folder == installation:
            return (started or 0) <= time <= ended + slack
        return has_gained_nothing(folder.parent)

    unchanged = {path for path, status in others.items() if earliest <= status.st_ctime <= ended}

    def is_shown(path: Path, status: os.stat_result) -> bool:
        if path.parent == records and path.suffix in _COPIED_LAST:
            return (status.st_ctime if unchanged else status.st_mtime) <= last_run
        is_in_place = status.st_mtime <= ended + slack and has_gained_nothing(path.parent)
        if unchanged:
            return path in unchanged or (is_in_place and is_of_the_build(status.st_mtime))
        # A copy of the tree, or a chmod of it all, has left no time of change as it was.
        return is_in_place or is_of_the_build(status.st_mtime)

    return [path for path, status in others.items() if not is_shown(path, status)]


def _has_lost_its_times(folder: Path) -> bool:
    """As after cp -r, which makes the site's files as old as the others. A test report knows its true age."""
    for report in filter(Path.is_file, folder.glob("*_test_report.md")):
        line = _END_IN_A_REPORT.search(report.read_text("latin-1"))
        end = parsedate_tz(line[1]) if line else None
        if end and report.lstat().st_mtime > mktime_tz(end) + _SECONDS_TO_WRITE_A_REPORT:
            return True
    return False


def _time_of_the_build(folder: Path) -> tuple[float | None, float, int]:
    """Its start, its end, and how far that may be off. A later eb --skip may follow the site's own files."""
    # EasyBuild writes reprod/ first, and the test report last.
    started = min(_times(folder, "reprod*/*.eb"), default=None)
    if reports := _times(folder, "*_test_report.md"):
        return started, min(reports), 0
    return (
        started,
        min(_times(folder, "*.log*"), default=max(_times(folder, "*"), default=0)),
        _SECONDS_OF_SLACK,
    )


def _times(folder: Path, pattern: str) -> list[float]:
    return [path.lstat().st_mtime for path in folder.glob(pattern)]
