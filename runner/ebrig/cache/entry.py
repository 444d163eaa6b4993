"""One entry of the build cache: a tree, its record, and the hashes of its files."""

import json
import os
import stat
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from ebrig.cache.remote.statement import ImageDescription
from ebrig.core.files.hashing import file_digest
from ebrig.core.files.trees import open_to_owner, walk
from ebrig.core.report import Build, Finding

RECORD = "entry.json"
FILES = "files.json"
TREE = "tree"
USED = "used"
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
    software: str | None = None
    licence: str | None = None  # why it may not be free to pass on
    cpu: str | None = None  # of its builder
    cpu_features: list[str] = []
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
    def is_marked_damaged(self) -> bool:
        return (self.folder / _DAMAGED).exists()

    @cached_property
    def record(self) -> EntryRecord | None:
        with suppress(OSError, ValueError):
            return EntryRecord.model_validate_json((self.folder / RECORD).read_bytes())
        return None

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

    def check(self) -> list[str]:
        """What differs from when it was published. No build uses it again if anything does.

        Raises PermissionError if this user cannot read it, which is no damage.
        """
        try:
            expected, found = json.loads((self.folder / FILES).read_bytes()), listing(self.tree)[0]
            faults = [f"{name} is missing" for name in expected if name not in found]
            for name in (name for name in found if found[name] != expected.get(name)):
                faults.append(f"{name} {'has changed' if name in expected else 'was added'}")
        except PermissionError:
            raise
        except (OSError, ValueError, TypeError, AttributeError) as error:
            faults = [f"it cannot be read: {error}"]
        faults += [] if self.record else [f"{RECORD} cannot be read"]
        with suppress(OSError):
            if faults:
                (self.folder / _DAMAGED).touch()
            else:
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
                known[status.st_ino] = file_digest(path, tick) + (
                    "*" if status.st_mode & stat.S_IXUSR else ""
                )
        files[str(path.relative_to(tree))] = (
            known[status.st_ino] if status.st_nlink > 1 else known.pop(status.st_ino)
        )
    return files, size
