"""The job of one easyconfig. It builds from what the planning job staged, whatever was edited since."""

import platform
from collections.abc import Callable, Iterator, Sequence

from ebrig.builds.actions import action, keys, os_packages
from ebrig.builds.actions.action import HOST_CPU
from ebrig.builds.agent import AgentRunner
from ebrig.builds.cluster.records import PartResult, PlannedRun
from ebrig.builds.cluster.submitted_run import SubmittedRun
from ebrig.builds.execute.outcome import Outcome
from ebrig.builds.executing import execute_node
from ebrig.builds.planning import action_factory
from ebrig.builds.resolve.cpu import choose_cpu, cpu_warnings
from ebrig.builds.run import Run
from ebrig.core.container import DerivedImage
from ebrig.core.errors import EbrigError, HostError
from ebrig.core.files.trees import remove_tree
from ebrig.core.host import cpu, gpus
from ebrig.core.plan import KeyedNode, KeyedPlan
from ebrig.core.process import Watchdog
from ebrig.core.progress import Progress
from ebrig.easybuild.tasks import AgentTasks
from ebrig.jobs.job import Job, Trouble
from ebrig.jobs.runner import Runner

_MOST_DECLINES = 3
_AGAIN = "Run the same command again."
_ONE_KIND = (
    "Choose nodes of one kind in the settings of the jobs, with partition or with options. "
    "Or give an --optarch that all of them can run."
)


def perform(
    submitted: SubmittedRun,
    job: Job,
    progress: Progress,
    watchdog: Watchdog,
    save: Callable[[PartResult], None],
) -> PartResult:
    """It calls `save` as soon as the build has passed, since a push may follow."""
    planned = submitted.planned()
    assert planned
    [node] = [node for node in planned.plan.nodes if node.name == job.name]
    run, result = submitted.join(progress, watchdog), PartResult()
    entry, runner = submitted.graph.ledger().entries[job.name], submitted.graph.runner
    may_decline = entry.times_declined < _MOST_DECLINES
    parallel = (job.generous if job.generous and entry.is_generous else job.resources).parallel
    dependencies = planned.plan.dependencies_of([node])
    known = {each.id: outcome for each in dependencies if (outcome := submitted.outcome(each))}
    try:
        if len(known) < len(dependencies) and may_decline:
            return PartResult(wants_another_try=True)  # the job of another run has not filled the cache
        _check_trees(dependencies, known)
        is_unlike = (
            cpu.microarchitecture() != node.inputs[HOST_CPU] and not choose_cpu(run.options).qemu_model
        )
        is_native, lacking = action.is_native(node.inputs), _lacking(submitted, run, node, dependencies)
        if (lacking or (is_unlike and is_native)) and may_decline and job.is_placed_like_planning:
            return PartResult(
                wants_another_try=True, unlike_nodes=_nodes_like_this(runner, planned, watchdog)
            )
        if lacking:
            message = (
                f"The CPU of {platform.node()} cannot run the code that {node.easyconfig} is built with."
            )
            raise HostError(
                message, _ONE_KIND, [f"It is a {cpu.microarchitecture()}.", *lacking], "mixed-cpus"
            )
        node = keys.as_built_on(node, cpu.microarchitecture()) if is_unlike else node
        with run.using_cache():
            for outcome in _build(submitted, run, planned, node, known, parallel):
                if is_unlike:  # also if it came from the cache
                    outcome.build.microarch, outcome.build.hostname = cpu.microarchitecture(), platform.node()
                result = PartResult.of(outcome).replace(cpu_features=sorted(cpu.features()) * is_unlike)
                # The keys of its dependants say that all below them is for the planned CPU.
                if is_unlike and is_native:
                    result.uncacheable = "it was built on another CPU"
                if result.passed:
                    save(run.secrets.mask_model(result))
    except EbrigError as error:
        result.trouble = None if result.passed else Trouble.of(error)
    return run.secrets.mask_model(result)


def _build(
    submitted: SubmittedRun,
    run: Run,
    planned: PlannedRun,
    node: KeyedNode,
    known: dict[str, Outcome],
    parallel: int,
) -> Iterator[Outcome]:
    used = [*node.keys_in_use, *filter(None, (outcome.build.cache_key for outcome in known.values()))]
    run.workspace.resources.enter_context(run.cache.using(used, run.watchdog.check))
    directory, name = run.directory, node.name
    for left in (directory.tree(name), directory.work(name), directory.log(name), directory.events(name)):
        remove_tree(left)  # by an earlier try
    gpu_request = gpus.request(run.options.demanded_gpus or "all") if action.GPUS in node.inputs else None
    agent, tasks = run.resolver.prepare_image(run.resolver.connect(), submitted.inputs, gpu_request)
    actions = action_factory(run, agent, tasks, run.resolver.read_mounts(tasks))
    # Earlier jobs may have written to a mount, which only keeps this build out of the cache.
    writable = (f"the mount {mount.target}" for mount in run.options.mount if mount.writable)
    here = actions.shared.parts | {
        name: planned.shared_inputs.get(name, "") for name in [HOST_CPU, *writable]
    }
    if changes := action.changes(planned.shared_inputs, here):
        raise _not_as_planned(run, changes)
    if reference := planned.image_of.get(node.id):
        node = node.replace(
            derived_image=_derived(run, agent, tasks, node, planned.derived_images[reference])
        )
    plan = KeyedPlan(nodes=[*planned.plan.dependencies_of([node]), node])
    return execute_node(run, agent, actions, plan, known, parallel)


def _check_trees(dependencies: Sequence[KeyedNode], known: dict[str, Outcome]) -> None:
    for node in dependencies:
        if not (outcome := known.get(node.id)) or (outcome.tree and not outcome.tree.has_module()):
            raise HostError(
                f"{node.easyconfig} was pruned from the cache, or this node does not see it.", _AGAIN
            )


def _lacking(
    submitted: SubmittedRun, run: Run, node: KeyedNode, dependencies: Sequence[KeyedNode]
) -> list[str]:
    """What this CPU lacks to run the dependencies, or the code of the CPU target."""
    planned, choice = submitted.planned(), choose_cpu(run.options)
    assert planned
    if choice.qemu_model:
        return []
    if not action.is_native(node.inputs):
        # If the planning node lacks the same, the user was warned and chose to go on.
        expected = [finding.message for finding in planned.outline.findings]
        return [
            each.message for each in cpu_warnings(choice, run.source.arch) if each.message not in expected
        ]
    results = [submitted.result(each.name) for each in dependencies if not each.stack]
    needed = {feature for each in results for feature in (each and each.cpu_features) or planned.cpu_features}
    return [f"It lacks {', '.join(features)}."] if (features := cpu.lacking_here(needed)) else []


def _nodes_like_this(runner: Runner, planned: PlannedRun, watchdog: Watchdog) -> list[str]:
    own = runner.own_node() or platform.node()
    kinds = {node.name: node.kind for node in runner.nodes(watchdog.check)}
    is_told_apart = kinds.get(own) != kinds.get(planned.node_name)
    return [own, *(name for name, kind in kinds.items() if is_told_apart and kind == kinds.get(own))]


def _derived(
    run: Run, agent: AgentRunner, tasks: AgentTasks, node: KeyedNode, planned: DerivedImage
) -> DerivedImage:
    at_hand = agent.engine.find_image(planned.image.reference)
    if (
        derived := os_packages.derive(run.images, agent, tasks, node.added_packages, at_hand)
    ).packages != planned.packages:
        raise _not_as_planned(run, ["the set of OS packages changed"])
    return derived


def _not_as_planned(run: Run, changes: list[str]) -> HostError:
    remedy = f"{_AGAIN} If each node has images of its own, use Apptainer or a remote cache."
    return HostError(
        f"On {platform.node()}, the build would not be the one that was planned.",
        remedy,
        changes,
        run.options.executor,
    )
