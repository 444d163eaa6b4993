"""`ebrig build --executor slurm`, with `--detach` and `--collect`, and `ebrig plan --executor slurm`."""

import os
import shlex
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ebrig.builds import baseline, earlier_run, handover
from ebrig.builds.cluster import dispatcher, following, planning_job, recording, reporting
from ebrig.builds.cluster.following import Follower
from ebrig.builds.cluster.records import PLANNING
from ebrig.builds.cluster.submitted_run import SubmittedRun
from ebrig.builds.journal import load_report
from ebrig.builds.plan_summary import PlanSummary
from ebrig.builds.report import make_report
from ebrig.builds.run import Run
from ebrig.core.errors import EbrigError, HostError, Interrupted, UsageError
from ebrig.core.files.locks import try_lock
from ebrig.core.files.publishing import discard
from ebrig.core.model import Model
from ebrig.core.process import Watchdog
from ebrig.core.progress import PhasesOnly, Progress
from ebrig.core.report import Finding, ImageInfo, Report
from ebrig.core.request import BuildRequest
from ebrig.core.run_directory import REPORT
from ebrig.core.settings import matrix_cell
from ebrig.slurm import queue

_SECONDS_FOR_PLANNING_TO_START = 10


class QueuedBuild(Model):
    name: str
    job: str | None  # null until it is submitted
    state: str


class Unfinished(Model):
    """A run whose jobs go on."""

    status: str = "unfinished"
    directory: str
    jobs: list[QueuedBuild]


def build(request: BuildRequest, progress: Progress) -> Report:
    result = submit(request, progress, request.earlier_image)
    assert isinstance(result, Report)
    return result


def submit(
    request: BuildRequest, progress: Progress, earlier_image: ImageInfo | None = None, detaches: bool = False
) -> Report | Unfinished:
    watchdog, out, is_outdated = Watchdog(), request.options.out, False
    with watchdog.catching_signals():
        if out and SubmittedRun.is_at(out):
            submitted = SubmittedRun(out, handover.environment(request))
            if submitted.submission.as_given != recording.words_of(request):
                raise UsageError(f"{out} holds another run, which is not collected yet.", how_to_collect(out))
            if not (is_outdated := _end_if_outdated(submitted, request, progress, watchdog, detaches)):
                return _attend(submitted, progress, watchdog, detaches)
        run = recording.run_in_place_of_earlier(request, progress, earlier_image, watchdog, is_outdated)
        try:
            submitted = recording.record(run, earlier_image)
        except UsageError:
            recording.give_up(run.directory)
            raise
        except EbrigError as error:
            return run.save(run.secrets.mask_model(make_report(run.provenance, None, {}, error)))
        return _attend(submitted, progress, watchdog, detaches)


def collect(out: Path, progress: Progress, detaches: bool) -> Report | Unfinished:
    if not SubmittedRun.is_at(out):
        return load_report(out)
    queue.check_available()
    with (watchdog := Watchdog()).catching_signals():
        return _attend(SubmittedRun(out), progress, watchdog, detaches)


def plan(request: BuildRequest, progress: Progress, only_shows: bool = True) -> PlanSummary:
    run = Run.without_report(request, "plan", quiet := PhasesOnly(progress), watchdog := Watchdog())
    with watchdog.catching_signals():
        try:
            follower = Follower(recording.record(run, None, only_plans=True, only_shows=only_shows), quiet)
        except UsageError:
            run.directory.release()
            raise
        try:
            list(following.follow([follower], quiet, watchdog))
        except Interrupted as error:
            following.cancel([follower], error, quiet)
    if troubles := follower.troubles():
        discard(follower.run.folder)
        raise troubles[0].as_error()
    summary = PlanSummary.model_validate_json((follower.run.folder / planning_job.SUMMARY).read_bytes())
    discard(follower.run.folder)
    if not request.options.out:
        run.directory.release()
    return summary


def how_to_collect(out: Path | str, verb: str = "build") -> str:
    command = shlex.join(["ebrig", verb, "--collect", "--out", str(out)])
    return f"To wait for the jobs and write the report, run: {command}"


@contextmanager
def leaving_jobs_on_error(out: Path, verb: str = "build") -> Iterator[None]:
    try:
        yield
    except HostError as error:
        advice = [error.remedy, "Any job that was submitted continues.", how_to_collect(out, verb)]
        error.remedy = " ".join(filter(None, advice))
        raise


def finish(follower: Follower, progress: Progress, watchdog: Watchdog) -> Report:
    submitted, report = follower.run, reporting.report_of(follower, progress, watchdog)
    if submitted.request.options.baseline and report.status == "failed":
        with matrix_cell.applying({n: v for n, v in submitted.environment.items() if n not in os.environ}):
            try:
                run = submitted.join(progress, watchdog, None)
                with run.journal.kept():
                    baseline.add_to(report, run, build)
            except UsageError as error:
                report.findings.append(Finding.of(error).replace(kind="baseline"))
    return reporting.save(submitted, report)


def _end_if_outdated(
    submitted: SubmittedRun, request: BuildRequest, progress: Progress, watchdog: Watchdog, detaches: bool
) -> bool:
    """If an input was edited, the jobs that it affects are cancelled. The others are left to finish."""
    follower, path = Follower(submitted, Progress()), submitted.directory.path
    with _alone_in(submitted), leaving_jobs_on_error(path):
        until_planned = _until(detaches, lambda each: each.has_ended or bool(submitted.planned()))
        list(following.follow([follower], progress, watchdog, until_planned))
        if not (planned := submitted.planned()):
            return False
        progress.phase("Checking that the jobs still build what is asked for")
        request = recording.preferring_apptainer(request)
        now = earlier_run.plan_now(request, planned.outline.image, watchdog, on_slurm=True)
        reasons = earlier_run.outdated(planned.plan, now)
        if not (decision := earlier_run.decision_from(reasons)).runs and not follower.ledger.outdated:
            return False
        progress.phase(
            f"The earlier jobs are out of date: {decision.reason}"
            if decision.runs
            else "Some earlier jobs were cancelled"
        )
        dispatcher.advance([submitted], watchdog.check, outdated=list(reasons))
        list(
            following.follow(
                [follower],
                progress,
                watchdog,
                lambda each: each.has_ended or (detaches and each.ledger.is_open),
            )
        )
        if not follower.has_ended:
            raise UsageError(
                f"The jobs in {path} are out of date, but some that are still good have not ended.",
                "Run this command again when they have. Without --detach, it waits for them.",
            )
        reporting.save(submitted, reporting.report_of(follower, progress, watchdog))
    return True


def _until(detaches: bool, is_done: Callable[[Follower], bool]) -> Callable[[Follower], bool]:
    """A command that detaches does not wait long for a planning job that is still in the queue."""
    started = time.monotonic()

    def is_over(follower: Follower) -> bool:
        state = follower.states.get(PLANNING)
        is_queued = detaches and (not state or state.name == "PENDING")
        return is_done(follower) or (
            is_queued and time.monotonic() - started > _SECONDS_FOR_PLANNING_TO_START
        )

    return is_over


def _attend(
    submitted: SubmittedRun, progress: Progress, watchdog: Watchdog, detaches: bool
) -> Report | Unfinished:
    follower, path = Follower(submitted, progress), submitted.directory.path

    def is_done(follower: Follower) -> bool:
        planning = follower.ledger.entries.get(PLANNING)
        is_planned = bool(planning and planning.state != "open" and follower.ledger.is_open)
        return follower.has_ended or (detaches and is_planned)

    with _alone_in(submitted):
        try:
            with leaving_jobs_on_error(path):
                list(following.follow([follower], progress, watchdog, _until(detaches, is_done)))
        except Interrupted as error:
            if error.signal_number == signal.SIGHUP:  # a lost connection to the login node
                error.remedy = f"The jobs continue. {how_to_collect(path)}"
                raise
            following.cancel([follower], error, progress)
            return finish(follower, progress, watchdog)
        return finish(follower, progress, watchdog) if follower.has_ended else _unfinished(follower)


@contextmanager
def _alone_in(submitted: SubmittedRun) -> Iterator[None]:
    if not (lock := try_lock(submitted.folder / REPORT)):
        remedy = "It writes the report when the jobs have ended."
        raise UsageError(f"Another ebrig process is watching {submitted.directory.path}.", remedy)
    try:
        yield
    finally:
        lock.release()


def _unfinished(follower: Follower) -> Unfinished:
    jobs = []
    for name, entry in follower.ledger.entries.items():
        state = follower.states.get(name)
        standing = entry.state if entry.state != "open" else state.name.lower() if state else "waiting"
        if name != PLANNING or entry.state == "open":
            jobs.append(QueuedBuild(name=name, job=entry.job, state=standing))
    return Unfinished(directory=str(follower.run.directory.path), jobs=jobs)
