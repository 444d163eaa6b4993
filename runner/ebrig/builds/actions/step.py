"""From a plan to its actions and decisions, which are saved in the run directory."""

from ebrig.builds.actions import (
    blockers,
    ccache,
    deciding,
    downloads,
    installed,
    keys,
    os_packages,
    parts,
    robot,
)
from ebrig.builds.actions.factory import ActionFactory
from ebrig.builds.image_supply import ImageSupply
from ebrig.builds.plan.hardware import built_without_gpu
from ebrig.builds.resolve.step import Target
from ebrig.builds.stacks import comparison, findings
from ebrig.core.plan import BuildPlan, KeyedNode, KeyedPlan, Lineage
from ebrig.core.run_directory import PLAN, WHOLE_PLAN


def plan_actions(
    graph: BuildPlan,
    target: Target,
    actions: ActionFactory,
    shortcuts: deciding.Shortcuts,
    images: ImageSupply,
    only_shows: bool,
) -> KeyedPlan:
    """With `only_shows`, it downloads only what it needs to tell whether a build is cached."""
    workspace, monitor = target.agent.workspace, target.agent.monitor
    request, cache = shortcuts.request, workspace.cache

    def needs_its_key(node: KeyedNode) -> bool:
        may_be_cached = shortcuts.shortcut_for(node) and (shortcuts.remotes.all or cache.earlier(node))
        return bool(may_be_cached) or not (only_shows or node.id not in own)

    def choose(node: KeyedNode, wanted: Lineage) -> KeyedNode:
        node = installed.standing_for(node, None if request.options.no_cache else cache)
        return shortcuts.keeping(node, wanted) if request.options.keep_deps else node

    graph, own = parts.marked(graph, request.parts, workspace.directory.path)
    graph = installed.from_stacks(graph, target)
    own &= graph.positions.keys()
    nodes = os_packages.with_images(graph, own, target, images)
    nodes = [downloads.with_downloads(node, target, needs_its_key) for node in nodes]
    nodes = keys.with_keys(installed.as_full_builds(nodes), actions, target.stacks, request.theirs, choose)
    nodes = list(installed.with_own_actions(nodes, actions))
    all_keys = (key for node in nodes for key in node.keys_in_use)
    workspace.resources.enter_context(cache.using(all_keys, monitor.watchdog.check))
    nodes, of_stacks = comparison.with_decisions(nodes, target.stage, target.stacks)
    nodes = robot.with_blockers(shortcuts.with_decisions(nodes))
    monitor.warn(shortcuts.remotes.pull_faults.new_findings())
    if request.parts:
        workspace.write(WHOLE_PLAN, parts.whole_plan(nodes))
    nodes, of_ccache = ccache.with_ccache([node for node in nodes if node.id in own], target, images)
    monitor.warn(of_ccache)
    keyed, of_files = blockers.with_blockers(KeyedPlan(nodes=nodes), target, request.pins)
    disks = [target.agent.work_dir, workspace.directory.path, cache.directory]
    monitor.warn([*of_files, *blockers.little_room(keyed, disks)])
    monitor.warn(
        [
            *downloads.findings(keyed.nodes),
            *deciding.findings(keyed),
            *of_stacks,
            *installed.findings(keyed.nodes),
        ]
    )
    monitor.warn(findings.of(keyed, target.tasks, target.stacks))
    monitor.warn([] if target.gpus else built_without_gpu(keyed))
    workspace.write(PLAN, keyed)
    return keyed
