"""From a plan to its actions and decisions, which are saved in the run directory."""

from functools import partial

from ebrig.builds.actions import blockers, ccache, deciding, downloads, keys, os_packages, parts
from ebrig.builds.plan.hardware import built_without_gpu
from ebrig.builds.resolve.step import Target
from ebrig.builds.run import Run
from ebrig.builds.stacks import comparison, findings
from ebrig.core.plan import BuildPlan, KeyedNode, KeyedPlan
from ebrig.core.run_directory import PLAN


def plan_actions(run: Run, target: Target, plan: BuildPlan, only_shows: bool = False) -> KeyedPlan:
    """With `only_shows`, it downloads only what it needs to tell whether a build is cached."""

    def needs_its_key(node: KeyedNode) -> bool:
        may_be_cached = deciding.shortcut_for(run, node) and (run.remotes.all or run.cache.earlier(node))
        return bool(may_be_cached) or not (only_shows or node.id not in own)

    plan, own = parts.marked(run, plan)
    nodes = os_packages.with_images(plan, own, run, target)
    nodes = [downloads.with_downloads(run, target, node, needs_its_key) for node in nodes]
    choose = partial(deciding.keeping, run) if run.options.keep_deps else lambda node, _: node
    nodes = keys.with_keys(nodes, target.actions, target.stacks, run.request.theirs, choose)
    all_keys = (key for node in nodes for key in [node.key, *node.other_keys])
    run.resources.enter_context(run.cache.using(all_keys, run.watchdog.check))
    nodes, of_stacks = comparison.with_decisions(nodes, target.stage, target.stacks)
    nodes = parts.narrowed(run, deciding.with_decisions(run, nodes), own)
    keyed = blockers.with_blockers(KeyedPlan(nodes=ccache.with_ccache(run, target, nodes)), run, target)
    run.warn([*downloads.findings(keyed.nodes), *deciding.findings(keyed), *of_stacks])
    run.warn(findings.of(keyed, target.tasks, target.stacks))
    run.warn([] if target.gpus else built_without_gpu(keyed))
    run.write(PLAN, keyed)
    if run.keeps_inputs:
        target.stage.save_used(run.directory.inputs())
        run.secrets.scrub(run.directory.inputs())
    return keyed
