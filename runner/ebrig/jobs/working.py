"""Inside a job. Whatever happens to its work, it leaves a result."""

import time
from collections.abc import Callable
from contextlib import nullcontext

from ebrig.core.errors import EbrigError, as_host_error
from ebrig.core.files.publishing import locked, sharing
from ebrig.core.process import Watchdog
from ebrig.core.progress import Progress
from ebrig.jobs import dispatcher, endings, handover
from ebrig.jobs.graph import JobGraph
from ebrig.jobs.job import Job, JobResult, Trouble

_SECONDS_FOR_A_SIGNAL = 1
_SECONDS_TO_HAND_ON = 300
# It may save a result early, with the function that it is given.
Work = Callable[[Watchdog, Callable[[JobResult], None]], JobResult]


def perform(graph: JobGraph, job: Job, work: Work, progress: Progress) -> int:
    """Returns the exit code, by which a batch system decides whether the dependants run."""
    record, (number, restarts) = graph.record, graph.runner.own_job()
    watchdog = Watchdog(record.timeout, graph.seconds_used)

    def save(result: JobResult) -> None:
        graph.save_result(job.name, result.replace(job=number, restarts=restarts))

    cache = record.cache if job.part != "whole" else None  # a whole run sees to that itself
    with watchdog.catching_signals(), sharing(cache) if cache else nullcontext():
        # On a node that was given up, an earlier try may still be running.
        with locked(graph.result_path(job.name), watchdog.check_signals):
            if not (result := graph.result(job.name, JobResult)) or not result.passed:
                graph.result_path(job.name).unlink(missing_ok=True)
                try:
                    is_late = record.timeout and graph.seconds_used > record.timeout
                    result = (
                        JobResult(trouble=endings.never_left_the_queue(graph))
                        if is_late
                        else work(watchdog, save)
                    )
                except Exception as error:
                    trouble = Trouble.of(error if isinstance(error, EbrigError) else as_host_error(error))
                    result = JobResult(trouble=handover.secrets_in(job.request).mask_model(trouble))
                if not result.passed and graph.runner.detaches:
                    result = _unless_signalled(result, watchdog)
                save(result)
        if result.trouble:
            progress.phase(result.trouble.cause.message)
        if graph.runner.detaches:
            progress.phase(endings.LAST_LINE)
        if graph.runner.detaches and record.hands_on and record.cache:
            _hand_on(graph, job, result, number, progress)
    return int(not result.passed)


def _unless_signalled(result: JobResult, watchdog: Watchdog) -> JobResult:
    """A batch system signals all of a job's processes at once, which can look like a failed build."""
    time.sleep(_SECONDS_FOR_A_SIGNAL)
    try:
        watchdog.check_signals()
    except EbrigError as error:
        return result.cut_short(Trouble.of(error))
    return result


def _hand_on(graph: JobGraph, job: Job, result: JobResult, number: str, progress: Progress) -> None:
    """The process that submitted the graph may be gone."""
    is_stopped = result.was_interrupted and graph.runner.last_words(graph.output(job.name)) != "timeout"
    try:
        if not is_stopped and (result.then or not result.passed or graph.ledger().has_jobs_to_submit):
            dispatcher.advance([graph], Watchdog(_SECONDS_TO_HAND_ON).check, own_job=number)
    except (EbrigError, OSError) as error:
        progress.phase(f"The remaining jobs are left to the command that collects them: {error}")
