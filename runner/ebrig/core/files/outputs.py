"""Telling the folders that ebrig wrote from the user's, so that none is taken for input."""

import os
import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from ebrig.core.files.trees import read_regular

RUNS = "ebrig-runs"
_CACHE_MARK = ".ebrig-cache"
# How the records of a run and of a matrix begin. Each lies beside a folder of logs.
_RECORDS = {
    "request.json": rb'\{\s*"easyconfigs"',
    "report.json": rb'\{\s*"schema_version": \d+,\s*"status"',
    "cells.json": rb'\{\s*"schema_version": \d+,\s*"file"',
    "isolation.json": rb'\{\s*"schema_version": \d+,\s*"verdict"',
    ".unfinished.jsonl.lock": rb"",
}


def mark_cache(cache: Path) -> None:
    """CI runners want it inside the repository, and it holds thousands of easyconfigs."""
    with suppress(OSError):
        (cache / _CACHE_MARK).touch(exist_ok=False)


def walk_inputs(
    root: Path, passed_over: list[Path] | None = None
) -> Iterator[tuple[str, list[str], list[str]]]:
    """As os.walk, in a fixed order, without ebrig's own folders. The root counts as input: it was named."""
    for parent, folders, files in os.walk(root):
        folders.sort()
        if parent != str(root) and is_output_with(parent, [*folders, *files]):
            folders.clear()
            if passed_over is not None:
                passed_over.append(Path(parent))
        else:
            yield parent, folders, sorted(files)


def is_output(folder: Path) -> bool:
    with suppress(OSError):
        return is_output_with(str(folder), os.listdir(folder))
    return False


def among(folder: str, names: Iterable[str]) -> list[str]:
    """For shutil.copytree to ignore."""
    return [name for name in names if is_output(Path(folder, name))]


def is_output_with(folder: str, names: Collection[str]) -> bool:
    name = os.path.basename(folder)
    if name == RUNS or re.match(r"\.scratch-[0-9a-f]{8}-\d+-", name) or _CACHE_MARK in names:
        return True
    return "logs" in names and any(
        re.match(start, read_regular(Path(folder, record), 100))
        for record, start in _RECORDS.items()
        if record in names
    )
