"""A matrix's directory: a run directory for each cell, and the record of what the cells are."""

import itertools
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from pydantic import Field

from ebrig.core import migrations
from ebrig.core.errors import EbrigError, UsageError
from ebrig.core.files.locks import try_lock
from ebrig.core.files.publishing import write_atomically
from ebrig.core.model import Model
from ebrig.core.run_directory import EARLIER, RunDirectory, read_record
from ebrig.matrix.cell import Cell

CELLS = "cells.json"


class MatrixRecord(Model):
    schema_version: int = Field(default=1, ge=1, le=1)
    file: Path | None = None
    is_all_in_file: bool = False  # the command line named no easyconfig and no axis
    flags: dict[str, Any] = {}
    executor: str = "local"
    split: bool = False
    is_review: bool = False
    cells: list[Cell] = []


@dataclass(frozen=True)
class MatrixDirectory:
    path: Path

    @staticmethod
    def check_unused(out: Path | None) -> None:
        if out and os.path.exists(out / CELLS):
            raise UsageError(
                f"{out} already holds a matrix.", "Finish it with --resume or --collect, or give a new --out."
            )
        if out:
            RunDirectory.claim(out, "").release()

    @classmethod
    @contextmanager
    def claimed(cls, out: Path | None) -> Iterator[Self]:
        """One that never got its record, as on a full disk, is given up again."""
        run = RunDirectory.claim(out, "matrix")
        try:
            yield cls(run.path)
        except (OSError, EbrigError):
            if not (run.path / CELLS).exists():
                run.release()
            raise

    @contextmanager
    def held(self) -> Iterator[None]:
        if not (lock := try_lock(self.path / CELLS)):
            raise UsageError(f"Another ebrig process is using {self.path}.", "Wait for it, or stop it.")
        with lock:
            yield

    def run(self, cell: Cell) -> Path:
        return self.path / cell.place

    @property
    def logs(self) -> Path:
        """What the job of each cell printed."""
        return self.path / "logs"

    def set_aside(self, cell: Cell) -> None:
        """Make room for another attempt."""
        self.logs.mkdir(exist_ok=True)
        if traces := [path for path in (self.run(cell), self.logs / f"{cell.name}.log") if path.exists()]:
            attempt = self.next_attempt(cell.name)
            if traces[0].is_dir():
                traces.pop(0).rename(attempt)
            attempt.mkdir(exist_ok=True)
            for log in traces:
                log.rename(attempt / "output.log")

    def next_attempt(self, name: str) -> Path:
        """A free place for something that has been replaced."""
        (self.path / EARLIER).mkdir(exist_ok=True)
        attempts = (self.path / EARLIER / f"{name}.{number}" for number in itertools.count(1))
        return next(path for path in attempts if not path.exists())

    def load(self) -> MatrixRecord | None:
        if not os.path.exists(self.path / CELLS):
            return None
        return read_record(MatrixRecord, self.path / CELLS, migrations.matrix_record)

    def save(self, record: MatrixRecord) -> None:
        """Its cells must be without their secrets."""
        write_atomically(self.path / CELLS, record.model_dump_json(indent=1) + "\n")
