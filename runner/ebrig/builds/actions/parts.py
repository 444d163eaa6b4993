"""One job of a split pipeline decides about the whole graph, and then keeps only its own part."""

from collections.abc import Collection, Sequence
from pathlib import Path

from ebrig.builds.run import Run
from ebrig.core.errors import unknown
from ebrig.core.plan import BuildPlan, KeyedNode, KeyedPlan, PlannedNode, Problem
from ebrig.core.run_directory import REPORT, WHOLE_PLAN
from ebrig.reports import stored

OTHER_JOB = "other-job"
_TO_MERGE_REPORTS = {
    *("id", "path", "name", "easyconfig", "requested", "module", "sha256", "stack", "dependencies"),
    *("decision", "pull_from"),
}


def marked(run: Run, plan: BuildPlan) -> tuple[BuildPlan, set[str]]:
    """With the ids of the nodes that this run may build."""
    if not run.request.parts:
        return plan, set(plan.positions)
    by_name = {name: node for node in plan.nodes for name in (node.easyconfig, node.name)}
    for name in (name for name in run.request.parts if name not in by_name):
        raise unknown("part", name, [node.name for node in plan.nodes])
    goals = [by_name[name] for name in run.request.parts]
    nodes = {
        node.id: _as_a_dependency(node, run.directory.path.with_name(node.name))
        for node in plan.dependencies_of(goals)
    }
    nodes |= {node.id: node.replace(is_goal=True) for node in goals}
    return BuildPlan(nodes=[nodes.get(node.id, node) for node in plan.nodes]), set(nodes)


def narrowed(run: Run, nodes: Sequence[KeyedNode], own: Collection[str]) -> list[KeyedNode]:
    """The job that merges the reports learns from the rest whether what had no job is in a cache."""
    if run.request.parts:
        outlines = [KeyedNode(**node.model_dump(include=_TO_MERGE_REPORTS)) for node in nodes]
        run.write(WHOLE_PLAN, KeyedPlan(nodes=outlines))
    return [node for node in nodes if node.id in own]


def _as_a_dependency(node: PlannedNode, its_run: Path) -> PlannedNode:
    """A pipeline goes on after a job that is allowed to fail, and what failed there is not tried again."""
    if (its_run / REPORT).is_file() and stored.load(its_run).status == "failed":
        node = node.replace(problem=Problem(kind=OTHER_JOB, message="its own job has failed"))
    return node.replace(is_for_another_job=True)
