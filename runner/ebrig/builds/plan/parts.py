"""One job of a split pipeline plans the whole graph, and then keeps only its own part."""

from pathlib import Path

from ebrig.builds.run import Run
from ebrig.core.errors import unknown
from ebrig.core.plan import BuildPlan, PlannedNode, Problem
from ebrig.core.run_directory import REPORT, WHOLE_PLAN
from ebrig.reports import stored

OTHER_JOB = "other-job"
_TO_MERGE_REPORTS = {
    "id",
    "path",
    "name",
    "easyconfig",
    "requested",
    "module",
    "sha256",
    "stack",
    "dependencies",
}


def narrowed_to_parts(run: Run, plan: BuildPlan) -> BuildPlan:
    if not run.request.parts:
        return plan
    by_name = {name: node for node in plan.nodes for name in (node.easyconfig, node.name)}
    for name in (name for name in run.request.parts if name not in by_name):
        raise unknown("part", name, [node.name for node in plan.nodes])
    names = {by_name[name].name for name in run.request.parts}
    outlines = [PlannedNode(**node.model_dump(include=_TO_MERGE_REPORTS)) for node in plan.nodes]
    run.write(WHOLE_PLAN, BuildPlan(nodes=outlines))
    needed = {node.id for node in plan.dependencies_of(by_name[name] for name in names)}
    # A key tells all that a part was given, so the next job may take any of them from the cache.
    nodes = [
        node.replace(is_goal=True, is_reusable=True)
        if node.name in names
        else _as_a_dependency(node, run.directory.path.with_name(node.name))
        for node in plan.nodes
        if node.name in names or node.id in needed
    ]
    return BuildPlan(nodes=nodes)


def _as_a_dependency(node: PlannedNode, its_run: Path) -> PlannedNode:
    """A pipeline goes on after a job that is allowed to fail, and what failed there is not tried again."""
    if (its_run / REPORT).is_file() and stored.load(its_run).status == "failed":
        node = node.replace(problem=Problem(kind=OTHER_JOB, message="its own job has failed"))
    return node.replace(may_come_from_cache=True)
