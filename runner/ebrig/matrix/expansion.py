"""From a matrix file and flags to cells, each with the request of one build."""

import fnmatch
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from pydantic import ValidationError

from ebrig.core.choices import ARCHITECTURES, AXES, EXECUTORS
from ebrig.core.errors import UsageError, suggestion, unknown
from ebrig.core.host import machine
from ebrig.core.model import first_complaint
from ebrig.core.report import Finding
from ebrig.core.request import BuildRequest, Options, TargetOptions
from ebrig.core.secrets import without_secrets
from ebrig.core.settings import Settings, load_settings
from ebrig.core.settings.job_tables import JobSettings
from ebrig.easybuild import arguments, optarch, releases
from ebrig.images.catalog import Catalogue
from ebrig.jobs.settings import JobTable, Resources
from ebrig.matrix.cell import Cell, MatrixRequest
from ebrig.matrix.changed.repository import collections_of
from ebrig.matrix.ci.job_settings import GitHubJob, GitLabJob
from ebrig.matrix.points import Point, Selection, check_size, names_of, product, projected
from ebrig.matrix.table import Axes, Entry, MatrixReader, MatrixTable

_UNSET = {"optarch": ("", "native", "default"), "gpus": ("", "none")}


class Matrix:
    """Making one reads and checks all that was written, and starts nothing."""

    def __init__(self, request: MatrixRequest) -> None:
        self.request = request
        self.settings = load_settings(request.flags, request.file)
        self._job_tables = {name: JobSettings(name, JobTable, self.settings.files) for name in EXECUTORS}
        JobSettings("gitlab", GitLabJob, self.settings.files)  # only to find mistakes early
        JobSettings("github", GitHubJob, self.settings.files)
        self._systems = Catalogue(self.settings.catalogue_tables())
        self._spell = cache(self._spelling)

        candidates = self.settings.files[:1] if request.file else self.settings.files
        self._file = next((file for file in candidates if "matrix" in file.document), None)
        self._table = MatrixReader(self._file, self._spell).read() if self._file else MatrixTable()
        if self._file:
            self.settings = self.settings.with_table(self._file, self._table.top.options)
        self.settings = self.settings.with_defaults(
            {axis: self._spell(axis, value, "") for axis, value in request.defaults.items()}
        )
        if request.changed is not None and not self.settings.options().robot_path:
            roots = collections_of(map(Path, request.easyconfigs))
            self.request = replace(request, flags=request.flags | {"robot_path": list(map(str, roots))})
            self.settings = self.settings.with_defaults({"robot_path": roots})
        variables = self.settings.variables
        self.given_axes = {axis: [str(variables[axis])] for axis in AXES if axis in variables} | request.axes
        self.used_defaults: dict[str, str] = {}  # the axes that were left to this host

    @property
    def file(self) -> Path | None:
        return self._file.path if self._file else self.request.file

    def resources_of(self, cell: Cell, executor: str) -> Resources:
        """The job of a whole cell asks for exactly what the settings say."""
        arch, gpus = cell.request.options.arch, cell.request.options.demanded_gpus
        return Resources.of(self._job_tables[executor].of(str(arch), bool(gpus)).with_gpus(gpus), arch)

    def public_flags(self) -> Options:
        """Checked, and without their secrets."""
        return without_secrets(BuildRequest(easyconfigs=(), options=Options(**self.request.flags))).options

    def cells(self, may_name_nothing: bool = False) -> list[Cell]:
        """None, if nothing has changed."""
        given: Axes = {
            axis: list(dict.fromkeys(self._spell(axis, value, "") for value in values))
            for axis, values in self.given_axes.items()
        }
        crossed, included = self._points(given)
        if given and (self._table.exclude or self._table.allow_failure):
            # Flags may leave out the very cells that the file's lists are about.
            written = self._points({})
            self._check_selectors([*crossed, *written[0]], [*included, *written[1]])
        else:
            self._check_selectors(list(crossed), list(included))
        excluded, excused = Selection(self._table.exclude), Selection(self._table.allow_failure)
        kept = {point: cell for point, cell in crossed.items() if point not in excluded} | included
        if not kept:
            raise UsageError(
                f"The matrix is empty: {self._place('matrix', 'exclude')} removes every cell.",
                "Exclude fewer cells, or add a value to an axis.",
            )
        check_size(len(kept))
        cells = [
            self._cell(name, p, *kept[p], p in excused) for p, name in zip(kept, names_of(kept), strict=True)
        ]
        _check_images(cells)
        if self.request.changed is not None and not self.request.easyconfigs:
            return []
        for words in {cell.request.eb_args for cell in cells}:
            arguments.parse(words)
        if not (may_name_nothing or all(cell.request.names_something for cell in cells)):
            where = f" in {self._place('matrix')}" if self._file else ""
            raise UsageError(
                f"The matrix is empty: no easyconfig is named{where}.",
                'Name one, give --changed REF, or write easyconfigs = ["..."] under [matrix].',
            )
        return cells

    def picked(self, cells: Sequence[Cell]) -> list[Cell]:
        """Those that --only names."""
        names: set[str] = set()
        for wish in self.request.only if cells else ():
            if not (found := self._matching(wish, cells)):
                remedy = (
                    suggestion(wish, [cell.name for cell in cells])
                    or "To see the cells, run ebrig matrix --list."
                )
                raise UsageError(f"--only {wish} matches no cell.", remedy)
            names.update(found)
        return [cell for cell in cells if cell.name in names or not self.request.only]

    def _matching(self, wish: str, cells: Sequence[Cell]) -> list[str]:
        if "=" not in wish:
            words = {cell.name: [cell.name, *filter(None, cell.axes.values())] for cell in cells}
            return [name for name in words if fnmatch.filter(words[name], wish)]
        wanted = {}
        for axis, _, value in (part.partition("=") for part in re.split(r",\s*(?=\w+=)", wish)):
            if axis not in AXES:
                raise unknown("axis", axis, AXES, f"--only {wish}")
            wanted[axis] = self._spell(axis, value, "")
        return [cell.name for cell in cells if wanted.items() <= cell.axes.items()]

    def _spelling(self, axis: str, written: str, folder: str) -> str | None:
        written = written.strip()
        if written.lower() in _UNSET.get(axis, ()):
            return None
        if axis == "os":
            return self._systems.get(written).id
        try:
            value = str(getattr(Options.model_validate({axis: written}, context={"folder": folder}), axis))
        except ValidationError as error:
            raise UsageError(first_complaint(error)[1]) from None
        if axis == "easybuild":
            releases.check_choice(value)
        if axis == "optarch":
            _check_cpu_target(value)
        return value

    def _points(self, given: Axes) -> tuple[dict[Point, tuple[Options, Entry]], ...]:
        """Those that the axes give, and those that `include` does."""
        top = self._table.top
        axes = top.axes | given
        # A file that names systems only under include does not mean this host's as well.
        is_listed = "os" not in top.axes and any("os" in entry.axes for entry in self._table.include)
        crossed = {} if is_listed and "os" not in given else dict(self._resolved(axes, Entry()))
        included: dict[Point, tuple[Options, Entry]] = {}
        for entry in self._table.include:
            own = {
                axis: [value for value in values if value in given.get(axis, values)]
                for axis, values in entry.axes.items()
            }
            for point, cell in self._resolved({axis: axes[axis][:1] for axis in axes} | own, entry):
                if point in included and not given:
                    repeated = self._place(*included[point][1].keys)
                    raise UsageError(
                        f"{self._place(*entry.keys)} is the same cell as {repeated}.", "Use only one of them."
                    )
                included.setdefault(point, cell)
            check_size(len(included))
        return crossed, included

    def _resolved(self, axes: Axes, entry: Entry) -> Iterator[tuple[Point, tuple[Options, Entry]]]:
        settings = self.settings
        if self._file and entry.options:
            settings = settings.with_table(self._file, entry.options, beats_systems=True)
        for values in product(axes):
            chosen = dict(zip(axes, values, strict=True))
            without_gpus = {"gpus": "none"} if chosen.get("gpus", "") is None else {}
            options = self._options(settings.overridden(chosen | without_gpus))
            place = dict(options) | {"gpus": chosen.get("gpus", options.demanded_gpus)}
            yield tuple(place[axis] for axis in AXES), (options, entry)

    def _options(self, settings: Settings) -> Options:
        options = settings.options()
        name = self._systems.get(options.os).id if options.os else None
        if not (name or options.image or options.recipe):
            name = self.used_defaults["os"] = self.used_defaults.get("os") or self._systems.host().id
        options = settings.options(name)
        if not options.arch:
            self.used_defaults["arch"] = machine.architecture()
        return options.replace(os=name, arch=options.arch or machine.architecture())

    def _check_selectors(self, crossed: list[Point], included: list[Point]) -> None:
        for entries, points in (
            (self._table.exclude, crossed),
            (self._table.allow_failure, crossed + included),
        ):
            seen = cache(lambda axes, points=points: {projected(point, axes) for point in points})
            for entry in entries:
                if seen(tuple(entry.axes)).isdisjoint(product(entry.axes)):
                    having = {a: sorted(str(value or "none") for (value,) in seen((a,))) for a in entry.axes}
                    listed = "; ".join(
                        f"{axis} is {', '.join(values[:12])}" for axis, values in having.items()
                    )
                    raise UsageError(
                        f"{self._place(*entry.keys)} matches no cell.",
                        f"Correct or remove it. In this matrix, {listed}.",
                    )

    def _cell(self, name: str, point: Point, options: Options, entry: Entry, excused: bool) -> Cell:
        top = self._table.top
        build = BuildRequest.model_construct(
            easyconfigs=self.request.easyconfigs or entry.easyconfigs or top.easyconfigs,
            eb_args=(*top.eb_args, *entry.eb_args, *self.request.eb_args),
            options=options,
        ).with_eb_args_of_settings()
        return Cell(
            name=name,
            axes=dict(zip(AXES, point, strict=True)),
            allow_failure=excused or entry.allow_failure or top.allow_failure,
            request=build,
            obstacle=self._obstacle(options),
        )

    def _obstacle(self, options: TargetOptions) -> Finding | None:
        """Crossing sound axes can give a cell that no host could run."""
        try:
            if options.os and not (options.image or options.recipe):
                self._systems.check_exists(self._systems.get(options.os), str(options.arch))
            if options.optarch:
                _flags_for(options.optarch, options.arch)
        except UsageError as error:
            return Finding(kind="matrix", message=error.message, advice="Exclude this cell.")
        return None

    def _place(self, *keys: str | int) -> str:
        assert self._file
        return self._file.place(*keys)


_flags_for = cache(optarch.flags_for)


def _check_cpu_target(target: str) -> None:
    for arch in ARCHITECTURES:
        with suppress(UsageError):
            _flags_for(target, arch)
            return
    _flags_for(target, machine.architecture())


def _check_images(cells: Sequence[Cell]) -> None:
    systems: dict[object, str | None] = {}
    for options in (cell.request.options for cell in cells):
        if (image := options.image or options.recipe) and systems.setdefault(image, options.os) != options.os:
            raise UsageError(
                f"{image} cannot be both {systems[image]} and {options.os}.",
                f'Name it for one OS alone, under [systems."{options.os}"].',
            )
