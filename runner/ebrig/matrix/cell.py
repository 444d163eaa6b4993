"""A matrix: what was asked for, its cells, and what became of them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Literal

from ebrig.core.choices import AXES
from ebrig.core.model import Model
from ebrig.core.progress import Progress
from ebrig.core.report import Build, BuildStatus, Finding, Status
from ebrig.core.request import BuildRequest, matching

MOST_CELLS = 10_000
VERDICTS = ("success", "partial", "failed")
CellStatus = Status | Literal["pending", "running", "not-run"]


@dataclass(frozen=True)
class MatrixRequest:
    """What the command line says."""

    file: Path | None = None
    easyconfigs: tuple[str, ...] = ()
    eb_args: tuple[str, ...] = ()
    axes: dict[str, list[str]] = field(default_factory=dict)
    flags: dict[str, Any] = field(default_factory=dict)
    defaults: dict[str, str] = field(default_factory=dict)  # in place of this host's OS and architecture
    only: tuple[str, ...] = ()
    changed: str | None = None  # once `easyconfigs` is narrowed to what the change affects
    dependants: bool = False

    @property
    def names_a_matrix(self) -> bool:
        return bool(self.file or self.easyconfigs or self.eb_args or self.axes or self.changed)


class Cell(Model):
    name: Annotated[str, matching(r"\w[\w.-]*", "the name of a cell")]
    axes: dict[str, str | None]  # as they were written; the request may have them pinned to commits
    allow_failure: bool = False
    request: BuildRequest
    obstacle: Finding | None = None  # why it cannot be started
    # In a review:
    folder: Annotated[str, matching(r"\d+(/\w[\w.-]*)?", "the folder of a cell")] | None = None
    posts: bool = False
    described_easyblocks: list[int] = []  # it has these, from their pull requests or from EasyBuild

    @property
    def place(self) -> str:
        """Of its run, within the matrix's directory."""
        return self.folder or self.name

    def with_options(self, **options: Any) -> "Cell":
        return self.replace(request=self.request.with_options(**options))

    def describe(self) -> dict[str, Any]:
        axes = {axis: self.axes.get(axis) for axis in AXES}
        return {"name": self.name, **axes, "allow_failure": self.allow_failure}


class CellProgress:
    """Shows each cell as a run shows one of its builds."""

    def __init__(self, progress: Progress, cells: Sequence[Cell]) -> None:
        self.whole = progress
        self._positions = {cell.name: position for position, cell in enumerate(cells, 1)}
        self._started: set[str] = set()

    def started(self, name: str) -> None:
        if name not in self._started:
            self._started.add(name)
            self.whole.build_started(name, self._positions[name], len(self._positions))

    def says(self, name: str, text: str) -> None:
        self.started(name)
        self.whole.relay(self._positions[name], text)

    def of(self, name: str) -> Progress:
        """For the run of one cell, whose jobs this process follows."""
        return _OfOneCell(self, name)

    def ended(self, name: str, status: Status) -> None:
        like: dict[str, BuildStatus] = {"success": "built", "failed": "failed"}
        build = Build(easyconfig=name, status=like.get(status, "stopped"), reason=status)
        self.whole.build_finished(build, self._positions[name], len(self._positions))


class _OfOneCell(Progress):
    def __init__(self, cells: CellProgress, name: str) -> None:
        self._cells, self._name = cells, name

    def phase(self, description: str) -> None:
        self._cells.says(self._name, description)

    def build_finished(self, build: Build, position: int, total: int) -> None:
        self.phase(f"[{position}/{total}] {build.easyconfig}: {build.status}")

    def warning(self, finding: Finding) -> None:
        self._cells.whole.warning(finding)


@dataclass(frozen=True)
class ExecutionOptions:
    executor: str | None = None  # else the one that it was started with, or local
    detach: bool = False
    prepare: bool = True
    verbose: bool = False
    split: bool = False


@dataclass(frozen=True)
class CellJob:
    """What one job of a pipeline does."""

    cell: str
    parts: tuple[str, ...] = ()
    cpu_only: bool = False
    passed_in: Path | None = None  # it fetches what passed according to the matrix in this folder
