"""The first job: the first three steps of a build, on a node like those that will build."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from ebrig.builds.actions import durations
from ebrig.builds.cluster import resources
from ebrig.builds.cluster.records import JobPlan, JobResult, PlannedRun, Submission, Trouble
from ebrig.builds.cluster.submitted_run import SubmittedRun
from ebrig.builds.execute.outcome import Outcome
from ebrig.builds.execute.without_building import built_first, without_building
from ebrig.builds.executing import start_transfers
from ebrig.builds.plan_summary import summary_of
from ebrig.builds.planning import Planned, plan_run
from ebrig.builds.report import make_report, outline
from ebrig.builds.run import Run
from ebrig.core.errors import EbrigError
from ebrig.core.files.publishing import write_atomically
from ebrig.core.files.trees import move_tree, remove_tree
from ebrig.core.host import cpu
from ebrig.core.plan import KeyedPlan
from ebrig.core.process import Watchdog
from ebrig.core.progress import Progress
from ebrig.core.settings.job_tables import JobSettings
from ebrig.core.settings.toml import TomlFile
from ebrig.slurm import nodes
from ebrig.slurm.job_settings import SlurmJob

SUMMARY = "summary.json"


def perform(submitted: SubmittedRun, progress: Progress, watchdog: Watchdog) -> JobResult:
    submission = submitted.submission
    run, tables = submitted.join(progress, watchdog, submission.earlier_image), _tables(submission)
    try:
        with run.using_cache():
            choose = partial(resources.with_gpu_choice, options=run.options, tables=tables)
            planned = plan_run(run, only_shows=submission.only_shows, amend=choose)
            if submission.only_plans:
                write_atomically(submitted.folder / SUMMARY, summary_of(run, planned.plan).whole_json())
            else:
                _hand_over(submitted, run, planned, tables)
    except EbrigError as error:
        report = run.secrets.mask_model(make_report(run.provenance, None, {}, None))
        return JobResult(trouble=run.secrets.mask_model(Trouble.of(error)), report=report)
    return JobResult(passed=True)


def _tables(submission: Submission) -> JobSettings[SlurmJob]:
    files = [TomlFile(Path("ebrig.toml"), "", {"slurm": table}) for table in submission.tables]
    return JobSettings("slurm", SlurmJob, files)


def _hand_over(submitted: SubmittedRun, run: Run, here: Planned, tables: JobSettings[SlurmJob]) -> None:
    target, plan = here.target, here.plan
    transfers, wanted = start_transfers(run, target.agent.engine, plan), plan.worth_building()
    settled: dict[str, Outcome] = {}
    for node in plan.nodes:
        can_be_told = node.blockers or node.stack or settled.keys() >= set(built_first(node))
        if can_be_told and (
            outcome := without_building(node, settled, wanted, run.directory, transfers.cached)
        ):
            settled[node.id] = outcome
            submitted.save_result(node.name, run.secrets.mask_model(JobResult.of(outcome)))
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
        node_name=os.environ.get("SLURMD_NODENAME", ""),
        jobs=list(_jobs(run, plan, wanted - settled.keys(), tables)),
    )
    submitted.save_planned(planned)


def _jobs(run: Run, plan: KeyedPlan, ids: set[str], tables: JobSettings[SlurmJob]) -> Iterator[JobPlan]:
    """Slurm starts the jobs of one user in the order in which they came."""
    asking = resources.Resources(run.options, tables, nodes.all_nodes(run.watchdog.check))
    names = {node.id: node.name for node in plan.nodes if node.id in ids}
    seconds = {node.id: durations.likely_seconds(node, run.cache) for node in plan.nodes}
    chains = durations.chain_seconds(plan, seconds)
    for node in sorted((node for node in plan.nodes if node.id in ids), key=lambda node: -chains[node.id]):
        earlier = run.cache.last_build(node)
        yield asking.for_build(node, earlier.build if earlier else None).replace(
            needs=[names[each] for each in built_first(node) if each in ids],
            shared_key=node.key if node.decision.shortcut else None,
        )
