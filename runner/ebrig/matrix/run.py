"""A matrix that has its directory. Whatever happens from here on, it ends with its reports."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name

from ebrig.builds import earlier_run, handover
from ebrig.core.choices import EXECUTOR_CLASSES
from ebrig.core.errors import HostError, Interrupted, unknown
from ebrig.core.process import Watchdog
from ebrig.core.progress import Progress
from ebrig.core.report import Finding
from ebrig.core.settings import matrix_cell
from ebrig.matrix import collecting
from ebrig.matrix.cell import VERDICTS, Cell, CellProgress, ExecutionOptions
from ebrig.matrix.directory import MatrixDirectory, MatrixRecord
from ebrig.matrix.executors import cell_command
from ebrig.matrix.executors.base import CellExecutor
from ebrig.matrix.executors.cell_command import CellEnding
from ebrig.matrix.expansion import Matrix
from ebrig.matrix.report import MatrixReport

_SECONDS_BETWEEN_SAVES = 2


@dataclass(frozen=True)
class Result:
    report: MatrixReport
    directory: Path


def executor_named(name: str) -> type[CellExecutor]:
    if name not in EXECUTOR_CLASSES:
        raise unknown("executor", name, EXECUTOR_CLASSES)
    kind: type[CellExecutor] = resolve_name(EXECUTOR_CLASSES[name])
    return kind


class MatrixRun:
    def __init__(
        self, directory: MatrixDirectory, record: MatrixRecord, progress: Progress, watchdog: Watchdog
    ) -> None:
        self._directory = directory
        self._record, self._watchdog = record, watchdog
        self._progress = CellProgress(progress, record.cells)
        self._executor = executor_named(record.executor)(directory, record.file, self._progress, watchdog)
        self.findings: list[Finding] = []

    def run(self, matrix: Matrix, cells: Sequence[Cell], execution: ExecutionOptions) -> Result:
        """Starts these, and follows them and any jobs from before."""
        for cell in cells:
            self._directory.set_aside(cell)
        self._save()
        if cells:  # so that no earlier verdict stands, should this process be killed
            collecting.gather(self._record.cells, self._directory)
        signal = None
        try:
            for cell in cells:
                if cell.obstacle:
                    self._progress.whole.phase(f"{cell.name}: {cell.obstacle.message}")
                    self._conclude([(cell, CellEnding("error", cell.obstacle))])
            self._start(matrix, [cell for cell in cells if not cell.obstacle], execution)
            if self._queued() and not execution.detach:
                self._conclude(self._executor.follow(self._queued()))
        except Interrupted as error:
            signal = error.signal_number
            self._conclude(self._executor.cancel(self._queued(), error) if self._queued() else ())
        except HostError as error:
            self.findings.append(Finding.of(error))
        finally:
            self._save()
        report = collecting.gather(
            self._record.cells, self._directory, self._executor.pending(), self.findings, signal
        )
        return Result(report, self._directory.path)

    def look(self, until_cancelled: bool = False) -> None:
        """Conclude the cells whose jobs have ended, if need be waiting for those that are being stopped."""
        self._conclude(self._executor.look(self._queued(), until_cancelled))

    def needs_a_run(self, cell: Cell, before: Cell | None) -> bool:
        if before and before.job:
            return False
        report = collecting.own_report(self._directory.run(cell))
        if not (before and report and report.status in VERDICTS):
            return True
        if cell.obstacle:  # nothing says that its verdict still holds
            return True
        on_slurm = self._record.executor.startswith("slurm")
        with matrix_cell.applying(cell_command.marks(self._record.file)):
            decision = earlier_run.decide(cell.request, self._directory.run(cell), self._watchdog, on_slurm)
        if decision.runs:
            self._progress.whole.phase(f"{cell.name} runs again: {decision.reason}")
        return decision.runs

    def _start(self, matrix: Matrix, cells: Sequence[Cell], execution: ExecutionOptions) -> None:
        saved = 0.0
        for cell, ending in self._executor.start(matrix, cells, execution):
            if ending:
                self._conclude([(cell, ending)])
            elif time.monotonic() - saved > _SECONDS_BETWEEN_SAVES:
                self._save()
                saved = time.monotonic()
        self._save()

    def _queued(self) -> list[Cell]:
        return [cell for cell in self._record.cells if cell.job]

    def _conclude(self, endings: Iterable[tuple[Cell, CellEnding]]) -> None:
        for cell, ending in endings:
            report = collecting.conclude(cell, self._directory.run(cell), ending)
            cell.job = None
            self._progress.ended(cell, report.status)

    def _save(self) -> None:
        cells = [c.replace(request=handover.masked(c.request)) for c in self._record.cells]
        self._directory.save(self._record.replace(cells=cells))
