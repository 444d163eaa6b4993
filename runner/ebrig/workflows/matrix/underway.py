"""A matrix that has its directory. Whatever happens from here on, it ends with its reports."""

import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ebrig.config import cell as cell_settings
from ebrig.errors import HostError, Interrupted
from ebrig.executors import command, slurm_queue
from ebrig.executors.command import Ending
from ebrig.executors.local import Local
from ebrig.executors.slurm import Slurm
from ebrig.model.matrix import VERDICTS, Cell, CellProgress
from ebrig.model.progress import Progress
from ebrig.model.report import Finding
from ebrig.process import Watchdog
from ebrig.reports.matrix import MatrixReport
from ebrig.runs.matrix import MatrixDirectory, MatrixRecord
from ebrig.workflows.matrix import outcomes
from ebrig.workflows.matrix.cells import Matrix
from ebrig.workflows.matrix.prepare import prepare

_SECONDS_BETWEEN_SAVES = 2


@dataclass(frozen=True)
class Manner:
    executor: str | None = None  # else the one that it was started with, or local
    detach: bool = False
    prepare: bool = True
    verbose: bool = False


@dataclass(frozen=True)
class Result:
    report: MatrixReport
    directory: Path


class Underway:
    def __init__(
        self, directory: MatrixDirectory, record: MatrixRecord, progress: Progress, watchdog: Watchdog
    ) -> None:
        self._directory = directory
        self._record = record
        self._progress = progress
        self._watchdog = watchdog
        self._cell_progress = CellProgress(progress, record.cells)
        self._slurm = Slurm(directory, self._cell_progress, watchdog)
        self.findings: list[Finding] = []

    @contextmanager
    def held(self) -> Iterator[Self]:
        with self._directory.held():
            yield self

    def run(self, matrix: Matrix, cells: Sequence[Cell], manner: Manner) -> Result:
        """Starts these, and follows them and any jobs from before."""
        for cell in cells:
            self._directory.set_aside(cell)
        self._save()
        if cells:  # so that no earlier verdict stands, should this process be killed
            outcomes.gather(self._record.cells, self._directory)
        signal = None
        try:
            for cell in cells:
                if cell.obstacle:
                    self._cell_progress.phase(f"{cell.name}: {cell.obstacle.message}")
                    self._conclude([(cell, Ending("error", cell.obstacle))])
            runnable = [cell for cell in cells if not cell.obstacle]
            if self._record.executor == "slurm":
                self._submit(matrix, runnable, manner)
            else:
                local = Local(
                    self._directory, self._record.file, self._cell_progress, self._watchdog, manner.verbose
                )
                self._conclude(local.run(runnable))
            if self._queued() and not manner.detach:
                slurm_queue.check_available()
                self._conclude(self._slurm.follow(self._queued()))
        except Interrupted as error:
            signal = error.signal_number
            self._conclude(self._slurm.cancel(self._queued(), error))
        except HostError as error:
            self.findings.append(Finding.of(error))
        finally:
            self._save()
        report = outcomes.gather(
            self._record.cells, self._directory, self._slurm.states, self.findings, signal
        )
        return Result(report, self._directory.path)

    def look(self, until_cancelled: bool = False) -> None:
        """Conclude the cells whose jobs have ended, if need be waiting for those that Slurm is stopping."""
        while queued := self._queued():
            slurm_queue.check_available()
            self._conclude(self._slurm.look(queued))
            stopping = any(self._slurm.states[cell.name].name == "COMPLETING" for cell in self._queued())
            if not (until_cancelled and stopping):
                return
            time.sleep(2)

    def needs_a_run(self, cell: Cell, before: Cell | None) -> bool:
        if before and before.job:
            return False
        report = outcomes.own_report(self._directory.run(cell))
        if not (before and report and report.status in VERDICTS):
            return True
        if is_stale := not cell.obstacle and before.subject not in ("", cell.subject):
            self._progress.phase(f"{cell.name}: its verdict is on other easyconfigs, commits or arguments")
        return is_stale

    def _submit(self, matrix: Matrix, cells: Sequence[Cell], manner: Manner) -> None:
        with cell_settings.applying(command.marks(self._record.file)):
            for finding in prepare(cells if manner.prepare else [], self._progress, self._watchdog):
                self._progress.warning(finding)
        saved = 0.0
        for cell in cells:
            self._watchdog.check()
            try:
                self._slurm.submit(cell, matrix.slurm, self._record.file)
            except HostError as error:
                self._conclude([(cell, Ending("error", Finding.of(error)))])
            if time.monotonic() - saved > _SECONDS_BETWEEN_SAVES:
                self._save()
                saved = time.monotonic()
        self._save()

    def _queued(self) -> list[Cell]:
        return [cell for cell in self._record.cells if cell.job]

    def _conclude(self, endings: Iterable[tuple[Cell, Ending]]) -> None:
        for cell, ending in endings:
            report = outcomes.conclude(cell, self._directory.run(cell), ending)
            cell.job = None
            self._cell_progress.ended(cell, report.status)

    def _save(self) -> None:
        cells = [c.model_copy(update={"request": command.masked(c.request)}) for c in self._record.cells]
        self._directory.save(self._record.model_copy(update={"cells": cells}))
