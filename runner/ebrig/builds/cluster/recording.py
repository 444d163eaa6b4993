"""On the login node: checking a request, fetching what it needs, and recording it for the jobs."""

import itertools
import os
import shutil
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path

from ebrig.builds import handover
from ebrig.builds.cluster.records import Submission
from ebrig.builds.cluster.resources import Resources
from ebrig.builds.cluster.submitted_run import SubmittedRun
from ebrig.builds.prepare import prepare
from ebrig.builds.run import Run
from ebrig.core.host import machine
from ebrig.core.plan import KeyedNode
from ebrig.core.process import Watchdog
from ebrig.core.progress import Progress
from ebrig.core.report import Build, ImageInfo
from ebrig.core.request import BuildRequest
from ebrig.core.run_directory import EARLIER, REPORT, REQUEST, RunDirectory
from ebrig.core.secrets import without_secrets
from ebrig.core.settings import load_settings, matrix_cell
from ebrig.core.settings.job_tables import JobSettings
from ebrig.reports import comparison, stored
from ebrig.slurm import nodes, queue
from ebrig.slurm.job_settings import SlurmJob


def preferring_apptainer(request: BuildRequest) -> BuildRequest:
    """Its images lie in the cache directory, where the nodes see them; a daemon's stay on this host."""
    is_free = request.options.engine == "auto" and shutil.which("apptainer")
    return request.with_options(engine="apptainer") if is_free else request


def words_of(request: BuildRequest) -> list[str]:
    return without_secrets(request).to_arguments()


def record(
    run: Run,
    earlier_image: ImageInfo | None,
    prepares: bool = True,
    only_plans: bool = False,
    only_shows: bool = False,
) -> SubmittedRun:
    """No job is submitted yet."""
    files = load_settings({}).files
    tables, given = JobSettings("slurm", SlurmJob, files), run.request
    queue.check_available()
    with run.using_cache():
        run.resolver.obtain_release()
        run.resolver.find_easyconfigs()
    pinned = preferring_apptainer(run.provenance.request.with_options(out=run.directory.path))
    pinned = pinned.with_options(cache_dir=run.cache.directory)
    if "-" in given.easyconfigs:
        pinned = pinned.with_options(robot_path=(Path.cwd(), *pinned.options.robot_path))
    run.workspace.write(REQUEST, pinned)
    secrets = {name: getattr(given.options, name) for name in ("env", "proxy", "git_mirror")}
    marks = matrix_cell.settled(matrix_cell.matrix_file()) | matrix_cell.fetched()
    if prepares:
        with matrix_cell.applying(matrix_cell.fetched()):
            for finding in prepare(
                pinned.with_options(**secrets), pinned.options, run.progress, run.watchdog
            ):
                run.progress.warning(finding)
    # This host's Python cannot run on a node of another architecture.
    command = handover.THIS_EBRIG if run.options.arch == machine.architecture() else ("ebrig",)
    submission = Submission(
        as_given=words_of(given),
        request=pinned,
        **{
            name: getattr(given, name)
            for name in ("last_resort", "current_folder", "theirs", "passed_keys", "afresh")
        },
        earlier_image=earlier_image,
        only_plans=only_plans,
        only_shows=only_shows,
        tables=[file.document["slurm"] for file in files if "slurm" in file.document],
        max_jobs=tables.of(str(run.options.arch), False).max_jobs,
        planning=Resources(run.options, tables, nodes.all_nodes(run.watchdog.check)).for_planning(command),
        folder=Path.cwd(),
        variables=marks | {name: os.environ[name] for name in ["TMPDIR"] if name in os.environ},
        time=datetime.now(UTC),
    )
    return SubmittedRun.create(run.directory.path, submission, handover.environment(given))


def run_in_place_of_earlier(
    request: BuildRequest,
    progress: Progress,
    earlier_image: ImageInfo | None,
    watchdog: Watchdog,
    is_outdated: bool,
) -> Run:
    """A run on Slurm in --out that did not pass, or is outdated, moves to earlier/.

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
    if directory.read_request().options.executor != "slurm" or (
        comparison.passed(report) and not is_outdated
    ):
        return None
    return directory.read_plan().nodes if directory.has_plan() else [], report.builds
