"""`--split`: the builds of a cell that need a job each, since no remote cache has them."""

from collections.abc import Sequence
from dataclasses import dataclass

from ebrig.builds.executing import start_transfers
from ebrig.builds.job_graph import build_jobs
from ebrig.builds.plan_only import planning
from ebrig.builds.planning import plan_run
from ebrig.builds.run import Run
from ebrig.cache.remote import entries
from ebrig.core.errors import EngineError, HostError
from ebrig.core.plan import KeyedNode, KeyedPlan
from ebrig.core.progress import Progress
from ebrig.core.report import Finding
from ebrig.core.request import BuildRequest
from ebrig.jobs.job import Job
from ebrig.matrix.cell import Cell
from ebrig.matrix.ci import jobs


@dataclass(frozen=True)
class Split:
    jobs: Sequence[Job] = ()
    missing: Sequence[str] = ()  # their names, and those of the builds that only a blocked one needs


def parts_of(cell: Cell, progress: Progress) -> Split:
    """It has no jobs if the cell is better left to one job."""
    if cell.obstacle:
        return Split()
    options = jobs.with_project_registry(cell.request.options)
    request = cell.request.replace(options=options).with_options(
        gpus="none", out=None, push=jobs.can_push(options)
    )
    progress.phase(f"Planning {cell.name}")
    try:
        with planning(request, progress) as here:
            planned = plan_run(here.run, here.declared_arch, only_shows=True)
            plan = planned.plan
            on_gpus = plan.with_dependants(
                lambda node: options.demanded_gpus and (node.uses_gpus or node.requested)
            )
            # Their keys depend on hardware that this host does not have.
            unknown = set(plan.positions) if here.declared_arch else on_gpus
            travelling = {
                node.id for node in plan.nodes if node.id not in unknown and _travels(node, here.run)
            }
            if not here.declared_arch:  # every job must start from the same images
                start_transfers(here.run, planned.target.agent.engine, KeyedPlan()).finish()
            for finding in here.run.provenance.warnings:
                if finding.kind in ("remote-cache", "push-failed"):
                    progress.warning(finding)
    except EngineError:
        raise
    except HostError as error:
        message = f"{cell.name} could not be planned on this host, so it is one job. {error.message}"
        progress.warning(Finding(kind=error.kind, message=message, advice=error.remedy))
        return Split()
    return parts_in(cell.request, plan, travelling, on_gpus, unknown)


def parts_in(
    request: BuildRequest, plan: KeyedPlan, travelling: set[str], on_gpus: set[str], unknown: set[str]
) -> Split:
    """A blocked build has a job that reports the blocker at once. On a runner it may well not be blocked."""
    nodes = [
        node.replace(blockers=[]) if node.id in unknown and not node.problem else node for node in plan.nodes
    ]
    wanted = KeyedPlan(nodes=nodes).worth_building()
    wanted |= KeyedPlan(nodes=nodes).with_dependants(lambda node: node.blockers)
    missing = {node.id: node for node in nodes if node.blockers or not (node.id in travelling or node.stack)}
    below: dict[str, set[str]] = {}
    made = []
    for node_id, job in build_jobs(KeyedPlan(nodes=nodes), missing.keys() & wanted, request).items():
        # GitLab limits what a job may need, so it names only the nearest.
        indirect = set[str]().union(*(below[name] for name in job.needs))
        below[job.name] = indirect.union(job.needs)
        own = request if node_id in on_gpus else request.with_options(gpus="none")
        made.append(job.replace(needs=sorted(set(job.needs) - indirect), request=own))
    return Split(made, [node.name for node in missing.values()])


def _travels(node: KeyedNode, run: Run) -> bool:
    """What only this host has is of no use to another runner."""
    return bool(node.pull_from or (node.cached and next(entries.offers_for(run.remotes, node), None)))
