"""What differs between bundles."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from ebrig.bundle.archive.reader import opened
from ebrig.bundle.manifest import Manifest
from ebrig.core.archive import compression
from ebrig.core.errors import UsageError
from ebrig.core.process import Watchdog
from ebrig.core.text import printable


class Difference(BaseModel):
    name: str
    values: list[str | None]  # one for each bundle; None where it has no such thing


class BundleComparison(BaseModel):
    bundles: list[str]
    identical: bool
    files: list[Difference]
    facts: list[Difference]  # where they came from, and what they need


def compare(sources: Sequence[str]) -> BundleComparison:
    if len(sources) < 2:
        raise UsageError("There is only one bundle here.", "Give two or more.")
    if runs := [source for source in sources if Path(source).is_dir()]:
        raise UsageError(f"{runs[0]} is not a bundle, so it cannot be compared with one.", "Export it first.")
    watchdog, manifests = Watchdog(), []
    with watchdog.catching_signals():
        for source in sources:
            with opened(Path(source), watchdog.check) as bundle:
                manifests.append(bundle.manifest)
    files, facts = (_differences([view(each) for each in manifests]) for view in (_files, _facts))
    return BundleComparison(
        bundles=list(map(printable, sources)), identical=not files + facts, files=files, facts=facts
    )


def _differences(tables: Sequence[Mapping[str, str]]) -> list[Difference]:
    rows = ((name, [table.get(name) for table in tables]) for name in sorted(set().union(*tables)))
    return [
        Difference(name=printable(name), values=[value and printable(value) for value in values])
        for name, values in rows
        if len(set(values)) > 1
    ]


def _files(manifest: Manifest) -> dict[str, str]:
    described = dict.fromkeys(manifest.folders, "folder")
    described |= {path: f"link to {target}" for path, target in manifest.links.items()}
    for path, file in manifest.files.items():
        described[path] = f"{file.sha256}, {file.size} bytes" + ", executable" * file.executable
    for path in manifest.modes.keys() & described.keys():
        described[path] += f", mode {manifest.modes[path]:03o}"
    return described


def _facts(manifest: Manifest) -> dict[str, str]:
    parts: dict[str, dict[str, Any]] = {
        "origin": manifest.origin.model_dump(),
        "needs": manifest.needs.model_dump(exclude={"libraries"}),
        **{each.module: each.model_dump(exclude={"module"}) for each in manifest.software},
        **{each.module: {"left_out": True} for each in manifest.left_out},
    }
    return {
        f"{part}: {name}": str(value)
        for part, facts in parts.items()
        for name, value in facts.items()
        if value not in (None, [])
    }


def looks_like_bundle(source: str) -> bool:
    if source.endswith((".tar", *compression.SUFFIXES)):
        return True
    if not os.path.isfile(source) or not os.access(source, os.R_OK):
        return False
    with open(source, "rb") as file:
        return bool(compression.method_of(file))
