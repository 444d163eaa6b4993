"""`ebrig plan`: the first three steps of a build, and what they found."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from ebrig.builds.plan_summary import PlanSummary, summary_of
from ebrig.builds.planning import plan_run
from ebrig.builds.run import Run
from ebrig.core.errors import HostError
from ebrig.core.host import emulation, machine
from ebrig.core.progress import PhasesOnly, Progress
from ebrig.core.request import BuildRequest


@dataclass(frozen=True)
class Planning:
    run: Run
    declared_arch: str | None  # if this host cannot run the one that was asked for


def plan(request: BuildRequest, progress: Progress) -> PlanSummary:
    if request.options.executor != "local":
        from ebrig.builds.cluster import attending as cluster  # slow to load

        return cluster.plan(request, progress)
    with planning(request, progress) as here:
        keyed = plan_run(here.run, here.declared_arch, only_shows=True).plan
        return summary_of(here.run, keyed, here.declared_arch)


@contextmanager
def planning(request: BuildRequest, progress: Progress) -> Iterator[Planning]:
    """A run that leaves no report."""
    options, declared_arch = request.options, None
    if not (options.image or options.recipe or _can_run(str(options.arch))):
        declared_arch = options.arch
        request = request.with_options(arch=machine.architecture(), optarch=None, compile_for=None)
    run = Run.without_report(
        request.with_options(slurm_env=False, executor="local"), "plan", PhasesOnly(progress)
    )
    logs_are_wanted = bool(options.out)
    try:
        with run.watchdog.catching_signals(), run.using_cache():
            yield Planning(run, declared_arch)
    except HostError:
        logs_are_wanted = True  # its message names one
        raise
    finally:
        if not logs_are_wanted:
            run.directory.release()


def _can_run(arch: str) -> bool:
    try:
        emulation.check(arch)
    except HostError:
        return False
    return True
