"""A matrix that has its directory. Whatever happens from here on, it ends with its reports."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ebrig.builds import earlier_run
from ebrig.builds.cluster import attending, recording
from ebrig.builds.cluster.following import RunFollower
from ebrig.builds.cluster.submitted_run import SubmittedRun
from ebrig.builds.run import Run
from ebrig.core.errors import HostError, Interrupted, UsageError
from ebrig.core.files.publishing import discard
from ebrig.core.host import machine
from ebrig.core.process import Watchdog
from ebrig.core.progress import Progress
from ebrig.core.report import Finding
from ebrig.core.run_directory import JOBS
from ebrig.core.settings import cache_directory
from ebrig.jobs import dispatcher, following, handover
from ebrig.jobs.endings import NO_REPORT, Endings
from ebrig.jobs.following import Follower
from ebrig.jobs.graph import GraphRecord, JobGraph
from ebrig.jobs.job import ERROR, PLANNING, Job, JobResult, Trouble
from ebrig.matrix import collecting
from ebrig.matrix.cell import VERDICTS, Cell, CellProgress, CellStatus, ExecutionOptions
from ebrig.matrix.directory import MatrixDirectory, MatrixRecord
from ebrig.matrix.expansion import Matrix
from ebrig.matrix.prepare import prepare
from ebrig.matrix.report import MatrixReport


@dataclass(frozen=True)
class Result:
    report: MatrixReport
    directory: Path


class MatrixRun:
    """One graph has a job for each cell. With --split, each cell has a graph of its own instead."""

    def __init__(
        self, directory: MatrixDirectory, record: MatrixRecord, progress: Progress, watchdog: Watchdog
    ) -> None:
        self._directory, self._record, self._watchdog = directory, record, watchdog
        self._progress = CellProgress(progress, record.cells)
        self._cells = {cell.name: cell for cell in record.cells}
        self.findings: list[Finding] = []
        self.queued: dict[str, Follower] = {}  # by the names of the cells whose jobs have not ended
        self._whole: Follower | None = None
        if JobGraph.is_at(folder := directory.path / JOBS):
            if (graph := JobGraph(folder)).runner.detaches:
                self._follow_whole(graph)
            else:
                discard(folder)  # its jobs have ended with the process that was killed
        for cell in record.cells if record.split else ():
            if submitted := SubmittedRun.at(directory.run(cell)):
                self.queued[cell.name] = RunFollower(submitted, self._progress.of(cell.name))
        for follower in self._followers()[:1]:
            follower.graph.runner.check_available()

    def run(self, matrix: Matrix, cells: Sequence[Cell], execution: ExecutionOptions) -> Result:
        """Starts these, and follows them and any jobs from before."""
        for cell in cells:
            self._directory.set_aside(cell)
        masked = [cell.replace(request=handover.masked(cell.request)) for cell in self._record.cells]
        self._directory.save(self._record.replace(cells=masked))
        if cells:  # so that no earlier verdict stands, should this process be killed
            collecting.gather(self._record.cells, self._directory, self._unfinished())
        signal = None
        try:
            try:
                self._start(matrix, cells, execution)
                self.follow(until=lambda: execution.detach)
            except Interrupted as error:
                if self._record.executor != "local":
                    attending.leave_jobs_after_a_hangup(error, self._directory.path, "matrix")
                signal = error.signal_number
                following.cancel(self._followers(), error, self._progress.whole)
                self._conclude_those_ended(is_cancelled=True)
        except HostError as error:
            self.findings.append(Finding.of(error))
        report = collecting.gather(
            self._record.cells, self._directory, self._unfinished(), self.findings, signal
        )
        return Result(report, self._directory.path)

    def follow(self, until: Callable[[], bool]) -> None:
        """It looks at the jobs at least once."""
        with attending.leaving_jobs_on_error(self._directory.path, "matrix"):
            for _ in following.follow(self._followers(), self._progress.whole, self._watchdog):
                self._conclude_those_ended()
                if until():
                    return

    def has_no_job_that_is_ending(self) -> bool:
        return all(state.name != "completing" for each in self._followers() for state in each.states.values())

    def needs_a_run(self, cell: Cell) -> bool:
        if cell.name in self.queued:
            return False
        report = collecting.own_report(self._directory.run(cell))
        # With an obstacle, nothing says that its verdict still holds.
        if not (cell.name in self._cells and report and report.status in VERDICTS) or cell.obstacle:
            return True
        decision = earlier_run.decide(
            cell.request, self._directory.run(cell), self._watchdog, self._record.executor
        )
        if decision.runs:
            self._progress.whole.phase(f"{cell.name} runs again: {decision.reason}")
        return decision.runs

    def _start(self, matrix: Matrix, cells: Sequence[Cell], execution: ExecutionOptions) -> None:
        for cell in cells:
            if cell.obstacle:
                self._progress.whole.phase(f"{cell.name}: {cell.obstacle.message}")
                self._conclude(cell, Trouble(exit_code=ERROR, cause=cell.obstacle))
        cells = [cell.with_options(out=self._directory.run(cell)) for cell in cells if not cell.obstacle]
        if self._record.executor != "local" and execution.prepare:
            for finding in prepare(cells, self._progress.whole, self._watchdog):
                self._progress.whole.warning(finding)
        if self._record.split:
            for cell in cells:
                self._start_split(cell)
        elif cells:
            self._start_whole(matrix, cells, execution.verbose)

    def _start_whole(self, matrix: Matrix, cells: Sequence[Cell], verbose: bool) -> None:
        executor, options = self._record.executor, cells[0].request.options
        record = GraphRecord(executor=executor, logs=self._directory.logs, verbose=verbose)
        if self._record.is_review:
            advice = "Run ebrig review again. To repeat a failure, delete its folder first."
            record = record.replace(
                how_to_repeat=advice, is_followed_up=executor != "local" or cells[0].posts
            )
        if executor == "local":
            at_once = min(options.jobs or machine.runs_that_fit(), len(cells))
            cells = [
                cell.with_options(jobs=options.jobs // at_once) if options.jobs else cell for cell in cells
            ]
            record = record.replace(jobs_at_once=at_once)
        else:
            secrets = {
                (o.env, o.proxy, o.git_mirror) for o in (c.request.options for c in self._record.cells)
            }
            record = record.replace(
                cache=cache_directory(options),
                max_jobs=matrix.resources_of(cells[0], executor).max_jobs,
                hands_on=len(secrets) == 1,
            )
        graph = self._whole.graph if self._whole else JobGraph.create(self._directory.path / JOBS, record)
        jobs = [
            Job(name=c.name, request=c.request, resources=matrix.resources_of(c, executor)) for c in cells
        ]
        dispatcher.add(graph, jobs, self._watchdog.check)
        self._follow_whole(graph)

    def _start_split(self, cell: Cell) -> None:
        self._watchdog.check()
        request, progress = (
            cell.request.with_options(executor=self._record.executor),
            self._progress.of(cell.name),
        )
        try:
            submitted = recording.record(Run(request, progress, self._watchdog), prepares=False)
        except (HostError, UsageError) as error:
            self._conclude(cell, Trouble.of(error))
        else:
            self.queued[cell.name] = RunFollower(submitted, progress)

    def _follow_whole(self, graph: JobGraph) -> None:
        self._whole = _CellsFollower(graph, self._progress)
        self.queued |= dict.fromkeys(self._whole.ledger.entries.keys() & self._cells.keys(), self._whole)

    def _followers(self) -> list[Follower]:
        return list(dict.fromkeys(self.queued.values()))

    def _conclude_those_ended(self, is_cancelled: bool = False) -> None:
        for name, follower in list(self.queued.items()):
            if isinstance(follower, RunFollower):
                if follower.has_ended or is_cancelled:
                    self._progress.ended(name, attending.finish(follower, self._watchdog).status)
                    del self.queued[name]
            elif follower.is_over(name):
                self._conclude_whole(self._cells[name], follower)
                del self.queued[name]
        if self._whole and self._whole.has_ended:
            discard(self._whole.graph.folder)
            self._whole = None

    def _conclude_whole(self, cell: Cell, follower: Follower) -> None:
        graph, ledger = follower.graph, follower.ledger
        entry, result = ledger.entries[cell.name], graph.result(cell.name, JobResult)
        if ledger.stopped_by and entry.state != "passed" and not entry.last_job:
            return  # it never ran
        trouble = entry.trouble or ledger.stopped_by
        was_stopped = entry.state == "skipped" or not result or result.was_interrupted
        if ledger.stopped_by and was_stopped and graph.runner.detaches:
            trouble = Endings(graph, graph.job(cell.name), str(entry.last_job)).cancelled()
        is_from_outside = bool(trouble and trouble.cause.kind not in (NO_REPORT, Interrupted.kind))
        self._conclude(cell, trouble, is_from_outside)

    def _conclude(self, cell: Cell, trouble: Trouble | None, is_from_outside: bool = False) -> None:
        report = collecting.conclude(cell, self._directory.run(cell), trouble, is_from_outside)
        self._progress.ended(cell.name, report.status)

    def _unfinished(self) -> dict[str, CellStatus]:
        def status(name: str, follower: Follower) -> CellStatus:
            first = PLANNING if isinstance(follower, RunFollower) else name
            state, entry = follower.states.get(first), follower.ledger.entries[first]
            return (
                "pending" if entry.state == "open" and (not state or state.name == "pending") else "running"
            )

        return {name: status(name, follower) for name, follower in self.queued.items()}


class _CellsFollower(Follower):
    def __init__(self, graph: JobGraph, progress: CellProgress) -> None:
        super().__init__(graph, progress.whole)
        self._cells = progress

    def job_started(self, name: str, where: str | None) -> None:
        self._cells.started(name)
        self.job_printed(name, [where] if where else [])

    def job_printed(self, name: str, lines: Sequence[str]) -> None:
        for line in lines:
            self._cells.says(name, re.sub(r" \(at [\w ]+\)", "", line, count=1))
