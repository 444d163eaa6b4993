"""`ebrig job`: what a runner starts, for a whole run or for a part of one."""

from collections.abc import Callable
from pathlib import Path

from ebrig.builds.building import build_and_report
from ebrig.core.errors import Interrupted, UsageError
from ebrig.core.process import Watchdog
from ebrig.core.progress import Progress
from ebrig.jobs import working
from ebrig.jobs.graph import JobGraph
from ebrig.jobs.job import Job, JobResult, Trouble
from ebrig.reports import comparison


def perform(folder: Path, name: str, showing: Callable[[bool], Progress]) -> int:
    """`showing` is told whether to be verbose."""
    if not JobGraph.is_at(folder):
        raise UsageError(f"{folder} has no jobs to run.", "It was collected, or this node does not see it.")
    graph = JobGraph(folder)
    job, progress = graph.job(name), showing(graph.record.verbose)

    def work(watchdog: Watchdog, save: Callable[[JobResult], None]) -> JobResult:
        if job.part == "whole":
            return _whole_run(job, progress)
        from ebrig.builds.cluster import build_job, planning_job  # slow to load
        from ebrig.builds.cluster.submitted_run import SubmittedRun

        submitted = SubmittedRun(graph)
        if job.part == "plan":
            return planning_job.perform(submitted, progress, watchdog)
        return build_job.perform(submitted, job, progress, watchdog, save)

    return working.perform(graph, job, work, progress)


def _whole_run(job: Job, progress: Progress) -> JobResult:
    report = build_and_report(job.request, progress)
    assert report.run
    trouble = Trouble.of(Interrupted(report.exit_code - 128)) if report.status == "interrupted" else None
    return JobResult(passed=comparison.passed(report), trouble=trouble, directory=Path(report.run.directory))
