"""Gathering into the cache, on a connected host, what a job needs in order to run with no network."""

from collections.abc import Iterator
from functools import partial

from ebrig.builds.actions.missing_files import not_at_hand
from ebrig.builds.execute.outcome import Outcome
from ebrig.builds.executing import execute_plan, start_transfers
from ebrig.builds.planning import plan_run
from ebrig.builds.run import Run
from ebrig.cache.sources import SourceCache
from ebrig.core.choices import BATCH_SYSTEMS
from ebrig.core.errors import HostError, UsageError
from ebrig.core.host import emulation, machine
from ebrig.core.plan import Decision, KeyedNode, KeyedPlan
from ebrig.core.process import Watchdog
from ebrig.core.progress import PhasesOnly, Progress
from ebrig.core.report import Finding
from ebrig.core.request import BuildRequest, Options
from ebrig.core.settings.layers import BASE_CHOICES
from ebrig.easybuild import arguments

# These are about the node that builds, and change nothing of what is needed.
_OF_THE_NODE: dict[str, object] = {
    **dict.fromkeys(["optarch", "compile_for", "timeout", "jobs", "work_dir"]),
    "gpus": "none",
    "slurm_env": False,
    "executor": BATCH_SYSTEMS[0],  # all images are then pulled at once
}


def what_shapes_the_needs(request: BuildRequest) -> BuildRequest:
    return request.with_options(**_OF_THE_NODE).replace(resume=None)


def prepare(request: BuildRequest, native: Options, progress: Progress, watchdog: Watchdog) -> list[Finding]:
    """Returns what could not be gathered. `native` has the base of an image that this host can run."""
    request = what_shapes_the_needs(request)
    # Warnings would be about this host, not the one that builds.
    gather = partial(_gather, PhasesOnly(progress), watchdog)
    arch = str(request.options.arch)
    if arch == machine.architecture():
        return gather(request)
    base = {name: getattr(native, name) for name in BASE_CHOICES}
    lacking = gather(request.with_options(arch=machine.architecture(), **base), declared_arch=arch)
    try:
        emulation.check(arch)
    except HostError as error:
        message = f"its image was not built. {error.message}"
        advice = f"Its job will build it, unless you load it with ebrig image load. {error.remedy}"
        return [*lacking, Finding(kind=error.kind, message=message, advice=advice)]
    return lacking + gather(request, with_sources=False)


def _gather(
    progress: Progress,
    watchdog: Watchdog,
    request: BuildRequest,
    declared_arch: str | None = None,
    with_sources: bool = True,
) -> list[Finding]:
    try:
        run = Run.without_report(request.with_options(out=None, push=False), "prepare", progress, watchdog)
    except UsageError as error:
        return [Finding.of(error)]
    lacking: list[Finding] = []
    try:
        with run.using_cache():
            planned = plan_run(run, declared_arch)
            target, plan = planned.target, planned.plan
            start_transfers(run, target.agent.engine, plan).wait_for_all_pulls()
            nodes = list(_lacking_files(plan, SourceCache(run.cache.directory))) if with_sources else []
            if run.options.offline and nodes:
                blockers = (finding for node in plan.nodes for finding in node.blockers)
                return [finding for finding in blockers if finding.kind == "download"]
            if nodes:
                progress.phase(f"Fetching the sources of {', '.join(node.easyconfig for node in nodes)}")
            fetching = {node.id: node for node in nodes}
            others = {n.id: Outcome.of(n, "skipped") for n in plan.nodes if n.id not in fetching}
            pulled = KeyedPlan(nodes=[fetching.get(n.id, n).replace(pull_from=None) for n in plan.nodes])
            for _, outcome in execute_plan(run, target.agent, planned.actions, pulled, others):
                if outcome.build.status == "failed":
                    advice = f"The logs are in {run.directory.path}."
                    lacking += [f.replace(advice=advice) for f in outcome.findings[:1]]
    except (UsageError, HostError) as error:
        lacking.append(Finding.of(error))
    finally:
        if not lacking:  # else the findings name its logs
            run.directory.release()
    return lacking


def _lacking_files(plan: KeyedPlan, kept: SourceCache) -> Iterator[KeyedNode]:
    """Also those that are cached here, as a node with another CPU builds them again."""
    for node in plan.nodes:
        if not node.stack and not node.problem and not_at_hand(node, kept):
            words = [*arguments.without(node.arguments, [*arguments.HALTING, *arguments.FETCHING]), "--fetch"]
            yield node.replace(
                arguments=words,
                installed=None,
                blockers=[],
                decision=Decision(runs=True, reason="to be fetched"),
            )
