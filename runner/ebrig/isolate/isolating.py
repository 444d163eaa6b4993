"""`ebrig isolate`: read both sides, confirm them here, search, and say what was found."""

import math
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from ebrig.core.errors import UsageError
from ebrig.core.process import Watchdog
from ebrig.core.progress import Progress, Questions
from ebrig.core.report import Finding, Report
from ebrig.core.request import Options
from ebrig.core.settings import load_options
from ebrig.images.selection import options_with_system
from ebrig.isolate import directory, setups, wording
from ebrig.isolate.investigation import Investigation
from ebrig.isolate.result import Estimate, Isolation
from ebrig.isolate.sides import Side, SideReader
from ebrig.isolate.trials import TrialRunner
from ebrig.reports import comparison
from ebrig.reproduce.attempt import Chooser, Overrides
from ebrig.reproduce.reading import ReportReader, add_log
from ebrig.reproduce.reproducing import confirm_emulation

_TRIES_FOR_A_PASSING_SIDE = 3


@dataclass(frozen=True)
class IsolateRequest:
    sources: Sequence[str]  # the passing side and the failing one, or the failing one alone
    overrides: Overrides
    their_log: Path | None
    repeat: int
    budget: float | None
    is_dry_run: bool


def isolate(request: IsolateRequest, progress: Progress, questions: Questions) -> Isolation:
    options, watchdog = load_options(request.overrides.flags), Watchdog(request.budget)
    overrides = request.overrides.checked(options)
    flags = {name: value for name, value in overrides.flags.items() if name != "out"}
    reader = SideReader(
        replace(overrides, flags=flags), Chooser(options, progress, watchdog), request.is_dry_run
    )
    passing, failing = _read_sides(request, ReportReader(options, progress), reader)
    names, sides = shlex.split(failing.setup[setups.TARGET]), list(filter(None, [passing, failing]))
    subject = " ".join(Path(name).name.removesuffix(".eb") for name in names)
    investigation = Investigation(subject or "It", passing, failing, reader.requests, request.repeat)
    for finding in _not_given_again(
        sides, options_with_system(reader.requests.settings | {"os": failing.setup.get(setups.OS)})
    ):
        progress.warning(finding)
    if request.is_dry_run:
        return investigation.result.replace(estimate=_estimate(investigation, request.repeat))
    confirm_emulation(options.replace(arch=failing.arch), names, questions)
    images = {side.setup.get(setups.OS): side.report.image for side in sides if side.report.image}
    with directory.claimed(options.out, subject) as out, watchdog.catching_signals():
        runner = TrialRunner(reader.requests, out, progress, watchdog, images, options.jobs)
        result = investigation.carry_out(runner, progress).replace(directory=str(out))
        directory.save(result, out)
    return result


def _read_sides(
    request: IsolateRequest, reports: ReportReader, reader: SideReader
) -> tuple[Side | None, Side]:
    if not 1 <= len(request.sources) <= 2 or list(request.sources) == ["-", "-"]:
        raise UsageError("isolate takes one or two reports.", "Write: ebrig isolate PASSING FAILING")
    threads = [reports.read(source) for source in request.sources]
    failed = _last(
        [each for each in threads[-1].named if each.status == "failed"], "failed", request.sources[-1]
    )
    reports.follow(failed)
    if request.their_log:
        add_log(failed, request.their_log)
    passed = None
    if len(threads) == 2:
        passed = _last(list(filter(_has_a_pass, threads[0].named)), "passed", request.sources[0])
    elif nearest := comparison.nearest_passing(failed, threads[0].reports):
        passed = threads[0].reports[nearest[0]]
    if passed:
        reports.follow(passed)
    failing = reader.failing(failed, threads[-1].run, passed)
    return reader.passing(passed, threads[0].run, failing) if passed else None, failing


def _has_a_pass(report: Report) -> bool:
    """In a run, something else may have failed."""
    has_built = any(build.requested and build.status == "built" for build in report.builds)
    return comparison.passed(report) or bool(report.run and has_built)


def _last(reports: Sequence[Report], how: str, source: str) -> Report:
    if not reports:
        remedy = "Give the run that passed first, and the one that failed last."
        raise UsageError(f"{source} has no report that {how}.", remedy)
    return reports[-1]


def _not_given_again(sides: Sequence[Side], options: Options) -> Iterator[Finding]:
    """Without a stack, for one, the trials would build a whole toolchain."""
    left_out = dict.fromkeys(flag for side in sides if side.is_a_run for flag in side.left_out)
    if lacking := [flag for flag in left_out if not getattr(options, flag[2:].replace("-", "_"), True)]:
        message = f"The runs had {wording.listed(lacking)}, which ebrig never takes from a run directory."
        yield Finding(kind="left-out", message=message, advice="If the builds need that, give it again.")


def _estimate(investigation: Investigation, repeat: int) -> Estimate:
    """For one cause. The first trial of each half of the proof is part of the search."""
    found = investigation.differences
    searching = math.ceil(math.log2(len(found) or 1)) + (
        0 if investigation.passing else _TRIES_FOR_A_PASSING_SIDE
    )
    searching += max((math.ceil(math.log2(len(each.values) - 1)) for each in found), default=0)
    builds, failed = 2 + searching + 2 * repeat, investigation.failing.build
    if not (failed and failed.seconds):
        return Estimate(builds=builds, hours=None)
    costly = sum(not each.leaves_dependencies_cached for each in found) / (len(found) or 1)
    dependencies = investigation.seconds_of_dependencies()
    # A trial that passes goes through the whole step, which the failure may have cut short.
    passed = investigation.passing.build if investigation.passing else None
    steps = [step.name for step in passed.steps] if passed else []
    reached = steps.index(failed.failed_step) + 1 if failed.failed_step in steps else 0
    passing = sum(step.seconds for step in passed.steps[:reached]) if passed else 0
    seconds = (
        builds * (failed.seconds + max(failed.seconds, passing)) / 2
        + math.ceil((searching + 2 * repeat) * costly) * dependencies
    )
    return Estimate(builds=builds, hours=round(seconds / 3600, 3))
