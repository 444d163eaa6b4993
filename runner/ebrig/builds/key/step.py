"""From a plan to a keyed plan, which is saved in the run directory."""

from ebrig.builds.execute import resuming
from ebrig.builds.execute.outcome import cached_outcome, uses_cache
from ebrig.builds.key import blockers, ccache, os_packages, stacks
from ebrig.builds.key.cache_keys import CacheKeys
from ebrig.builds.plan.hardware import cuda_without_gpu
from ebrig.builds.remote import transfers
from ebrig.builds.resolve.step import Target
from ebrig.builds.run import Run
from ebrig.core.plan import BuildPlan, KeyedNode, KeyedPlan
from ebrig.core.run_directory import PLAN


def assign_keys(run: Run, target: Target, plan: BuildPlan) -> KeyedPlan:
    keys = CacheKeys(target.shared_inputs, target.tasks, target.stage, target.release.easyblocks)
    nodes = keys.assign(os_packages.with_images(plan, run, target), run.request.theirs)
    all_keys = (key for node in nodes for key in [node.key, *node.other_keys])
    run.resources.enter_context(run.cache.using(all_keys, run.watchdog.check))
    nodes = [n.replace(may_come_from_cache=True) if n.key in run.request.passed_keys else n for n in nodes]
    nodes = [node.replace(cached=_is_cached(node, run)) for node in resuming.keeping_what_passed(run, nodes)]
    lacking = {node.id for node in nodes if uses_cache(node, run.options) and not node.cached}
    nodes = ccache.with_ccache(run, target, transfers.with_offers(run, nodes, lacking))
    keyed = blockers.with_blockers(KeyedPlan(nodes=nodes), run, target)
    run.warn(stacks.findings(keyed, target.tasks))
    run.warn([] if target.gpus else cuda_without_gpu(keyed))
    run.write(PLAN, keyed)
    target.stage.save_used(run.directory.inputs())
    run.secrets.scrub(run.directory.inputs())
    return keyed


def _is_cached(node: KeyedNode, run: Run) -> bool:
    return uses_cache(node, run.options) and bool(
        cached_outcome(run.cache, node) or run.cache.pending.find(node.key, run.secrets.digest)
    )
