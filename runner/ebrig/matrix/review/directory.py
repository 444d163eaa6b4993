"""The folder of one pull request: a run directory on one system, and a matrix's on several."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from ebrig.core.errors import UsageError
from ebrig.core.report import Report
from ebrig.core.run_directory import RunDirectory
from ebrig.matrix import collecting, views
from ebrig.matrix.cell import VERDICTS, Cell
from ebrig.matrix.directory import MatrixDirectory


def cells_of(number: int, systems: Sequence[Cell], words: Sequence[str]) -> list[Cell]:
    """The user's own arguments come last, so their easyblocks take the place of others."""
    return [
        system.replace(
            name=f"{number}-{system.name}",
            folder=f"{number}/{system.name}" if len(systems) > 1 else str(number),
            request=system.request.replace(eb_args=(*words, *system.request.eb_args)),
        )
        for system in systems
    ]


def by_pull_request(cells: Iterable[Cell]) -> dict[int, list[Cell]]:
    found: dict[int, list[Cell]] = {}
    for cell in cells:
        found.setdefault(int(cell.name.partition("-")[0]), []).append(cell)
    return found


def system_of(name: str) -> str:
    return name.partition("-")[2]


def verdicts_in(folder: Path) -> list[Report]:
    runs = [path.parent for path in folder.glob("*/request.json")] if _holds_a_matrix(folder) else [folder]
    return [report for run in runs if (report := collecting.own_report(run)) and report.status in VERDICTS]


def rearrange(directory: MatrixDirectory, number: int, cells: Sequence[Cell]) -> None:
    """After one system has become several, or several one, the run that still serves moves along."""
    folder = directory.path / str(number)
    if not folder.exists() or _holds_a_matrix(folder) == (len(cells) > 1):
        return
    moved = directory.next_attempt(str(number))
    folder.rename(moved)
    if len(cells) == 1:
        with suppress(FileNotFoundError):
            (moved / system_of(cells[0].name)).rename(folder)
        return
    folder.mkdir()
    with suppress(UsageError, StopIteration):
        ran = RunDirectory(moved).read_request().options
        alike = (c for c in cells if (c.request.options.os, c.request.options.arch) == (ran.os, ran.arch))
        moved.rename(directory.run(next(alike)))


def merge(directory: MatrixDirectory, number: int, cells: Sequence[Cell], unfinished: Iterable[str]) -> None:
    """Writes the reports of its own matrix, if it has one."""
    if len(cells) > 1:
        (folder := directory.path / str(number)).mkdir(exist_ok=True)
        own = [cell.replace(name=system_of(cell.name), folder=None) for cell in cells]
        collecting.gather(own, MatrixDirectory(folder), dict.fromkeys(map(system_of, unfinished), "running"))


def _holds_a_matrix(folder: Path) -> bool:
    return (folder / views.JSON).exists()
