"""`ebrig build` and `ebrig plan` on a batch system, with `--detach` and `--collect`."""

import shlex
import signal
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ebrig.builds import building, earlier_run
from ebrig.builds.cluster import planning_job, recording, reporting
from ebrig.builds.cluster.following import RunFollower
from ebrig.builds.cluster.submitted_run import SubmittedRun
from ebrig.builds.journal import load_report
from ebrig.builds.lock.outputs import complete
from ebrig.builds.plan_summary import PlanSummary
from ebrig.builds.report import make_report
from ebrig.builds.run import Run
from ebrig.core.errors import EbrigError, HostError, Interrupted, UsageError
from ebrig.core.files.locks import try_lock
from ebrig.core.files.publishing import discard
from ebrig.core.model import Model
from ebrig.core.process import Watchdog
from ebrig.core.progress import PhasesOnly, Progress
from ebrig.core.report import Finding, Report
from ebrig.core.request import BuildRequest
from ebrig.core.run_directory import REPORT
from ebrig.jobs import dispatcher, following, handover
from ebrig.jobs.job import PLANNING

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
    result = submit(request, progress)
    assert isinstance(result, Report)
    return result


def submit(request: BuildRequest, progress: Progress, detaches: bool = False) -> Report | Unfinished:
    out, is_outdated = request.options.out, False
    with (watchdog := Watchdog()).catching_signals():
        if out and (submitted := SubmittedRun.at(out, handover.environment(request))):
            if submitted.submission.as_given != recording.words_of(request):
                raise UsageError(f"{out} holds another run, which is not collected yet.", how_to_collect(out))
            if not (is_outdated := _end_if_outdated(submitted, request, progress, watchdog, detaches)):
                return _attend(submitted, progress, watchdog, detaches)
        run = recording.run_in_place_of_earlier(request, progress, watchdog, is_outdated)
        try:
            submitted = recording.record(run)
        except UsageError:
            recording.give_up(run.directory)
            raise
        except EbrigError as error:
            return run.save(run.secrets.mask_model(make_report(run.provenance, None, {}, error)))
        return _attend(submitted, progress, watchdog, detaches)


def collect(out: Path, progress: Progress, detaches: bool) -> Report | Unfinished:
    if not (submitted := SubmittedRun.at(out)):
        return load_report(out)
    submitted.graph.runner.check_available()
    with (watchdog := Watchdog()).catching_signals():
        return _attend(submitted, progress, watchdog, detaches)


def plan(request: BuildRequest, progress: Progress, only_shows: bool = True) -> PlanSummary:
    run = Run.without_report(request, "plan", quiet := PhasesOnly(progress), watchdog := Watchdog())
    with watchdog.catching_signals():
        try:
            follower = RunFollower(recording.record(run, only_plans=True, only_shows=only_shows), quiet)
        except UsageError:
            run.directory.release()
            raise
        try:
            list(following.follow([follower], quiet, watchdog))
        except Interrupted as error:
            following.cancel([follower], error, quiet)
    try:
        if troubles := follower.troubles():
            raise troubles[0].as_error()
        summary = PlanSummary.model_validate_json((follower.graph.folder / planning_job.SUMMARY).read_bytes())
    finally:
        discard(follower.graph.folder)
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


def leave_jobs_after_a_hangup(error: Interrupted, out: Path, verb: str = "build") -> None:
    """A lost connection to the login node must not cost hours of work."""
    if error.signal_number == signal.SIGHUP:
        error.remedy = f"The jobs continue. {how_to_collect(out, verb)}"
        raise error


def finish(follower: RunFollower, watchdog: Watchdog) -> Report:
    """Writes the report, also of a run that was cancelled and whose jobs are still ending."""
    follower.settle_the_rest()
    submitted, report = follower.run, reporting.report_of(follower, watchdog)
    complete(report, submitted.directory.path, submitted.cache, submitted.secrets, watchdog.check_signals)
    options = submitted.request.options
    if (options.check or (options.baseline and report.status == "failed")) and not follower.ledger.outdated:
        try:
            run = submitted.join(follower.progress, watchdog)
            with run.journal.kept():
                building.follow_up(report, run)
        except UsageError as error:
            report.findings.append(
                Finding.of(error).replace(kind="baseline" if options.baseline else "reproducibility")
            )
    return reporting.save(submitted, report)


def _end_if_outdated(
    submitted: SubmittedRun, request: BuildRequest, progress: Progress, watchdog: Watchdog, detaches: bool
) -> bool:
    """If an input was edited, the jobs that it affects are cancelled. The others are left to finish."""
    follower, path = RunFollower(submitted, Progress()), submitted.directory.path
    with _alone_in(submitted), leaving_jobs_on_error(path):
        _follow(follower, progress, watchdog, detaches, until=lambda: bool(submitted.planned()))
        if not (planned := submitted.planned()):
            return False
        progress.phase("Checking that the jobs still build what is asked for")
        request = recording.preferring_apptainer(request)
        now = earlier_run.plan_now(request, planned.outline.image, watchdog, request.options.executor)
        reasons = earlier_run.outdated(planned.plan, now)
        if not (decision := earlier_run.decision_from(reasons)).runs and not follower.ledger.outdated:
            return False
        progress.phase(
            f"The earlier jobs are out of date: {decision.reason}"
            if decision.runs
            else "Some earlier jobs were cancelled"
        )
        [follower.ledger], _ = dispatcher.advance([submitted.graph], watchdog.check, outdated=list(reasons))
        _follow(follower, progress, watchdog, False, until=lambda: detaches and follower.ledger.is_open)
        if not follower.has_ended:
            raise UsageError(
                f"The jobs in {path} are out of date, but some that are still good have not ended.",
                "Run this command again when they have. Without --detach, it waits for them.",
            )
        finish(follower, watchdog)
    return True


def _follow(
    follower: RunFollower, progress: Progress, watchdog: Watchdog, detaches: bool, until: Callable[[], bool]
) -> None:
    """A command that detaches does not wait long for a planning job that is still in the queue."""
    deadline = time.monotonic() + _SECONDS_FOR_PLANNING_TO_START
    for _ in following.follow([follower], progress, watchdog):
        state = follower.states.get(PLANNING)
        is_queued = not state or state.name == "pending"
        if until() or (detaches and is_queued and time.monotonic() > deadline):
            return


def _attend(
    submitted: SubmittedRun, progress: Progress, watchdog: Watchdog, detaches: bool
) -> Report | Unfinished:
    follower, path = RunFollower(submitted, progress), submitted.directory.path

    def may_detach() -> bool:
        return detaches and follower.ledger.entries[PLANNING].state != "open" and follower.ledger.is_open

    with _alone_in(submitted):
        try:
            with leaving_jobs_on_error(path):
                _follow(follower, progress, watchdog, detaches, until=may_detach)
        except Interrupted as error:
            leave_jobs_after_a_hangup(error, path)
            following.cancel([follower], error, progress)
            return finish(follower, watchdog)
        return finish(follower, watchdog) if follower.has_ended else _unfinished(follower)


@contextmanager
def _alone_in(submitted: SubmittedRun) -> Iterator[None]:
    if not (lock := try_lock(submitted.graph.folder / REPORT)):
        remedy = "It writes the report when the jobs have ended."
        raise UsageError(f"Another ebrig process is watching {submitted.directory.path}.", remedy)
    with lock:
        yield


def _unfinished(follower: RunFollower) -> Unfinished:
    jobs = []
    for name, entry in follower.ledger.entries.items():
        state = follower.states.get(name)
        standing = entry.state if entry.state != "open" else state.name if state else "waiting"
        if name != PLANNING or entry.state == "open":
            jobs.append(QueuedBuild(name=name, job=entry.job, state=standing))
    return Unfinished(directory=str(follower.run.directory.path), jobs=jobs)
