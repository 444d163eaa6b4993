"""On the login node: checking a request, fetching what it needs, and recording it for the jobs."""

import itertools
import os
import shutil
import time
from collections.abc import Sequence
from pathlib import Path

from ebrig.builds.cluster.records import Submission
from ebrig.builds.cluster.resources import Estimator
from ebrig.builds.cluster.submitted_run import SUBMISSION, SubmittedRun
from ebrig.builds.prepare import prepare
from ebrig.builds.run import Run
from ebrig.core.plan import KeyedNode
from ebrig.core.process import Watchdog
from ebrig.core.progress import Progress
from ebrig.core.report import Build
from ebrig.core.request import BuildRequest
from ebrig.core.run_directory import EARLIER, JOBS, REPORT, REQUEST, RunDirectory
from ebrig.core.secrets import without_secrets
from ebrig.core.settings import load_settings
from ebrig.core.settings.job_tables import JobSettings
from ebrig.jobs import dispatcher, handover
from ebrig.jobs.graph import GraphRecord, JobGraph, write_record
from ebrig.jobs.runner import runner_named
from ebrig.jobs.settings import JobTable
from ebrig.reports import comparison, stored


def preferring_apptainer(request: BuildRequest) -> BuildRequest:
    """Its images lie in the cache directory, where the nodes see them; a daemon's stay on this host."""
    is_free = request.options.engine == "auto" and shutil.which("apptainer")
    return request.with_options(engine="apptainer") if is_free else request


def words_of(request: BuildRequest) -> list[str]:
    return without_secrets(request).to_arguments()


def record(
    run: Run, prepares: bool = True, only_plans: bool = False, only_shows: bool = False
) -> SubmittedRun:
    """No job is submitted yet."""
    given, options, started = run.request, run.options, time.time()
    files, runner = load_settings({}, options.settings_file).files, runner_named(executor := options.executor)
    tables = JobSettings(executor, JobTable, files)
    runner.check_available()
    with run.using_cache():
        run.resolver.obtain_release()
        run.resolver.find_easyconfigs()
    pinned = preferring_apptainer(run.provenance.request).with_options(
        out=run.directory.path, cache_dir=run.cache.directory, fetched_since=options.fetched_since or started
    )
    if "-" in given.easyconfigs:
        pinned = pinned.with_options(robot_path=(Path.cwd(), *pinned.options.robot_path))
    run.workspace.write(REQUEST, pinned)
    secrets = {name: getattr(given.options, name) for name in ("env", "proxy", "git_mirror")}
    pinned = pinned.with_options(**secrets)
    for finding in prepare(pinned, pinned.options, run.progress, run.watchdog) if prepares else ():
        run.progress.warning(finding)
    planning = Estimator(options, tables, runner, run.watchdog.check).planning_job(pinned)
    settings = GraphRecord(
        executor=executor,
        logs=run.directory.path / "logs" / executor,
        cache=run.cache.directory,
        jobs_at_once=options.jobs,
        max_jobs=tables.of(str(options.arch), False).max_jobs,
        timeout=options.timeout,
    )
    graph = JobGraph.create(run.directory.path / JOBS, settings, handover.environment(given))
    dispatcher.add(graph, [planning], run.watchdog.check)
    submission = Submission(
        as_given=words_of(given),
        only_plans=only_plans,
        only_shows=only_shows,
        tables=[file.document[executor] for file in files if executor in file.document],
    )
    write_record(graph.folder / SUBMISSION, submission)
    return SubmittedRun(graph)


def run_in_place_of_earlier(
    request: BuildRequest, progress: Progress, watchdog: Watchdog, is_outdated: bool
) -> Run:
    """A submitted run in --out that did not pass, or is outdated, moves to earlier/.

    A build that passed in it is not repeated while its key is the same.
    """
    if not (out := request.options.out) or not (earlier := _replaceable_run(out, is_outdated)):
        return Run(request, progress, watchdog)
    passed = [node.key for node, build in zip(*earlier, strict=False) if build.status in ("built", "cached")]
    run = Run(request.replace(passed_keys=tuple(passed)), progress, watchdog, RunDirectory(out))
    place = next(path for n in itertools.count(1) if not (path := out / EARLIER / str(n)).exists())
    place.mkdir(parents=True)
    for entry in [entry for entry in out.iterdir() if entry.name != EARLIER]:
        entry.rename(place / entry.name)
    (out / "logs").mkdir()
    progress.phase(f"The earlier run has moved to {place}")
    return run


def give_up(directory: RunDirectory) -> None:
    """For a request that was refused. The run that it was to replace moves back."""
    directory.release()
    for place in sorted(
        directory.path.glob(f"{EARLIER}/[0-9]*"), key=lambda path: (len(path.name), path.name)
    )[-1:]:
        for entry in list(place.iterdir()):
            entry.rename(directory.path / entry.name)
        place.rmdir()


def _replaceable_run(out: Path, is_outdated: bool) -> tuple[Sequence[KeyedNode], list[Build]] | None:
    directory = RunDirectory(out)
    if not (os.path.isfile(out / REPORT) and os.path.isfile(out / REQUEST)):
        return None
    report = stored.load(out)
    if directory.read_request().options.executor == "local" or (
        comparison.passed(report) and not is_outdated
    ):
        return None
    return directory.read_plan().nodes if directory.has_plan() else [], report.builds
