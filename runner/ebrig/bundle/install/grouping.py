"""Giving software to the group that its bundle names."""

import os
import stat
from collections.abc import Iterator

from ebrig.bundle.manifest import Manifest
from ebrig.core.host import groups
from ebrig.core.report import Finding
from ebrig.core.text import printable


def obstacles(manifest: Manifest) -> Iterator[Finding]:
    """With another group, the software would be closed to its users, and perhaps open to others."""
    for name in dict.fromkeys(manifest.groups.values()):
        if obstacle := groups.obstacle(name):
            modules = [each.module for each in manifest.software if each.group == name]
            message = printable(f"{modules[0]} is for the group {name}, and {obstacle[0]}.")
            yield Finding(
                kind="group", message=message, evidence=modules[1:10], advice=printable(obstacle[1])
            )


class Grouping:
    """Paths are relative to the prefix."""

    def __init__(self, manifest: Manifest) -> None:
        self._manifest = manifest
        self._ids = {name: groups.id_of(name) for name in set(manifest.groups.values())}

    def id_for(self, path: str) -> int | None:
        return self._ids.get(self._manifest.group_of(path) or "")

    def give(self, path: str, draft: str | os.PathLike[str], has_its_mode: bool) -> None:
        """The installer's umask may let its own group write, which says nothing of this one."""
        if (gid := self.id_for(path)) is not None:
            if not has_its_mode and not stat.S_ISLNK(mode := os.lstat(draft).st_mode):
                os.chmod(draft, mode & ~stat.S_IWGRP)
            os.lchown(draft, -1, gid)
