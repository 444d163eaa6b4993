"""The one command that is a cell, wherever it runs, and how it ended."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ebrig.core.log import Log
from ebrig.core.report import Finding
from ebrig.core.secrets import without_secrets
from ebrig.core.settings import matrix_cell as cell_settings
from ebrig.matrix.cell import Cell


@dataclass(frozen=True)
class CellEnding:
    """What to say of a cell that has left no report of its own."""

    status: Literal["error", "interrupted"]
    cause: Finding
    is_from_outside: bool = False  # then it is also the cause of what its own report says went wrong


def words(cell: Cell, run: Path) -> list[str]:
    """What follows the program's name."""
    _, command, *rest = without_secrets(cell.request).to_arguments()
    return [command, "--out", str(run), *rest]


def marks(matrix_file: Path | None) -> dict[str, str]:
    return cell_settings.settled(matrix_file) | cell_settings.fetched()


def without_report(log: Path, how: str) -> CellEnding:
    lines = Log(log).tail(12)
    refusals = [number for number, line in enumerate(lines) if line.startswith("Error: ")]
    if refusals:
        message, *remedy = lines[refusals[-1] :]
        cause = Finding(kind="refused", message=message.removeprefix("Error: "), advice=" ".join(remedy))
    else:
        message = f"{how}, and left no report."
        cause = Finding(kind="no-report", message=message, evidence=lines, advice=f"Its output is in {log}.")
    return CellEnding("error", cause)
