"""From a plan to a keyed plan, which is saved in the run directory."""

from ebrig.builds.execute.outcome import cached_outcome, uses_cache
from ebrig.builds.key import blockers, os_packages, stacks
from ebrig.builds.key.cache_keys import CacheKeys
from ebrig.builds.plan.hardware import cuda_without_gpu
from ebrig.builds.resolve.step import Target
from ebrig.builds.run import Run
from ebrig.core.plan import BuildPlan, KeyedNode, KeyedPlan
from ebrig.core.run_directory import PLAN


def assign_keys(run: Run, target: Target, plan: BuildPlan) -> KeyedPlan:
    nodes = os_packages.with_images(plan, run, target)
    nodes = CacheKeys(target.shared_inputs, target.tasks, target.stage, target.release.easyblocks).assign(
        nodes
    )
    run.resources.enter_context(run.cache.using((node.key for node in nodes), run.watchdog.check))
    nodes = [node.replace(cached=_is_cached(node, run)) for node in nodes]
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
