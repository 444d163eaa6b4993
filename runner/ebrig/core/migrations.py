"""Bringing what an earlier release stored into today's form. Each is applied where its document is loaded.

A document may be damaged. It is then returned as it is, and its validation says what is wrong.
"""

import stat
from contextlib import suppress
from pathlib import Path
from typing import Any

from ebrig.core.files.trees import walk

_DAMAGE = (AttributeError, KeyError, TypeError)
FOR_DETACHED_RUNS = (
    "Wait for the jobs or cancel them, and then build again with --reuse and a new --out. "
    "The builds that have finished are in the cache."
)


def plan(document: Any) -> Any:
    """All builds that needed OS packages once shared one image, with the packages of the whole graph."""
    with suppress(*_DAMAGE):
        groups = [group for node in document["nodes"] for group in node.get("os_packages", [])]
        nodes = [
            {"added_packages": groups} | node if node.get("needs_os_packages") else node
            for node in document["nodes"]
        ]
        return document | {"nodes": nodes}
    return document


def entry_record(document: Any) -> Any:
    """The first entries name neither their software nor their builder, and nobody looked at their licence."""
    with suppress(*_DAMAGE):
        if "cpu" not in document:
            return document | {
                "cpu": document["inputs"]["the host's CPU"],
                "software": document["build"]["module"].partition("/")[0],
                "licence": "its entry does not say whether it is free to pass on",
            }
    return document


def entry_modes(tree: Path) -> dict[str, int]:
    """The first entries do not list the modes that their build gave, so the group may not write."""
    modes = {}
    with suppress(OSError):
        for path in walk(tree, with_folders=True):
            if (mode := path.lstat().st_mode) & stat.S_IWGRP and not stat.S_ISLNK(mode):
                modes[str(path.relative_to(tree))] = stat.S_IMODE(mode) & ~stat.S_IWGRP
    return modes


def matrix_record(document: Any) -> Any:
    """--split was once part of the executor's name, and a cell named the job that was left running."""
    with suppress(*_DAMAGE):
        executor, _, split = document["executor"].partition("-")
        message = "An earlier release of ebrig submitted its job, and it has no report yet."
        detached = {"obstacle": {"kind": "unfinished", "message": message, "advice": FOR_DETACHED_RUNS}}
        cells = [cell | detached if cell.get("job") else cell for cell in document["cells"]]
        return {"split": bool(split)} | document | {"executor": executor, "cells": cells}
    return document


def was_detached_by_an_earlier_release(run: Path) -> bool:
    return (run / "slurm" / "submission.json").is_file()
