"""A cell's place in its matrix: one value for each axis."""

import itertools
import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from ebrig.core.choices import AXES
from ebrig.core.errors import UsageError
from ebrig.core.text import plain_name
from ebrig.matrix.cell import MOST_CELLS
from ebrig.matrix.table import Axes, Entry

Point = tuple[str | None, ...]


class Selection:
    """Answers in the same time for any number of entries."""

    def __init__(self, entries: Sequence[Entry]) -> None:
        self._values: dict[tuple[str, ...], set[Point]] = {}
        for entry in entries:
            self._values.setdefault(tuple(entry.axes), set()).update(product(entry.axes))

    def __contains__(self, point: Point) -> bool:
        return any(projected(point, axes) in values for axes, values in self._values.items())


def projected(point: Point, axes: Sequence[str]) -> Point:
    return tuple(point[AXES.index(axis)] for axis in axes)


def product(axes: Axes) -> Iterator[Point]:
    check_size(math.prod(map(len, axes.values())))
    return itertools.product(*axes.values())


def check_size(count: int) -> None:
    if count > MOST_CELLS:
        raise UsageError(
            f"The matrix has {count:,} cells, and the limit is {MOST_CELLS:,}.",
            "Split it into several files.",
        )


def names_of(points: Iterable[Point]) -> Iterator[str]:
    """Fit for a folder and for a job, and the same on every host."""
    seen: Counter[str] = Counter()
    for system, arch, easybuild, target, gpus in points:
        parts = [system or "image", arch, f"eb{Path(str(easybuild)).name}", target, gpus and f"gpus-{gpus}"]
        name = "-".join(plain_name(part.lstrip("-")[:40]).replace("+", "_") for part in parts if part)
        seen[name] += 1
        yield name if seen[name] == 1 else f"{name}--{seen[name]}"
