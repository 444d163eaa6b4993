"""The folder of one pull request: a run directory on one system, and a matrix's on several."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from ebrig.core.choices import AXES
from ebrig.core.errors import UsageError
from ebrig.core.report import Report
from ebrig.core.run_directory import RunDirectory
from ebrig.matrix import collecting, views
from ebrig.matrix.cell import VERDICTS, Cell
from ebrig.matrix.directory import MatrixDirectory
from ebrig.matrix.review.fetching import PullRequest


def cells_of(pull_request: PullRequest, systems: Sequence[Cell], directory: MatrixDirectory) -> list[Cell]:
    """A matrix stays one, with the runs of the systems that are left out this time."""
    number = pull_request.number
    is_a_matrix = len(systems) > 1 or _holds_a_matrix(directory.path / str(number))

    def on(system: Cell) -> Cell:
        request = system.request.with_options(
            fetched_refs=(*system.request.options.fetched_refs, *pull_request.refs)
        )
        return system.replace(
            name=f"{number}-{system.name}",
            folder=f"{number}/{system.name}" if is_a_matrix else str(number),
            # The user's own arguments come last, so their easyblocks take the place of others.
            request=request.replace(eb_args=(*pull_request.words, *request.eb_args)),
            obstacle=pull_request.obstacle or system.obstacle,
            described_easyblocks=pull_request.wanted_easyblocks,
        )

    return list(map(on, systems))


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


def make_a_matrix(directory: MatrixDirectory, number: int, cells: Sequence[Cell]) -> None:
    """After one system has become several, its run moves to the cell that is most like it."""
    folder = directory.path / str(number)
    if len(cells) == 1 or not folder.exists() or _holds_a_matrix(folder):
        return
    folder.rename(moved := directory.next_attempt(str(number)))
    merge(directory, number, cells, ())
    with suppress(UsageError):
        ran = RunDirectory(moved).read_request().options
        like = max(cells, key=lambda c: [getattr(c.request.options, a) == getattr(ran, a) for a in AXES])
        moved.rename(directory.run(like))


def merge(directory: MatrixDirectory, number: int, cells: Sequence[Cell], unfinished: Iterable[str]) -> None:
    """Writes the reports of its own matrix, if it has one."""
    if cells[0].folder != str(number):
        (folder := directory.path / str(number)).mkdir(exist_ok=True)
        own = [cell.replace(name=system_of(cell.name), folder=None) for cell in cells]
        collecting.gather(own, MatrixDirectory(folder), dict.fromkeys(map(system_of, unfinished), "running"))


def _holds_a_matrix(folder: Path) -> bool:
    return (folder / views.JSON).exists()
