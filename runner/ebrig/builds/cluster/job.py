"""`ebrig job`: what Slurm runs. Whatever happens to its work, it leaves a result."""

import os
import time
from pathlib import Path

from ebrig.builds.cluster import build_job, dispatcher, endings, planning_job
from ebrig.builds.cluster.records import PLANNING, JobResult, Trouble
from ebrig.builds.cluster.submitted_run import SubmittedRun
from ebrig.core.errors import EbrigError, UsageError, as_host_error
from ebrig.core.files.publishing import locked, sharing
from ebrig.core.process import Watchdog
from ebrig.core.progress import Progress
from ebrig.slurm import queue

_SECONDS_FOR_A_SIGNAL = 1
_SECONDS_TO_HAND_ON = 300


def perform(path: Path, name: str, parallel: int, progress: Progress) -> int:
    """Returns the exit code, by which Slurm decides whether the dependants run."""
    if not SubmittedRun.is_at(path):
        raise UsageError(f"{path} has no jobs to run.", "It was collected, or this node does not see it.")
    run = SubmittedRun(path)
    watchdog, number = run.watchdog(), os.environ.get("SLURM_JOB_ID", "")

    def save(result: JobResult) -> None:
        restarts = int(os.environ.get("SLURM_RESTART_COUNT", "0"))
        run.save_result(name, run.secrets.mask_model(result.replace(job=number, restarts=restarts)))

    with watchdog.catching_signals(), sharing(run.cache.directory):
        # On a node that Slurm has given up, an earlier try may still be running.
        with locked(run.result_path(name), watchdog.check_signals):
            if not (result := run.result(name)) or not result.passed:
                run.result_path(name).unlink(missing_ok=True)
                try:
                    if (limit := run.request.options.timeout) and run.seconds_used > limit:
                        result = JobResult(trouble=endings.never_left_the_queue(limit))
                    elif name == PLANNING:
                        result = planning_job.perform(run, progress, watchdog)
                    else:
                        result = build_job.perform(run, name, parallel, progress, watchdog, save)
                except Exception as error:
                    result = JobResult(trouble=Trouble.of(_as_ours(error)))
                save(result := result if result.passed else _unless_signalled(result, watchdog))
        if result.trouble:
            progress.phase(result.trouble.cause.message)
        progress.phase(endings.LAST_LINE)
        _hand_on(run, name, result, number, progress)
    return int(not result.passed)


def _as_ours(error: Exception) -> EbrigError:
    return error if isinstance(error, EbrigError) else as_host_error(error)


def _unless_signalled(result: JobResult, watchdog: Watchdog) -> JobResult:
    """Slurm signals all of a job's processes at once, which can look like a failed build."""
    time.sleep(_SECONDS_FOR_A_SIGNAL)
    try:
        watchdog.check_signals()
    except EbrigError as error:
        return result.replace(trouble=Trouble.of(error), findings=[], wants_another_try=False)
    return result


def _hand_on(run: SubmittedRun, name: str, result: JobResult, number: str, progress: Progress) -> None:
    """The process that submitted the run may be gone."""
    is_stopped = result.was_interrupted and queue.last_words(run.output(name)) != endings.TIMEOUT
    try:
        if not is_stopped and (name == PLANNING or not result.passed or run.ledger().has_builds_to_submit):
            dispatcher.advance([run], Watchdog(_SECONDS_TO_HAND_ON).check, own_job=number)
    except (EbrigError, OSError) as error:
        progress.phase(f"The remaining jobs are left to ebrig build --collect: {error}")
