"""The record beside an installation: how it was built, and what a bundle brought. The rest is the site's."""

import getpass
import hashlib
import json
import os
import posixpath
from collections.abc import Mapping
from contextlib import suppress
from datetime import UTC, datetime
from functools import reduce
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import BaseModel

from ebrig.builds.stacks.record import BuiltOn, Summary, is_rebuilt_by_eb, packages_digest, record_beside
from ebrig.bundle.archive.reader import Bundle
from ebrig.bundle.manifest import LARGEST_MANIFEST, Contents, Cpu, Manifest, Text, uses_of_the_os
from ebrig.bundle.modulefiles import LUA
from ebrig.core.files.hashing import short_digest, text_digest
from ebrig.core.files.trees import read_regular
from ebrig.core.lock import Lock, LockedBuild
from ebrig.easybuild.easyconfig import code_digest


class Checks(BaseModel):
    """What `verify` needs to know of a build, as a bundle's manifest has it."""

    sanity_commands: list[Text] = []
    sanity_commands_left_out: list[Text] = []
    os_packages: list[list[Text]] = []
    cpu: Cpu | None = None
    easybuild: str | None = None


class Record(Contents, Summary):
    """Paths are relative to the prefix, as in the manifest."""

    format_version: Literal[1] = 1
    time: int = 0  # that its files were given
    action: dict[str, Any] | None = None  # its part of the bundle's lock, with hashes in place of texts
    modules: Contents | None = None  # its module files, and the links to them
    checks: Checks | None = None

    @classmethod
    def beside(cls, installation: Path) -> Self | None:
        if is_rebuilt_by_eb(installation):
            return None
        with suppress(ValueError, RecursionError):
            return cls.model_validate(json.loads(read_regular(record_beside(installation), LARGEST_MANIFEST)))
        return None

    def brought_up_to(self, new: Self, is_hollow: bool) -> Self:
        """By a bundle with the very same files. One without a lock, or without the software, knows less."""
        knows_less = is_hollow or (self.key and not new.key)
        names = {"modules"} if knows_less else {"modules", "action", "checks", *Summary.model_fields}
        names -= {"installed_at", "installed_by"} if self.installed_at else set()
        return self.model_copy(update={name: getattr(new, name) for name in names})

    def write(self, draft: Path) -> None:
        """It has the names and hashes of all files, so it is as closed as the most closed of them."""
        previous = os.umask(0o077)
        os.umask(reduce(lambda mask, mode: mask | ~mode & 0o044, self.modes.values(), previous))
        try:
            draft.write_text(self.encode())
        finally:
            os.umask(previous)


def records_of(bundle: Bundle) -> dict[str, Record]:
    """By installation."""
    manifest = bundle.manifest
    built_on = BuiltOn(os=manifest.origin.os, arch=manifest.needs.arch, glibc=manifest.origin.glibc)
    who, when = _user(), datetime.now(UTC).isoformat(timespec="seconds")
    records = {
        place: Record(
            built_on=built_on, modules=modules, installed_by=who, installed_at=when, os_libraries=[]
        )
        for place, modules in _modules_of(manifest).items()
    }
    lock = bundle.lock()
    builds = {str(each.module): each for each in lock.builds} if lock else {}
    actions = {name: _action(build, lock) for name, build in builds.items() if lock}
    digests = {name: text_digest(json.dumps(action, sort_keys=True)) for name, action in actions.items()}
    for each in manifest.software:
        if record := records.get(manifest.place_of(each)):
            record.commit, record.edited = each.commit, each.edited
            record.sources, record.patches = each.sources, each.patches
            own = each.model_dump(include=set(Checks.model_fields))
            record.checks = Checks(**own, cpu=manifest.needs.cpu, easybuild=manifest.origin.easybuild)
            if lock and each.module in builds:
                record.action, record.key = actions[each.module], _key(each.module, builds, digests)
                record.hooks = _hooks(builds[each.module], lock)
                record.image = packages_digest(lock.image.packages)
    for use in uses_of_the_os(manifest.needs.libraries, manifest.left_out):
        for place in set(map(manifest.installation_of, use.files)):
            if (record := records.get(place or "")) and not use.may_be_loaded_already:
                record.os_libraries = sorted({*(record.os_libraries or ()), posixpath.basename(use.library)})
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


def _action(build: LockedBuild, lock: Lock) -> dict[str, Any]:
    names = [
        name for name in (build.file, *build.patches, *build.option_files) if name and name in lock.files
    ]
    shared = lock.model_dump(
        exclude={"builds": True, "files": True, "image": {"packages"}}, exclude_defaults=True
    )
    return shared | {
        "packages": packages_digest(lock.image.packages),
        "build": build.model_dump(
            exclude={"outputs", "requested", "result", "tree_sha256"}, exclude_defaults=True
        ),
        "files": {name: hashlib.sha256(lock.files[name].content).hexdigest() for name in names},
    }


def _key(module: str, builds: Mapping[str, LockedBuild], digests: Mapping[str, str]) -> str:
    """The cache's key tells apart runs that have equal locks, so no bundle can carry that one."""
    needed = {module}
    for name in (pending := [module]):
        pending += (found := (set(builds[name].dependencies) & builds.keys()) - needed)
        needed |= found
    return short_digest(*sorted(digests[name] for name in needed))


def _hooks(build: LockedBuild, lock: Lock) -> list[str]:
    names = (name for name in build.option_files if name in lock.files and name.split("/")[1:2] == ["hooks"])
    return sorted(code_digest(lock.files[name].content) for name in names)


def _user() -> str:
    try:
        return os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):  # a container may run under a number that has no name
        return str(os.getuid())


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
