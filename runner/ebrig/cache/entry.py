"""One entry of the build cache: a tree, its record, and the hashes and sizes of its files."""

import json
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from ebrig.cache.outputs import outputs_among
from ebrig.cache.remote.statement import ImageDescription
from ebrig.core import migrations
from ebrig.core.files.hashing import file_digest
from ebrig.core.files.trees import open_to_owner, reached_without_links, walk
from ebrig.core.plan import Lineage
from ebrig.core.report import Build, Finding

RECORD = "entry.json"
FILES = "files.json"
MODES = "modes.json"  # those that the build gave, where the cache has opened a file to its group
TREE = "tree"
USED = "used"
UNVERIFIED = "unverified"  # no trusted key had signed it when it was pulled
_DAMAGED = "damaged"


class EntryRecord(BaseModel):
    schema_version: Literal[1] = 1
    inputs: dict[str, str]
    build: Build
    findings: list[Finding] = []
    reductions: list[str] = []
    has_installation: bool
    system: str
    created: datetime
    bytes: int = 0
    tree_sha256: str | None = None  # of its outputs
    lineage: Lineage | None = None
    software: str | None = None
    licence: str | None = None  # why it may not be free to pass on
    group: str | None = None  # that alone may use it
    cpu: str | None = None  # of its builder
    cpu_features: list[str] = []
    is_built_on_unverified: bool = False  # on an entry that only --trust any let through
    images: list[ImageDescription] = []  # those of its run, which another run needs to get the same keys


@dataclass(frozen=True)
class Entry:
    folder: Path

    @property
    def key(self) -> str:
        return self.folder.name

    @property
    def tree(self) -> Path:
        return self.folder / TREE

    @property
    def group(self) -> str | None:
        return self.record.group if self.record else None

    @property
    def is_marked_damaged(self) -> bool:
        return (self.folder / _DAMAGED).exists()

    @property
    def is_unverified(self) -> bool:
        """Whether it, or an entry that it was built on, got here only through --trust any."""
        return (self.folder / UNVERIFIED).exists() or bool(self.record and self.record.is_built_on_unverified)

    @cached_property
    def record(self) -> EntryRecord | None:
        with suppress(OSError, ValueError, RecursionError):
            document = json.loads((self.folder / RECORD).read_bytes())
            return EntryRecord.model_validate(migrations.entry_record(document))
        return None

    def mode_as_built(self, name: str, mode: int) -> int:
        """Of a path below the tree."""
        return self._modes.get(name, mode)

    def restore_modes(self, copy: Path) -> None:
        """In a copy of its tree."""
        for name, mode in self._modes.items():
            if ".." not in name.split("/") and reached_without_links(copy, name):
                (copy / name).chmod(mode)

    @cached_property
    def _modes(self) -> dict[str, int]:
        with suppress(OSError, ValueError):
            return dict(json.loads((self.folder / MODES).read_bytes()))
        return migrations.entry_modes(self.tree)

    def outputs(self) -> dict[str, str]:
        return outputs_among(json.loads((self.folder / FILES).read_bytes()), self.tree)

    def last_used(self) -> datetime:
        mark = self.folder / USED
        return datetime.fromtimestamp((mark if mark.exists() else self.folder).stat().st_mtime, UTC)

    def can_be_removed(self) -> bool:
        closed: list[OSError] = []
        folders = [folder for folder, _, _ in os.walk(self.folder, onerror=closed.append)]
        folders += [error.filename for error in closed if isinstance(error, PermissionError)]
        return all(
            os.access(folder, os.R_OK | os.W_OK | os.X_OK)
            or (os.path.exists(folder) and os.stat(folder).st_uid == os.getuid())
            for folder in folders
        )

    def note_use(self) -> None:
        with suppress(OSError):
            (self.folder / USED).touch()

    def check(self, reads: bool = True, tick: Callable[[], None] = lambda: None) -> list[str]:
        """What differs from when it was published. No build uses it again if anything does.

        Unless it `reads` the files, it goes by their names and sizes.
        Raises PermissionError if this user cannot read it, which is no damage.
        """
        try:
            expected = json.loads((self.folder / FILES).read_bytes())
            found = listing(self.tree, tick)[0] if reads else dict(_sizes(str(self.tree)))
            faults = [f"{name} is missing" for name in expected if name not in found]
            faults += [f"{name} was added" for name in found if name not in expected]
            faults += [
                f"{name} has changed"
                for name in found
                if name in expected and not _agree(expected[name], found[name])
            ]
        except PermissionError:
            raise
        except (OSError, ValueError, TypeError, AttributeError) as error:
            faults = [f"it cannot be read: {error}"]
        faults += [] if self.record else [f"{RECORD} cannot be read"]
        with suppress(OSError):
            if faults:
                (self.folder / _DAMAGED).touch()
            elif reads:
                (self.folder / _DAMAGED).unlink()
        return faults


def listing(tree: Path, tick: Callable[[], None] = lambda: None) -> tuple[dict[str, str], int]:
    """What each file holds, and the size of them all. Hard links are read and counted once."""
    files, size = {}, 0
    known: dict[int, str] = {}
    for path in walk(tree):
        status = path.lstat()
        if status.st_ino not in known:
            size += status.st_size
            if stat.S_ISLNK(status.st_mode):
                known[status.st_ino] = f"-> {os.readlink(path)}"
            else:
                open_to_owner(path)
                mark = "*" if status.st_mode & stat.S_IXUSR else ""
                known[status.st_ino] = f"{file_digest(path, tick)}{mark} {status.st_size}"
        files[str(path.relative_to(tree))] = (
            known[status.st_ino] if status.st_nlink > 1 else known.pop(status.st_ino)
        )
    return files, size


def _sizes(folder: str, relative: str = "") -> Iterator[tuple[str, str]]:
    """As `listing` describes the files, but without their digests."""
    for entry in os.scandir(folder):
        if entry.is_symlink():
            yield relative + entry.name, f"-> {os.readlink(entry)}"
        elif entry.is_dir():
            yield from _sizes(entry.path, f"{relative}{entry.name}/")
        elif entry.is_file():
            yield relative + entry.name, f" {entry.stat().st_size}"


def _agree(expected: str, found: str) -> bool:
    """Each is a digest and a size, or an arrow and a link's target. Format 1 of an entry has no sizes."""
    if expected.startswith("-> ") or found.startswith("-> "):
        return expected == found
    pairs = zip(expected.split(" "), found.split(" "), strict=False)
    return all(old == new for old, new in pairs if new)
