"""The one command that is a cell, wherever it runs, and how it ended."""

import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ebrig.core.log import Log
from ebrig.core.masking import Secrets
from ebrig.core.report import Finding
from ebrig.core.request import BuildRequest, Options
from ebrig.core.secrets import secrets_in, without_secrets
from ebrig.core.settings import matrix_cell as cell_settings
from ebrig.core.settings.layers import variable_of
from ebrig.easybuild import arguments
from ebrig.matrix.cell import Cell

# Without -P, a file in the user's folder could take the place of one of our modules.
THIS_EBRIG = (sys.executable, "-P", "-m", "ebrig")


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


def environment(cell: Cell) -> dict[str, str]:
    """It carries the secrets, which anyone could read on a command line."""
    settings = set(map(variable_of, Options.model_fields))
    given, public = cell.request.options, without_secrets(cell.request).options
    variables = {name: value for name, value in os.environ.items() if name not in settings}
    variables |= dict(entry.split("=", 1) for entry in given.env if entry not in public.env)
    withheld = [name for name in ("proxy", "git_mirror") if getattr(given, name) != getattr(public, name)]
    return variables | {variable_of(name): getattr(given, name) for name in withheld}


def masked(request: BuildRequest) -> BuildRequest:
    """Fit to be written down."""
    secrets = [*arguments.secrets_among(request.eb_args), *secrets_in(" ".join(request.eb_args))]
    return Secrets(secrets).mask_model(without_secrets(request))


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
