"""Whether the verdict of an earlier run still holds: the same request is planned now, and compared."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from ebrig.builds.actions import action
from ebrig.builds.execute.outcome import CHANGED_INPUT
from ebrig.builds.journal import load_report
from ebrig.builds.planning import plan_run
from ebrig.builds.run import Run
from ebrig.core.errors import HostError, UsageError
from ebrig.core.files.publishing import scratch_in_cache
from ebrig.core.host import machine
from ebrig.core.plan import Decision, KeyedNode, KeyedPlan
from ebrig.core.process import Watchdog
from ebrig.core.progress import Progress
from ebrig.core.report import ImageInfo
from ebrig.core.request import BuildRequest
from ebrig.core.run_directory import RunDirectory
from ebrig.core.settings import cache_directory
from ebrig.easybuild import arguments

# The earlier run had these from its node, which need not be this host.
_OF_THE_NODE = (action.HOST_CPU, action.GPUS, action.SLURM_ENV)


def decide(request: BuildRequest, run: Path, watchdog: Watchdog, executor: str = "local") -> Decision:
    """For a run that has ended. In doubt, it runs again."""
    try:
        return decide_by_planning(request, run, watchdog, executor)
    except (HostError, UsageError) as error:
        return Decision(runs=True, reason=f"it cannot be planned here ({error.message.rstrip('.')})")


def decide_by_planning(request: BuildRequest, run: Path, watchdog: Watchdog, executor: str) -> Decision:
    report = load_report(run)
    if not RunDirectory(run).has_plan():
        return Decision(runs=True, reason="its run has no plan to compare with")
    if any(finding.kind == CHANGED_INPUT for finding in report.findings):
        return Decision(runs=True, reason="an input changed while it was built")
    now = plan_now(request, report.image, watchdog, executor)
    return decision_from(outdated(RunDirectory(run).read_plan(), now))


def decision_from(reasons: Mapping[str, str]) -> Decision:
    if not reasons:
        return Decision(runs=False, reason="nothing has changed", shortcut="earlier run")
    return Decision(runs=True, reason=next(iter(reasons.values())))


def plan_now(request: BuildRequest, image: ImageInfo | None, watchdog: Watchdog, executor: str) -> KeyedPlan:
    """If this host cannot do it, a node of the cluster is asked."""
    with scratch_in_cache(cache_directory(request.options)) as scratch:
        request = request.with_options(push=False, baseline=False, timeout=None, work_dir=None)
        if executor == "local" or request.options.arch == machine.architecture():
            with suppress(*[HostError] * (executor != "local")):
                here = request.with_options(
                    out=scratch / "here", gpus="none", slurm_env=False, executor="local"
                )
                with (run := Run(here.replace(earlier_image=image), Progress(), watchdog)).using_cache():
                    return run.secrets.mask_model(plan_run(run).plan)
        from ebrig.builds.cluster import attending as cluster  # which imports this module

        cluster.plan(
            request.with_options(out=scratch / "job", executor=executor), Progress(), only_shows=False
        )
        return RunDirectory(scratch / "job").read_plan()


def outdated(then: KeyedPlan, now: KeyedPlan) -> dict[str, str]:
    """By the name of each build that would not be the same now, the reason. Its dependants are not named."""
    earlier, reasons = {node.id: node for node in then.nodes}, {}
    for node in now.nodes:
        if not (twin := earlier.pop(node.id, None)):
            reasons[node.name] = f"{node.easyconfig} is new"
        elif reason := _difference(twin, node):
            reasons[twin.name] = f"for {node.easyconfig}, {reason}"
    return reasons | {node.name: f"{node.easyconfig} is gone" for node in earlier.values()}


def _difference(then: KeyedNode, now: KeyedNode) -> str | None:
    old, new = _comparable(then), _comparable(now)
    for name in (f"{action.OPTION}{option}" for option in arguments.FOR_GPUS if action.GPUS in then.inputs):
        if name not in new:  # ebrig took them from the node's GPUs
            old.pop(name, None)
    if changes := action.changes(old, new):
        return changes[0]
    if then.requested != now.requested:
        return "the request changed"
    if _obstacles(then) != _obstacles(now) and (then.blockers or now.problem):
        return "what blocked it changed"
    if now.installed:  # no key stands for all the files of a stack
        return "its installation may have changed"
    if then.decision.differs and now.decision.runs:
        return "the entry that was kept no longer serves"
    fetches = not (now.blockers or now.stack) and arguments.fetches_to_build(now.arguments)
    return action.unknown_input(now) if fetches else None


def _comparable(node: KeyedNode) -> dict[str, str]:
    """Each dependency is compared for itself, but for an external module, which is no node."""
    own = {f"{action.DEPENDENCY}{name}": "" for name in node.dependencies}
    return {name: value for name, value in (node.inputs | own).items() if name not in _OF_THE_NODE}


def _obstacles(node: KeyedNode) -> list[str]:
    return [each.message for each in node.blockers]
