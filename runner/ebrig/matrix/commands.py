"""The ways to set a matrix going: afresh, again, only to collect or to prepare, or one cell alone."""

from collections.abc import Sequence
from dataclasses import replace

from ebrig.builds.building import build_and_report
from ebrig.builds.cluster.recording import preferring_apptainer
from ebrig.core.errors import UsageError, unknown
from ebrig.core.files.publishing import write_atomically
from ebrig.core.files.reading import missing
from ebrig.core.process import Watchdog
from ebrig.core.progress import Progress
from ebrig.core.report import Finding, Report
from ebrig.core.run_directory import REPORT, RunDirectory
from ebrig.core.settings.layers import BASE_CHOICES
from ebrig.jobs.job import ERROR, Trouble
from ebrig.jobs.runner import runner_named
from ebrig.matrix import collecting, views
from ebrig.matrix.cell import Cell, CellJob, ExecutionOptions, MatrixRequest
from ebrig.matrix.ci import jobs, merging
from ebrig.matrix.directory import MatrixDirectory, MatrixRecord
from ebrig.matrix.expansion import Matrix
from ebrig.matrix.pinning import pin
from ebrig.matrix.prepare import prepare
from ebrig.matrix.run import MatrixRun, Result
from ebrig.reports import junit


def start(request: MatrixRequest, execution: ExecutionOptions, progress: Progress) -> Result:
    matrix = Matrix(request)
    cells = matrix.picked(matrix.cells())
    out = matrix.settings.options().out
    MatrixDirectory.check_unused(out)
    record = as_executed(record_of(matrix, cells), execution)
    watchdog = Watchdog()
    with watchdog.catching_signals():
        settle(record, cells, progress, watchdog)
        with MatrixDirectory.claimed(out) as directory, directory.held():
            run = MatrixRun(directory, record, progress, watchdog)
            if not cells:
                run.findings.append(_unchanged(request))
            return run.run(matrix, cells, execution)


def resume(request: MatrixRequest, execution: ExecutionOptions, progress: Progress) -> Result:
    """Runs the cells that have no verdict on what they are now asked to test."""
    matrix = Matrix(request)
    directory = _named_directory(matrix, "--resume")
    earlier = directory.load()
    if not earlier and not (directory.path / views.JSON).exists():
        return start(request, execution, progress)
    if earlier and earlier.is_review:
        raise UsageError(f"{directory.path} holds a review.", "To go on with it, run ebrig review again.")
    earlier = earlier or record_of(matrix, matrix.cells()).replace(executor="local")  # a pipeline's artifacts
    watchdog = Watchdog()
    with watchdog.catching_signals(), directory.held():
        run = MatrixRun(directory, earlier, progress, watchdog)
        before = {cell.name: cell for cell in earlier.cells}
        if request.names_a_matrix:
            cells, record = (
                matrix.cells(),
                record_of(matrix, []).replace(executor=earlier.executor, split=earlier.split),
            )
        else:
            (matrix, cells), record = _as_before(request, earlier), earlier
        wanted, record = matrix.picked(cells), as_executed(record, execution)
        settle(record, wanted, progress, watchdog)
        run.follow(until=run.has_no_job_that_is_ending)
        if run.queued and (record.executor, record.split) != (earlier.executor, earlier.split):
            raise UsageError("Some of its jobs have not ended.", "Wait for them with --collect first.")
        again = {cell.name: cell for cell in wanted if run.needs_a_run(cell)}
        names = {cell.name for cell in cells}
        kept = {name: cell for name, cell in before.items() if name in names or name in run.queued}
        for cell in cells:
            kept.get(cell.name, cell).allow_failure = cell.allow_failure
        record.cells = list((kept | again).values())
        return MatrixRun(directory, record, progress, watchdog).run(matrix, list(again.values()), execution)


def collect(
    request: MatrixRequest, execution: ExecutionOptions, progress: Progress, parts: Sequence[str] = ()
) -> Result:
    """Waits for any jobs, and merges. A pipeline leaves no record, so its cells come from the request.

    `parts` names each job of a split pipeline, as CELL/PART.
    """
    matrix = Matrix(request)
    directory = _named_directory(matrix, "--collect")
    if not (record := directory.load()):
        is_a_run = (directory.path / REPORT).exists()
        if is_a_run or not (request.names_a_matrix or matrix.file):
            if not directory.path.exists():
                raise missing("matrix directory", directory.path)
            raise UsageError(f"{directory.path} holds no matrix.", "Check --out, or name the matrix file.")
        cells = matrix.picked(matrix.cells())
        directory.path.mkdir(parents=True, exist_ok=True)
        merging.merge_parts(cells, parts, directory)
        findings = [] if cells else [_unchanged(request)]
        return Result(collecting.gather(cells, directory, findings=findings), directory.path)
    watchdog = Watchdog()
    with watchdog.catching_signals(), directory.held():
        return MatrixRun(directory, record, progress, watchdog).run(matrix, [], execution)


def prepare_only(request: MatrixRequest, execution: ExecutionOptions, progress: Progress) -> list[Finding]:
    """Returns what could not be gathered."""
    matrix = Matrix(request)
    cells = matrix.picked(matrix.cells())
    for cell in cells if (execution.executor or matrix.settings.options().executor) != "local" else ():
        cell.request = preferring_apptainer(cell.request)
    with (watchdog := Watchdog()).catching_signals():
        pin(cells, matrix.file, progress, watchdog)
        lacking = list(prepare(cells, progress, watchdog))
    obstacles = [(cell.name, cell.obstacle) for cell in cells if cell.obstacle]
    return [f.replace(message=f"{name}: {f.message}") for name, f in obstacles] + lacking


def one_cell(request: MatrixRequest, job: CellJob, progress: Progress) -> Report | None:
    """As a plain build, which is what a job of a pipeline is. None if nothing has changed."""
    if not (cells := {cell.name: cell for cell in Matrix(request).cells()}):
        return None
    if (name := job.cell) not in cells:
        raise unknown("cell", name, cells)
    cell, watchdog = cells[name], Watchdog()
    run = RunDirectory.claim(cell.request.options.out, name)
    run.release()
    try:
        cell.request = jobs.request_of(cell, job)
        with watchdog.catching_signals():
            pin([cell], request.file, progress, watchdog)
        if not cell.obstacle:
            report = build_and_report(cell.with_options(out=run.path).request, progress)
    except UsageError as error:  # the job that merges must learn of it
        cell.obstacle = Finding.of(error).replace(kind="refused")
    if cell.obstacle:
        report = collecting.conclude(cell, run.path, Trouble(exit_code=ERROR, cause=cell.obstacle))
    write_atomically(run.path / "junit.xml", junit.render_all({name: report}))
    return report


def settle(record: MatrixRecord, cells: Sequence[Cell], progress: Progress, watchdog: Watchdog) -> None:
    (runner := runner_named(record.executor)).check_available()
    for cell in cells:  # the setting is about the cells, and not about the builds within one
        request = cell.request.with_options(executor="local")
        cell.request = preferring_apptainer(request) if runner.detaches else request
    pin(cells, record.file, progress, watchdog)


def as_executed(record: MatrixRecord, execution: ExecutionOptions) -> MatrixRecord:
    """Unless --executor is given again, a matrix that was split stays so."""
    split = execution.split or (record.split and not execution.executor)
    record = record.replace(executor=execution.executor or record.executor, split=split)
    for flag, is_given in {"--split": split, "--detach": execution.detach}.items():
        if is_given and record.executor == "local":
            raise UsageError(f"{flag} works only with Slurm.", "Add --executor slurm.")
    return record


def _named_directory(matrix: Matrix, flag: str) -> MatrixDirectory:
    if not (out := matrix.settings.options().out):
        raise UsageError(f"{flag} needs the matrix's directory.", "Give it with --out.")
    return MatrixDirectory(out)


def _as_before(request: MatrixRequest, earlier: MatrixRecord) -> tuple[Matrix, list[Cell]]:
    """For a bare --resume. A matrix that a file describes is read afresh, so that mended settings count."""
    replaced = BASE_CHOICES if request.flags.keys() & set(BASE_CHOICES) else ()
    flags = {name: value for name, value in earlier.flags.items() if name not in replaced} | request.flags
    file = earlier.file if earlier.file and earlier.file.is_file() else None
    matrix = Matrix(replace(request, file=file, flags=flags))
    names = {cell.name for cell in earlier.cells}
    cells = [cell for cell in matrix.cells() if cell.name in names] if file and earlier.is_all_in_file else []
    if len(cells) == len(names):
        return matrix, cells
    cells = [cell.with_options(**matrix.settings.flags) for cell in earlier.cells]
    for cell in cells:
        cell.obstacle = cell.obstacle if cell.obstacle and cell.obstacle.kind == "matrix" else None
    return matrix, cells


def record_of(matrix: Matrix, cells: list[Cell]) -> MatrixRecord:
    request = matrix.request
    return MatrixRecord(
        file=matrix.file,
        is_all_in_file=not replace(request, file=None).names_a_matrix,
        flags=matrix.public_flags().model_dump(mode="json", include=set(request.flags)),
        executor=matrix.settings.options().executor,
        cells=cells,
    )


def _unchanged(request: MatrixRequest) -> Finding:
    return Finding(kind="unchanged", message=f"No easyconfig has changed since {request.changed}.")
