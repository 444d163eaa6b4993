"""The functions that Python programs may use."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ebrig.builds import journal, side_by_side
from ebrig.core.process import Watchdog
from ebrig.core.report import Report
from ebrig.core.request import BuildRequest
from ebrig.images.selection import options_with_system
from ebrig.jobs import following
from ebrig.reports import parsing


def build(
    *easyconfigs: str | os.PathLike[str],
    eb_args: Iterable[str] = (),
    resume: str | os.PathLike[str] | None = None,
    **options: Any,
) -> Report:
    """Do what `ebrig build` does, silently. Options are named as in ebrig.toml, and beat the settings.

    A failed build is a report, not an exception. Bad input raises EbrigError. Ctrl-C stops the run,
    which writes its report, and then raises KeyboardInterrupt.
    """
    names = tuple(os.fspath(name) for name in easyconfigs)
    request = BuildRequest(easyconfigs=names, eb_args=tuple(eb_args), options=options_with_system(options))
    request = request.with_eb_args_of_settings().replace(resume=Path(resume).absolute() if resume else None)
    with side_by_side.running({"build": request}) as follower:
        list(following.follow([follower], follower.progress, Watchdog()))
        return side_by_side.report_of(follower, "build")


def parse_reports(text: str) -> list[Report]:
    """Read every EasyBuild test report in a text. Links are not followed."""
    return parsing.parse(text)


def load_report(run: str | os.PathLike[str]) -> Report:
    """Read the report of a run directory, or a report.json."""
    return journal.load_report(Path(run))
