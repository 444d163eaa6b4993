"""The first three steps of a build: resolve, plan and actions."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from ebrig.builds.actions.deciding import Shortcuts
from ebrig.builds.actions.factory import ActionFactory, image_identity
from ebrig.builds.actions.step import plan_actions
from ebrig.builds.agent import AgentRunner
from ebrig.builds.lock import inputs, outputs
from ebrig.builds.plan import commits, hardware
from ebrig.builds.plan.step import plan_builds
from ebrig.builds.resolve.step import Target
from ebrig.builds.run import Run
from ebrig.core.plan import BuildPlan, Input, KeyedPlan
from ebrig.easybuild.tasks import AgentTasks


@dataclass(frozen=True)
class Planned:
    target: Target
    actions: ActionFactory
    plan: KeyedPlan


def plan_run(
    run: Run,
    declared_arch: str | None = None,
    only_shows: bool = False,
    amend: Callable[[BuildPlan], BuildPlan] = lambda graph: graph,
) -> Planned:
    """`amend` gets the graph before its actions are made."""
    target = run.resolver.resolve(declared_arch)
    graph = plan_builds(target, run.provenance)
    graph = graph if only_shows else commits.noted(graph, target.stage)
    target = hardware.with_gpus_at_hand(target, graph)
    run.provenance.gpus = target.gpus
    graph = amend(hardware.with_capabilities(graph, target))
    run.monitor.warn(hardware.cuda_misfits(graph, target.gpus))
    actions = action_factory(run, target.agent, target.tasks, target.mounts)
    shortcuts = Shortcuts(run.request, run.cache, run.remotes, run.resumed, run.secrets)
    plan = plan_actions(graph, target, actions, shortcuts, run.images, only_shows)
    if run.keeps_inputs:
        target.stage.save_used(run.directory.inputs())
        run.secrets.scrub(run.directory.inputs())
        outputs.save(
            inputs.lock_of(plan, target, run.provenance, run.secrets), run.directory.path, run.secrets
        )
    return Planned(target, actions, plan)


def action_factory(
    run: Run, agent: AgentRunner, tasks: AgentTasks, mounts: Mapping[str, Input]
) -> ActionFactory:
    image = image_identity(run.source, agent.image, tasks.facts.packages)
    return ActionFactory.make(tasks, run.resolver.obtain_release(), image, mounts, run.request.theirs)
