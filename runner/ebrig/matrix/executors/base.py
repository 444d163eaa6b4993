"""What every executor of cells offers. One that leaves no job behind needs only `start`."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ebrig.core.errors import Interrupted, UsageError
from ebrig.core.process import Watchdog
from ebrig.matrix.cell import Cell, CellProgress, ExecutionOptions
from ebrig.matrix.directory import MatrixDirectory
from ebrig.matrix.executors.cell_command import CellEnding
from ebrig.matrix.expansion import Matrix

Ended = Iterator[tuple[Cell, CellEnding]]


@dataclass
class CellExecutor(ABC):
    directory: MatrixDirectory
    matrix_file: Path | None
    progress: CellProgress
    watchdog: Watchdog

    @classmethod
    def check(cls, cells: Sequence[Cell], execution: ExecutionOptions) -> None:
        """Before anything is fetched. It may change the cells' options."""
        if execution.detach:
            raise UsageError("--detach works only with Slurm.", "Add --executor slurm.")

    @abstractmethod
    def start(
        self, matrix: Matrix, cells: Sequence[Cell], execution: ExecutionOptions
    ) -> Iterator[tuple[Cell, CellEnding | None]]:
        """Yields each cell when it has ended, or with None when it has been given a job."""

    def look(self, cells: Sequence[Cell], until_cancelled: bool) -> Ended:
        """Of these cells, which have jobs, those that have ended by now."""
        return iter(())

    def follow(self, cells: Sequence[Cell]) -> Ended:
        return iter(())

    def cancel(self, cells: Sequence[Cell], reason: Interrupted) -> Ended:
        """Those that are not known to have stopped are left for --collect."""
        return iter(())

    def pending(self) -> set[str]:
        """The names of the cells whose jobs were still waiting when they were last seen."""
        return set()
