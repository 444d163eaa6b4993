"""One job of a split pipeline decides about the whole graph, and then keeps only its own part."""

from collections.abc import Sequence
from pathlib import Path

from ebrig.core.errors import unknown
from ebrig.core.plan import BuildPlan, KeyedNode, KeyedPlan, PlannedNode, Problem
from ebrig.core.run_directory import REPORT
from ebrig.reports import stored

OTHER_JOB = "other-job"
_TO_MERGE_REPORTS = {
    *("id", "path", "name", "easyconfig", "requested", "module", "sha256", "stack", "dependencies"),
    *("decision", "pull_from"),
}


def marked(plan: BuildPlan, parts: Sequence[str], run: Path) -> tuple[BuildPlan, set[str]]:
    """With the ids of the nodes that this run may build."""
    if not parts:
        return plan, set(plan.positions)
    by_name = {name: node for node in plan.nodes for name in (node.easyconfig, node.name)}
    for name in (name for name in parts if name not in by_name):
        raise unknown("part", name, [node.name for node in plan.nodes])
    goals = [by_name[name] for name in parts]
    nodes = {
        node.id: _as_a_dependency(node, run.with_name(node.name)) for node in plan.dependencies_of(goals)
    }
    nodes |= {node.id: node.replace(is_goal=True) for node in goals}
    return BuildPlan(nodes=[nodes.get(node.id, node) for node in plan.nodes]), set(nodes)


def whole_plan(nodes: Sequence[KeyedNode]) -> KeyedPlan:
    """The job that merges the reports learns from this whether what had no job is in a cache."""
    return KeyedPlan(nodes=[KeyedNode(**node.model_dump(include=_TO_MERGE_REPORTS)) for node in nodes])


def _as_a_dependency(node: PlannedNode, its_run: Path) -> PlannedNode:
    """A pipeline goes on after a job that is allowed to fail, and what failed there is not tried again."""
    if (its_run / REPORT).is_file() and stored.load(its_run).status == "failed":
        node = node.replace(problem=Problem(kind=OTHER_JOB, message="its own job has failed"))
    return node.replace(is_for_another_job=True)
