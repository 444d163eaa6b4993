"""The builds of a plan as a graph of jobs, which a batch system runs and a pipeline prints."""

from collections.abc import Collection

from ebrig.builds.execute.without_building import built_first
from ebrig.core.plan import KeyedPlan
from ebrig.core.request import BuildRequest
from ebrig.jobs.job import Job


def build_jobs(plan: KeyedPlan, ids: Collection[str], request: BuildRequest) -> dict[str, Job]:
    """For these nodes, by their ids. A job also needs those below a dependency that has none."""
    reached: dict[str, list[str]] = {}
    jobs = {}
    for node in plan.nodes:
        below = (name for each in ([] if node.blockers else built_first(node)) for name in reached[each])
        reached[node.id] = needs = list(dict.fromkeys(below))
        if node.id in ids:
            reached[node.id] = [node.name]
            jobs[node.id] = Job(
                name=node.name, request=request, part="build", software=node.software, needs=needs
            )
    return jobs
