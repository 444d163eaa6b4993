"""The first three steps of a build: resolve, plan and actions."""

from collections.abc import Callable
from dataclasses import dataclass

from ebrig.builds.actions.step import plan_actions
from ebrig.builds.plan import hardware
from ebrig.builds.plan.step import plan_builds
from ebrig.builds.resolve.step import Target, resolve
from ebrig.builds.run import Run
from ebrig.core.plan import BuildPlan, KeyedPlan


@dataclass(frozen=True)
class Planned:
    target: Target
    plan: KeyedPlan


def plan_run(
    run: Run,
    declared_arch: str | None = None,
    only_shows: bool = False,
    amend: Callable[[BuildPlan], BuildPlan] = lambda graph: graph,
) -> Planned:
    """`amend` gets the graph before its actions are made."""
    target = resolve(run, declared_arch)
    graph = plan_builds(run, target)
    target = hardware.with_gpus_at_hand(run, target, graph)
    graph = amend(hardware.with_capabilities(graph, target))
    run.warn(hardware.cuda_misfits(graph, target.gpus))
    return Planned(target, plan_actions(run, target, graph, only_shows))
