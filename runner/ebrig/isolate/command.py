"""`ebrig isolate`: read both sides, confirm them here, search, and say what was found."""

import math
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from ebrig.core.errors import Interrupted, UsageError
from ebrig.core.process import Watch, Watchdog
from ebrig.core.progress import Progress
from ebrig.core.report import Report
from ebrig.core.settings import load_options
from ebrig.easybuild.git import Repository
from ebrig.isolate import directory, setups
from ebrig.isolate.investigation import Investigation
from ebrig.isolate.result import Estimate, Isolation
from ebrig.isolate.sides import Side, SideReader, failed_build
from ebrig.isolate.trials import TrialRunner
from ebrig.reports import comparison
from ebrig.reproduce.attempt import Overrides
from ebrig.reproduce.reading import ReportReader, Thread, add_log

_TRIES_FOR_A_PASSING_SIDE = 3


@dataclass(frozen=True)
class IsolateRequest:
    sources: Sequence[str]  # the passing side and the failing one, or the failing one alone
    overrides: Overrides
    their_log: Path | None
    repeat: int
    budget: float | None
    is_dry_run: bool


def isolate(request: IsolateRequest, progress: Progress) -> Isolation:
    options, watchdog = load_options(request.overrides.flags), Watchdog(request.budget)
    # As checked, so that "arm64" has become "aarch64".
    flags = {name: getattr(options, name) for name in request.overrides.flags if name != "out"}
    has_git = cache(
        Repository("framework", options, Watch(progress.log, watchdog.check_signals)).is_reachable
    )
    reader = SideReader(replace(request.overrides, flags=flags), has_git)
    passing, failing = _read_sides(request, ReportReader(options, progress), reader)
    subject = " ".join(
        Path(name).name.removesuffix(".eb") for name in shlex.split(failing.setup[setups.TARGET])
    )
    investigation = Investigation(subject or "It", passing, failing, reader.requests, request.repeat)
    if request.is_dry_run:
        return investigation.result.replace(estimate=_estimate(investigation, request.repeat))
    sides = [side for side in (passing, failing) if side]
    images = {side.setup.get(setups.OS): side.report.image for side in sides if side.report.image}
    chose_a_base = any(flags.get(name) for name in ("base_image", "bootstrap", "image", "recipe"))
    with directory.claimed(options.out, subject) as out, watchdog.catching_signals():
        runner = TrialRunner(reader.requests, out, progress, watchdog, {} if chose_a_base else images)
        try:
            investigation.carry_out(runner, progress)
        except Interrupted as interruption:
            investigation.end_early("was interrupted")
            investigation.result.signal = interruption.signal_number
        result = investigation.finished(runner).replace(directory=str(out))
        directory.save(result, out)
    return result


def _read_sides(
    request: IsolateRequest, reports: ReportReader, reader: SideReader
) -> tuple[Side | None, Side]:
    if not 1 <= len(request.sources) <= 2 or list(request.sources) == ["-", "-"]:
        raise UsageError("isolate takes one or two reports.", "Write: ebrig isolate PASSING FAILING")
    threads = [reports.read(source) for source in request.sources]
    failed = _last(threads[-1], "failed", request.sources[-1])
    reports.follow(failed)
    if request.their_log:
        add_log(failed, request.their_log)
    failing = reader.failing(failed, threads[-1].run)
    if len(threads) == 2:
        passed = _last(threads[0], "passed", request.sources[0])
    elif nearest := comparison.nearest_passing(failed, threads[0].reports):
        passed = threads[0].reports[nearest[0]]
    else:
        return None, failing
    reports.follow(passed)
    return reader.passing(passed, threads[0].run, failing), failing


def _last(thread: Thread, how: str, source: str) -> Report:
    """A run in which something else failed is a passing side too, if some build in it passed."""
    fitting = [
        each
        for each in thread.named
        if (each.status == "failed" if how == "failed" else comparison.passed(each))
    ]
    if how == "passed" and not fitting and thread.run:
        fitting = [
            each for each in thread.named if any(b.requested and b.status == "built" for b in each.builds)
        ]
    if not fitting:
        remedy = "Give the run that passed first, and the one that failed last."
        raise UsageError(f"{source} has no report that {how}.", remedy)
    return fitting[-1]


def _estimate(investigation: Investigation, repeat: int) -> Estimate:
    """For one cause. The first trial of each half of the proof is part of the search."""
    found, report = investigation.differences, investigation.failing.report
    searching = math.ceil(math.log2(len(found) or 1)) + (
        0 if investigation.passing else _TRIES_FOR_A_PASSING_SIDE
    )
    searching += max((math.ceil(math.log2(len(each.values) - 1)) for each in found), default=0)
    builds, failed = 2 + searching + 2 * repeat, failed_build(report)
    if not (failed and failed.seconds):
        return Estimate(builds=builds, hours=None)
    costly = sum(not each.leaves_dependencies_cached for each in found) / (len(found) or 1)
    dependencies = investigation.seconds_of_dependencies()
    seconds = builds * failed.seconds + math.ceil(searching * costly) * dependencies
    return Estimate(builds=builds, hours=round(seconds / 3600, 3))
