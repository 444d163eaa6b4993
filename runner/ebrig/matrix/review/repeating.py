"""A review in a directory that has one already: which verdicts still hold, and which cells have to run."""

from collections.abc import Sequence
from pathlib import Path

from ebrig.builds import earlier_run
from ebrig.core.errors import HostError, UsageError
from ebrig.core.process import Watchdog
from ebrig.core.progress import Progress
from ebrig.core.report import Finding, Report
from ebrig.core.run_directory import RunDirectory
from ebrig.easybuild import arguments
from ebrig.easybuild.git import BRANCH
from ebrig.matrix import collecting
from ebrig.matrix.cell import VERDICTS, Cell
from ebrig.matrix.directory import MatrixDirectory, MatrixRecord
from ebrig.matrix.review import directory as folders
from ebrig.matrix.review.fetching import PullRequest
from ebrig.matrix.run import MatrixRun


class EarlierReview:
    """What an earlier command has left in the directory."""

    def __init__(
        self, directory: MatrixDirectory, earlier: MatrixRecord, progress: Progress, watchdog: Watchdog
    ) -> None:
        self._directory, self._earlier = directory, earlier
        self._progress, self._watchdog = progress, watchdog
        run = MatrixRun(directory, earlier, progress, watchdog)
        run.follow(until=run.has_no_job_that_is_ending)
        self._under_way = {
            number: cells
            for number, cells in folders.by_pull_request(earlier.cells).items()
            if any(cell.name in run.queued for cell in cells)
        }

    @property
    def under_way(self) -> list[Cell]:
        return [cell for cells in self._under_way.values() for cell in cells]

    def brought_up_to_date(
        self, record: MatrixRecord, pull_requests: Sequence[PullRequest], systems: Sequence[Cell]
    ) -> tuple[MatrixRecord, list[Cell]]:
        """Also returns the cells to start. A pull request that has jobs stays as it is, at one commit."""
        cells, again = dict(self._under_way), []
        for each in pull_requests:
            if each.number in self._under_way:
                each.obstacle = None
                for cell in cells[each.number]:
                    cell.posts |= systems[0].posts
                    each.has_moved_on |= not set(each.words) <= set(cell.request.eb_args)
                continue
            own = folders.cells_of(each, systems, self._directory)
            try:
                again += self._make_room(each.number, own)
                cells[each.number] = own
            except HostError as error:
                each.obstacle = Finding.of(error)
        if self._under_way and record.executor != self._earlier.executor:
            if again:
                remedy = f"Add --executor {self._earlier.executor}, or give another --out."
                raise UsageError(f"Some jobs of {self._directory.path} have not ended.", remedy)
            record = record.replace(executor=self._earlier.executor)
        return record.replace(cells=[cell for group in cells.values() for cell in group]), again

    def _make_room(self, number: int, cells: Sequence[Cell]) -> list[Cell]:
        """Returns those that must run. Raises HostError rather than give up verdicts for a passing fault."""
        fault = next((c.obstacle for c in cells if c.obstacle and c.obstacle.kind != "matrix"), None)
        if fault and folders.verdicts_in(self._directory.path / str(number)):
            raise HostError(fault.message, fault.advice, fault.evidence, fault.kind)
        folders.make_a_matrix(self._directory, number, cells)
        stale = list(filter(self._needs_a_run, cells))
        for cell in stale:
            self._directory.set_aside(cell)
        folders.merge(self._directory, number, cells, [cell.name for cell in stale])
        return stale

    def _needs_a_run(self, cell: Cell) -> bool:
        run = self._directory.run(cell)
        report = collecting.own_report(run)
        if not report or report.status not in VERDICTS or cell.obstacle:
            return True
        try:
            reason = self._why_again(cell, run, report)
        except UsageError as error:
            reason = error.message
        if reason:
            self._progress.phase(f"{cell.name} runs again: {reason}")
        return bool(reason)

    def _why_again(self, cell: Cell, run: Path, report: Report) -> str | None:
        then, request = RunDirectory(run).read_request(), cell.request
        if _commits(then.eb_args) != _commits(request.eb_args):
            return "it has other commits now"
        if request.options.demanded_gpus != then.options.demanded_gpus:
            return "it asks for other GPUs"
        if request.options.timeout != then.options.timeout and any(
            f.kind == "timeout" for f in report.findings
        ):
            return "it has another time limit"
        if request.options.baseline and _lacks_a_baseline(report, run):
            return "it has no baseline"
        # Or each day's merges would repeat the whole queue. The report names the commits that ran.
        if cell.axes["easybuild"] == BRANCH and "," in then.options.easybuild:
            request = request.with_options(easybuild=then.options.easybuild)
        decision = earlier_run.decide_by_planning(request, run, self._watchdog, self._earlier.executor)
        return decision.reason if decision.runs else None


def _commits(words: Sequence[str]) -> set[str]:
    return {str(each) for each in arguments.parse(words) if each.name in arguments.CHANGES}


def _lacks_a_baseline(report: Report, run: Path) -> bool:
    runs = (collecting.own_report(run / each.directory) for each in report.baselines if each.directory)
    failed = sum(build.status == "failed" for build in report.builds)
    return len(report.baselines) < failed or any(not each or each.status not in VERDICTS for each in runs)
