"""The first job: the first three steps of a build, on a node like those that will build."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ebrig.builds.actions import durations
from ebrig.builds.cluster import resources
from ebrig.builds.cluster.records import PartResult, PlannedRun
from ebrig.builds.cluster.submitted_run import PLANNED, SubmittedRun
from ebrig.builds.execute.outcome import Outcome
from ebrig.builds.execute.without_building import built_first, without_building
from ebrig.builds.executing import start_transfers
from ebrig.builds.job_graph import build_jobs
from ebrig.builds.plan_summary import summary_of
from ebrig.builds.planning import Planned, plan_run
from ebrig.builds.report import make_report, outline
from ebrig.builds.run import Run
from ebrig.cache.entry import RECORD
from ebrig.core.errors import EbrigError
from ebrig.core.files.publishing import write_atomically
from ebrig.core.files.trees import move_tree, remove_tree
from ebrig.core.host import cpu
from ebrig.core.plan import KeyedPlan
from ebrig.core.process import Watchdog
from ebrig.core.progress import Progress
from ebrig.core.secrets import without_secrets
from ebrig.core.settings.job_tables import JobSettings
from ebrig.core.settings.toml import TomlFile
from ebrig.jobs.graph import write_record
from ebrig.jobs.job import Job, Trouble
from ebrig.jobs.settings import JobTable

SUMMARY = "summary.json"


def perform(submitted: SubmittedRun, progress: Progress, watchdog: Watchdog) -> PartResult:
    submission, run = submitted.submission, submitted.join(progress, watchdog)
    files = [TomlFile(Path("ebrig.toml"), {run.options.executor: table}) for table in submission.tables]
    tables = JobSettings(run.options.executor, JobTable, files)
    try:
        with run.using_cache():
            choose = partial(resources.with_gpu_choice, options=run.options, tables=tables)
            planned = plan_run(run, only_shows=submission.only_shows, amend=choose)
            if submission.only_plans:
                write_atomically(submitted.graph.folder / SUMMARY, summary_of(run, planned.plan).whole_json())
                return PartResult(passed=True)
            left = _hand_over(submitted, run, planned)
            estimator = resources.Estimator(run.options, tables, submitted.graph.runner, watchdog.check)
            return PartResult(passed=True, then=list(_jobs(run, planned.plan, left, estimator)))
    except EbrigError as error:
        report = make_report(run.provenance, None, {}, None)
        return run.secrets.mask_model(PartResult(trouble=Trouble.of(error), report=report))


def _hand_over(submitted: SubmittedRun, run: Run, here: Planned) -> set[str]:
    """Returns the ids of the nodes that are left to build."""
    target, plan = here.target, here.plan
    transfers, wanted = start_transfers(run, target.agent.engine, plan), plan.worth_building()
    settled: dict[str, Outcome] = {}
    for node in plan.nodes:
        can_be_told = node.blockers or node.stack or settled.keys() >= set(built_first(node))
        if can_be_told and (
            outcome := without_building(node, settled, wanted, run.directory, transfers.cached)
        ):
            settled[node.id] = outcome
            submitted.graph.save_result(node.name, run.secrets.mask_model(PartResult.of(outcome)))
    transfers.wait_for_all_pulls()
    remove_tree(submitted.inputs)
    move_tree(target.stage.root, submitted.inputs, run.watchdog.check)
    images = {node.id: node.derived_image for node in plan.nodes if node.derived_image}
    report = run.secrets.mask_model(outline(run.provenance, plan.nodes))
    planned = PlannedRun(
        outline=report,
        plan=KeyedPlan(nodes=[node.replace(pull_from=None) for node in plan.nodes]),
        shared_inputs=here.actions.shared.parts,
        derived_images={each.image.reference: each for each in images.values()},
        image_of={name: each.image.reference for name, each in images.items()},
        cpu_features=sorted(cpu.features()),
        node_name=submitted.graph.runner.own_node(),
    )
    write_record(submitted.graph.folder / PLANNED, planned)
    return wanted - settled.keys()


def _jobs(run: Run, plan: KeyedPlan, ids: set[str], estimator: resources.Estimator) -> Iterator[Job]:
    """The longest chain first, as the jobs of one user start in the order in which they came."""
    jobs = build_jobs(plan, ids, without_secrets(run.request).replace(earlier_image=None))
    seconds = {node.id: durations.likely_seconds(node, run.cache) for node in plan.nodes}
    chains = durations.chain_seconds(plan, seconds)
    for node in sorted((node for node in plan.nodes if node.id in ids), key=lambda node: -chains[node.id]):
        earlier = run.cache.last_build(node)
        makes = run.cache.entry(node.key).folder / RECORD if node.decision.shortcut else None
        yield estimator.with_resources(
            jobs[node.id].replace(makes=makes), node, earlier.build if earlier else None
        )
