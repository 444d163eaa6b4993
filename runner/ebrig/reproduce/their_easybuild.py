"""Which EasyBuild they ran, or the best guess at it."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime

from ebrig.core.report import Posted, Report
from ebrig.core.text import timestamp, version_numbers
from ebrig.easybuild import history
from ebrig.easybuild.git import BRANCH

_VERSION = re.compile(r"(?P<release>\d+\.\d+\.\d+)(?P<early>[\w.]*?)(?:-r(?P<commit>[0-9a-f]{7,40}))?")
# The GCC easyblock of later releases does not run on Python 2.
_LAST_FOR_PYTHON_2 = "4.9.2"


@dataclass(frozen=True)
class Version:
    choice: str  # a value of --easybuild
    release: str  # the nearest to it
    guessed_from: str | None = None


def choose(
    report: Report, date: datetime | None, easyconfigs: Sequence[str], has_git: Callable[[], bool] | None
) -> Version:
    """`has_git` tells whether the repositories can be reached; it is None once they have let us down."""
    info = report.easybuild
    framework, easyblocks = (
        _VERSION.fullmatch(text or "") for text in (info.version, info.easyblocks_version)
    )
    commits = info.commits or [each["commit"] for each in (framework, easyblocks) if each and each["commit"]]
    known = list(history.releases())
    stated = framework["release"] if framework else None
    if stated and version_numbers(stated) < version_numbers(known[0]):
        return Version(known[0], known[0], f"the oldest release that ebrig runs, as theirs is {stated}")
    if stated and has_git and len(commits) > 1 and re.fullmatch(r"[0-9a-f,]+", ",".join(commits)):
        return Version(",".join(commits), stated)
    if stated and framework and not framework["early"]:
        return Version(stated, stated)

    fitting = _fitting_layout(report.posted or Posted())
    if stated:
        ranked, basis = _nearest_first(known, stated), f"the release that followed their {stated}"
    elif date:
        ranked, basis = _nearest_first(fitting, _release_of(date)), "the report's date"
    else:
        ranked, basis = fitting[::-1], "the comment's layout"
    if not date and (report.system.python or "").startswith("2."):
        ranked.sort(key=lambda release: version_numbers(release) > version_numbers(_LAST_FOR_PYTHON_2))
    is_in_reach = date and date.date() >= history.releases()[known[0]]
    if date and is_in_reach and (stated or _release_of(date) in fitting) and has_git and has_git():
        return Version(f"{BRANCH}@{timestamp(date)}", ranked[0], "the report's date")
    ranked += [release for release in _nearest_first(known, ranked[0]) if release not in ranked]
    resolving = _resolving(easyconfigs)
    best = next((release for release in ranked if release in resolving), ranked[0])
    return Version(best, best, basis if best == ranked[0] else f"{basis} and what resolves the easyconfig")


def _fitting_layout(posted: Posted) -> list[str]:
    since, before = version_numbers(posted.layout_since or "0"), version_numbers(posted.layout_before or "99")
    known = list(history.releases())
    fitting = [release for release in known if since <= version_numbers(release) < before]
    return fitting or [release for release in known if since <= version_numbers(release)][:1] or known[-1:]


def _release_of(date: datetime) -> str:
    """The next release has all that develop had then, unless it is a new major version."""
    known = list(history.releases())
    out = [release for release, day in history.releases().items() if day < date.date()]
    following = known[len(out) :][:1]
    return following[0] if following and (not out or following[0][0] == out[-1][0]) else out[-1]


def _nearest_first(releases: Sequence[str], wanted: str) -> list[str]:
    known = list(history.releases())
    place = sum(version_numbers(release) < version_numbers(wanted) for release in known)
    return sorted(
        releases, key=lambda release: (release[0] != wanted[0], abs(known.index(release) - place - 0.1))
    )


def _resolving(easyconfigs: Sequence[str]) -> set[str]:
    """The releases that ship each of them, or at least the toolchain of one that none ships."""
    releases = set(history.releases())
    for name in easyconfigs:
        shipping = history.shipping(name.rpartition("/")[2]) or history.shipping(
            history.toolchain_of(name) or ""
        )
        releases &= set(shipping) or releases
    return releases
