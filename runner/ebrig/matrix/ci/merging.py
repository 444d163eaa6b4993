"""One report for a cell, from the run directories of its parts."""

import itertools
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ebrig.builds.execute.outcome import Outcome
from ebrig.builds.report import conclude
from ebrig.core.errors import HostError
from ebrig.core.files.trees import open_regular
from ebrig.core.plan import KeyedNode, KeyedPlan, PlannedNode
from ebrig.core.report import Build, Report
from ebrig.core.run_directory import WHOLE_PLAN, RunDirectory, read_record
from ebrig.core.text import plain_name
from ebrig.matrix import collecting
from ebrig.matrix.cell import Cell
from ebrig.matrix.directory import MatrixDirectory
from ebrig.reports import stored

PARTS = "parts"
_SAID_OF_THE_WHOLE = ("partial", "reused", "mixed-cpus")
_NO_VERDICT = "the job of {} gave no verdict"
_NO_JOB = "{} has no job in this pipeline, and no cache has it"
_UNSUCCESSFUL = ("failed", "skipped", "interrupted")


@dataclass(frozen=True)
class _PartRun:
    folder: Path
    report: Report
    builds: dict[str, Build]  # by name

    def outcome(self, node: PlannedNode, run: RunDirectory) -> Outcome:
        build = self.builds[node.name].replace(tree=None, log=None)
        log = self.builds[node.name].log
        if log and (source := open_regular(self.folder / "logs" / Path(log).name)):
            with source, run.log(plain_name(node.name)).open("wb") as copy:
                shutil.copyfileobj(source, copy)
            build.log = run.log_entry(plain_name(node.name))
        findings = [each for each in self.report.findings if each.easyconfig == node.easyconfig]
        return Outcome(build, findings, self.report.reductions)


def merge_parts(cells: Sequence[Cell], parts: Sequence[str], directory: MatrixDirectory) -> None:
    for cell in cells:
        expected = [name for owner, _, name in (part.partition("/") for part in parts) if owner == cell.name]
        folders = {name: directory.path / PARTS / cell.name / plain_name(name) for name in expected}
        runs = {name: run for name, folder in folders.items() if (run := _read(folder))}
        if runs:
            (directory.run(cell) / "logs").mkdir(parents=True, exist_ok=True)
            stored.save(_merged(cell, runs, expected, RunDirectory(directory.run(cell))), directory.run(cell))


def _read(folder: Path) -> _PartRun | None:
    if not (report := collecting.own_report(folder)):
        return None
    nodes = RunDirectory(folder).read_plan().nodes if RunDirectory(folder).has_plan() else []
    return _PartRun(folder, report, dict(zip((node.name for node in nodes), report.builds, strict=False)))


def _merged(cell: Cell, runs: dict[str, _PartRun], expected: Sequence[str], run: RunDirectory) -> Report:
    planned = [each for each in runs.values() if each.builds and (each.folder / WHOLE_PLAN).is_file()]
    if not planned:
        return next(iter(runs.values())).report
    plans = [read_record(KeyedPlan, each.folder / WHOLE_PLAN) for each in planned]
    whole = plans[0]
    # With GPUs, each requested build has a job, since the keys of the other jobs do not hold for it.
    found = {
        n.id: n
        for plan in plans
        for n in plan.nodes
        if not n.decision.runs and (n.stack or not (n.requested and cell.request.options.demanded_gpus))
    }
    outcomes: dict[str, Outcome] = {}
    for node in whole.nodes:
        witness, has_job = _witness(node, runs, expected), node.name in expected
        outcomes[node.id] = _outcome_of(node, witness, outcomes, run, found.get(node.id), has_job)
    doomed = whole.with_dependants(lambda node: outcomes[node.id].build.status == "failed")
    possible = [node for node in whole.nodes if node.requested and node.id not in doomed]
    wanted = {node.id for node in [*possible, *whole.dependencies_of(possible)]}
    absent, jobless = [], []
    for node in whole.nodes:
        build = outcomes[node.id].build
        no_verdict, no_job = _NO_VERDICT.format(node.easyconfig), _NO_JOB.format(node.easyconfig)
        if node.id not in wanted and build.reason in (no_verdict, no_job):
            build.reason = "needed only by what cannot be built"
        elif build.reason == no_verdict and node.name not in runs:
            absent.append(node.easyconfig)
        elif build.reason == no_job:
            jobless.append(no_job)
    return conclude(
        _outline(list(runs.values()), planned, run), whole.nodes, outcomes, _fault(runs, absent, jobless)
    )


def _witness(node: PlannedNode, runs: dict[str, _PartRun], expected: Sequence[str]) -> _PartRun | None:
    """Another job than its own may have had to build it, as on a runner with another CPU."""
    own = [run for name, run in runs.items() if name == node.name and node.name in run.builds]
    others = [run for run in runs.values() if node.name in run.builds]
    failures = [run for run in [*own, *others] if run.builds[node.name].failed_step]
    statuses = ("failed", "built") if node.name in expected else ("failed", "built", "cached")
    fitting = (run for status in statuses for run in others if run.builds[node.name].status == status)
    return next(itertools.chain(failures, own, fitting), None)


def _outcome_of(
    node: PlannedNode,
    witness: _PartRun | None,
    outcomes: dict[str, Outcome],
    run: RunDirectory,
    found: KeyedNode | None,
    has_job: bool,
) -> Outcome:
    """`found` is the node as a job has found it in a cache or a stack."""
    dependencies = (outcomes[name].build for name in node.dependencies)
    lacking = [build for build in dependencies if build.status in _UNSUCCESSFUL]
    if witness and not (lacking and witness.builds[node.name].status == "skipped"):
        return witness.outcome(node, run)
    if lacking:
        has_failed = lacking[0].status == "failed"
        reason = f"needs {lacking[0].easyconfig}, which failed" if has_failed else lacking[0].reason
        return Outcome.of(node, "skipped", reason=reason)
    if has_job:
        return Outcome.of(node, "skipped", reason=_NO_VERDICT.format(node.easyconfig))
    if not found:
        return Outcome.of(node, "skipped", reason=_NO_JOB.format(node.easyconfig))
    origin = "stack" if found.stack else found.pull_from or "local"
    return Outcome.of(
        node, "cached", origin=origin, reason=found.decision.reason, differs=list(found.decision.differs)
    )


def _outline(runs: Sequence[_PartRun], planned: Sequence[_PartRun], run: RunDirectory) -> Report:
    report = next((each.report for each in planned if each.report.status == "failed"), planned[-1].report)
    general = (
        f
        for each in runs
        for f in each.report.findings
        if not f.easyconfig and f.kind not in _SAID_OF_THE_WHOLE
    )
    starts = [each.report.run.started for each in runs if each.report.run]
    changes = {(c.repository, c.commit): c for each in runs for c in each.report.changes}
    return report.replace(
        changes=list(changes.values()),
        findings=list({(finding.kind, finding.message): finding for finding in general}.values()),
        run=report.run and report.run.replace(directory=str(run.path), started=min(starts)),
    )


def _fault(runs: dict[str, _PartRun], absent: Sequence[str], jobless: Sequence[str]) -> HostError | None:
    if absent:
        message = f"The job of {absent[0]} never ran, or its report did not arrive."
        return HostError(message, "See that job in the pipeline.", absent[1:15], "not-run")
    for name, run in runs.items():
        if run.report.status in ("error", "interrupted"):
            cause = run.report.findings[0]
            return HostError(f"In the job of {name}: {cause.message}", cause.advice, cause.evidence, "job")
    if jobless:
        remedy = "It was added or changed after the pipeline was printed. Print the pipeline again."
        return HostError(f"{jobless[0]}.", remedy, jobless[1:15], "not-run")
    return None
