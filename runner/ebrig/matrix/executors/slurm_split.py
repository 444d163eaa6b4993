"""`matrix --executor slurm --split`: each cell is a run whose easyconfigs have a job each."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from ebrig.builds.cluster import command, following, recording
from ebrig.builds.cluster.following import Follower
from ebrig.builds.cluster.records import PLANNING
from ebrig.builds.cluster.submitted_run import SubmittedRun
from ebrig.builds.run import Run
from ebrig.core.errors import HostError, Interrupted, UsageError
from ebrig.core.progress import Progress
from ebrig.core.report import Build, Finding
from ebrig.core.settings import matrix_cell
from ebrig.matrix.cell import Cell, CellProgress, ExecutionOptions
from ebrig.matrix.executors import cell_command
from ebrig.matrix.executors.base import CellExecutor, Ended
from ebrig.matrix.executors.cell_command import CellEnding
from ebrig.matrix.executors.slurm import SlurmExecutor
from ebrig.matrix.expansion import Matrix
from ebrig.matrix.prepare import prepare

_NO_JOB_YET = "0"
_HAS_A_REPORT = CellEnding(
    "error", Finding(kind="no-report", message="Its run directory has no jobs and no report.")
)


@dataclass
class SplitExecutor(CellExecutor):
    _followers: dict[str, Follower] = field(default_factory=dict)  # by the name of the cell

    @classmethod
    def check(cls, cells: Sequence[Cell], execution: ExecutionOptions) -> None:
        SlurmExecutor.check(cells, execution)

    def start(
        self, matrix: Matrix, cells: Sequence[Cell], execution: ExecutionOptions
    ) -> Iterator[tuple[Cell, CellEnding | None]]:
        with matrix_cell.applying(cell_command.marks(self.matrix_file)):
            for finding in prepare(cells if execution.prepare else [], self.progress.whole, self.watchdog):
                self.progress.whole.warning(finding)
            for cell in cells:
                self.watchdog.check()
                request = cell.request.with_options(executor="slurm", out=self.directory.run(cell))
                progress = _OfOneCell(self.progress, cell.name)
                try:
                    submitted = recording.record(Run(request, progress, self.watchdog), None, prepares=False)
                except (HostError, UsageError) as error:
                    yield cell, CellEnding("error", Finding.of(error))
                else:
                    cell.job, self._followers[cell.name] = _NO_JOB_YET, Follower(submitted, progress)
                    yield cell, None
        yield from self.look([cell for cell in cells if cell.job], until_cancelled=False)

    def look(self, cells: Sequence[Cell], until_cancelled: bool) -> Ended:
        yield from self._collected(cells)
        if followed := self._followed(cells):
            following.look(list(followed), self.watchdog.check)
        for follower, cell in followed.items():
            cell.job = follower.ledger.entries[PLANNING].job or _NO_JOB_YET
            if follower.has_ended:
                yield self._finish(follower, cell)

    def follow(self, cells: Sequence[Cell]) -> Ended:
        yield from self._collected(cells)
        followed = self._followed(cells)
        with command.leaving_jobs_on_error(self.directory.path, "matrix"):
            for follower in following.follow(list(followed), self.progress.whole, self.watchdog):
                yield self._finish(follower, followed[follower])

    def cancel(self, cells: Sequence[Cell], reason: Interrupted) -> Ended:
        followed = self._followed(cells)
        following.cancel(list(followed), reason, self.progress.whole)
        return (self._finish(follower, cell) for follower, cell in followed.items())

    def pending(self) -> set[str]:
        states = {name: follower.states.get(PLANNING) for name, follower in self._followers.items()}
        return {name for name, state in states.items() if state and state.name == "PENDING"}

    def _collected(self, cells: Sequence[Cell]) -> Ended:
        """Those that `ebrig build --collect` has finished."""
        return ((cell, _HAS_A_REPORT) for cell in cells if not SubmittedRun.is_at(self.directory.run(cell)))

    def _followed(self, cells: Sequence[Cell]) -> dict[Follower, Cell]:
        cells = [cell for cell in cells if SubmittedRun.is_at(self.directory.run(cell))]
        for cell in (cell for cell in cells if cell.name not in self._followers):
            run = SubmittedRun(self.directory.run(cell))
            self._followers[cell.name] = Follower(run, _OfOneCell(self.progress, cell.name))
        return {self._followers[cell.name]: cell for cell in cells}

    def _finish(self, follower: Follower, cell: Cell) -> tuple[Cell, CellEnding]:
        with matrix_cell.applying(cell_command.marks(self.matrix_file)):
            command.finish(follower, _OfOneCell(self.progress, cell.name), self.watchdog)
        return cell, _HAS_A_REPORT


class _OfOneCell(Progress):
    def __init__(self, cells: CellProgress, name: str) -> None:
        self._cells, self._name = cells, name

    def phase(self, description: str) -> None:
        self._cells.says(self._name, description)

    def build_finished(self, build: Build, position: int, total: int) -> None:
        self.phase(f"[{position}/{total}] {build.easyconfig}: {build.status}")

    def warning(self, finding: Finding) -> None:
        self._cells.whole.warning(finding)
