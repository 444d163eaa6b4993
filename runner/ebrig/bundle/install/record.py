"""The list that lies beside each installation, of what a bundle brought. All else there is the site's."""

import json
import os
import posixpath
from contextlib import suppress
from functools import reduce
from pathlib import Path
from typing import Literal, Self

from ebrig.builds.stacks.record import BuiltOn, record_beside
from ebrig.bundle.manifest import LARGEST_MANIFEST, Contents, Manifest
from ebrig.bundle.modulefiles import LUA
from ebrig.core.files.publishing import write_atomically
from ebrig.core.files.trees import read_regular


class Record(Contents):
    """Paths are relative to the prefix, as in the manifest."""

    format_version: Literal[1] = 1
    time: int = 0  # that its files were given
    built_on: BuiltOn | None = None
    modules: Contents | None = None  # its module files, and the links to them

    @classmethod
    def beside(cls, installation: Path) -> Self | None:
        with suppress(ValueError, RecursionError):
            return cls.model_validate(json.loads(read_regular(record_beside(installation), LARGEST_MANIFEST)))
        return None

    def write_beside(self, installation: Path) -> None:
        """It has the names and hashes of all files, so it is as closed as the most closed of them."""
        previous = os.umask(0o077)
        os.umask(reduce(lambda mask, mode: mask | ~mode & 0o044, self.modes.values(), previous))
        try:
            write_atomically(record_beside(installation), json.dumps(self.model_dump()) + "\n")
        finally:
            os.umask(previous)


def records_of(manifest: Manifest) -> dict[str, Record]:
    """By installation."""
    built_on = BuiltOn(os=manifest.origin.os, arch=manifest.needs.arch, glibc=manifest.origin.glibc)
    records = {
        place: Record(built_on=built_on, modules=modules) for place, modules in _modules_of(manifest).items()
    }
    for path in [*sorted(manifest.folders), *manifest.links, *manifest.files]:
        if record := records.get(manifest.installation_of(path) or ""):
            if path in manifest.files:
                record.files[path] = manifest.files[path]
            elif path in manifest.links:
                record.links[path] = manifest.links[path]
            else:
                record.folders.append(path)
            if path in manifest.modes:
                record.modes[path] = manifest.modes[path]
    return records


def link_end(manifest: Manifest, path: str, target: str) -> str:
    """Relative to the prefix, if it lies there."""
    place = posixpath.join(manifest.needs.prefix, posixpath.dirname(path), target)
    return manifest.relative(posixpath.normpath(place))


def _modules_of(manifest: Manifest) -> dict[str, Contents]:
    modules = {installation: Contents() for installation in manifest.installations}
    owners = {
        path: modules[manifest.place_of(each)]
        for each in manifest.software
        for suffix in ("", LUA)
        if each.installation and (path := manifest.relative(each.module_file) + suffix) in manifest.files
    }
    for path, owner in owners.items():
        owner.files[path] = manifest.files[path]
    for path, target in manifest.links.items():
        if manifest.is_of_modules(path) and (end := link_end(manifest, path, target)) in owners:
            owners[end].links[path] = target
    return modules
