"""Going through a plan: a failure stops what depends on it, and nothing else."""

from collections.abc import Iterator

from ebrig.builds import planning
from ebrig.builds.bench import Bench
from ebrig.builds.single import Outcome, build_one
from ebrig.builds.verdict import Verdict, judge_unplanned
from ebrig.easybuild import arguments
from ebrig.easybuild.tasks import Setup
from ebrig.model.plan import BuildPlan, Node


def build_all(bench: Bench, setup: Setup, plan: BuildPlan) -> Iterator[Outcome]:
    """Yields each node's outcome. If the run is cut short, raises after that build's outcome."""
    outcomes: dict[str, Outcome] = {}
    wanted = _worth_building(plan)
    for position, node in enumerate(plan.nodes, 1):
        needed = [] if arguments.only_fetch(node.arguments) else plan.dependencies_of([node])
        trees = [tree for dependency in needed if (tree := outcomes[dependency.id].tree)]
        if node.problem:
            outcome = Outcome.of(
                node, judge_unplanned(node), bench.run.relative(bench.run.log(planning.LOG_NAME))
            )
        elif len(trees) < len(needed) or node.id not in wanted:
            outcome = Outcome.of(node, Verdict("skipped", reason=_why_skipped(needed, outcomes)))
        else:
            bench.watchdog.check()
            bench.progress.build_started(node.easyconfig, position, len(plan.nodes))
            outcome = build_one(bench, setup, node, trees)
        outcomes[node.id] = outcome
        bench.progress.build_finished(outcome.build, position, len(plan.nodes))
        yield outcome
        if outcome.cut_short_by:
            raise outcome.cut_short_by


def _worth_building(plan: BuildPlan) -> set[str]:
    """Hours are not spent on the dependencies of something that is known not to resolve."""
    blocked: set[str] = set()
    for node in plan.nodes:
        if node.problem or blocked.intersection(node.dependencies):
            blocked.add(node.id)
    possible = [node for node in plan.nodes if node.requested and node.id not in blocked]
    return {node.id for node in [*possible, *plan.dependencies_of(possible)]}


def _why_skipped(needed: list[Node], outcomes: dict[str, Outcome]) -> str:
    endings = {"failed": "failed", "stopped": "was stopped before it was installed"}
    for node in needed:
        if ending := endings.get(outcomes[node.id].build.status):
            return f"needs {node.easyconfig}, which {ending}"
    return "needed only by what cannot be built"
