"""What a matrix tells the builds that it starts, through their environment."""

import os
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

_MATRIX_FILE = "EBRIG_CELL_OF"
_FETCHED = "EBRIG_CELL_FETCHED"
_NO_FILE = "-"
_STARTED = time.time()


def settled(file: Path | None) -> dict[str, str]:
    """The command line holds every option, so files, this one among them, only add to the catalogue."""
    return {_MATRIX_FILE: str(file or _NO_FILE)}


def fetched() -> dict[str, str]:
    """What this command has fetched is in the cache, and the network is not to be asked for it again."""
    return {_FETCHED: os.environ.get(_FETCHED, str(_STARTED))}


def fetched_since() -> float | None:
    return float(os.environ[_FETCHED]) if is_fetched() else None


def is_settled() -> bool:
    return _MATRIX_FILE in os.environ


def is_fetched() -> bool:
    return _FETCHED in os.environ


def matrix_file() -> Path | None:
    name = os.environ.get(_MATRIX_FILE, _NO_FILE)
    return Path(name) if name != _NO_FILE and os.path.isfile(name) else None


@contextmanager
def applying(variables: Mapping[str, str]) -> Iterator[None]:
    """For the part of a cell's work that is done in this process."""
    added = variables.keys() - os.environ.keys()
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in added:
            del os.environ[name]
