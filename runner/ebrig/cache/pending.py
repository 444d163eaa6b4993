"""Builds that have passed, and are not yet entries.

To hash or copy a large tree takes longer than a scheduler waits between SIGTERM and SIGKILL. So a build is
first noted here, which takes no time, and if its run is stopped the next one makes the entry.
"""

import os
import time
from contextlib import suppress
from pathlib import Path

from ebrig.cache.entry import EntryRecord
from ebrig.core.files.publishing import discard, write_atomically
from ebrig.core.files.trees import is_real_folder, walk
from ebrig.core.model import Model

_NOTE = "finished.json"


class PendingEntry(Model):
    record: EntryRecord
    tree: Path
    stays: bool  # the tree belongs to a run directory, and the cache gets a copy
    secrets: str | None  # the digest of those that it has yet to be searched for
    since_ns: int  # by the clock of the tree's filesystem


class PendingEntries:
    """Each is its builder's alone, as it may hold a secret. To use one, hold the claim on its key."""

    def __init__(self, cache: Path) -> None:
        self._parent = cache / "work"
        self._prefix = f"finished-{os.getuid()}-"

    def add(self, key: str, record: EntryRecord, tree: Path, stays: bool, secrets: str) -> PendingEntry:
        self.drop(key)
        (folder := self._folder(key)).mkdir(mode=0o700)
        os.utime(tree)
        place = tree if stays else folder / "tree"
        pending = PendingEntry(
            record=record, tree=place, stays=stays, secrets=secrets, since_ns=tree.stat().st_mtime_ns
        )
        write_atomically(folder / _NOTE, pending.model_dump_json())
        if not stays:
            tree.rename(place)
        return pending

    def note_no_secrets(self, key: str, pending: PendingEntry) -> None:
        """A run with other tokens, such as a CI job's next try, may then finish it."""
        with suppress(OSError):
            write_atomically(self._folder(key) / _NOTE, pending.replace(secrets=None).model_dump_json())

    def find(self, key: str, secrets: str) -> PendingEntry | None:
        with suppress(OSError, ValueError):
            pending = PendingEntry.model_validate_json((self._folder(key) / _NOTE).read_bytes())
            if (
                pending.secrets in (None, secrets)
                and is_real_folder(pending.tree)
                and not _was_touched(pending)
            ):
                return pending
        return None

    def drop(self, key: str) -> None:
        if self._folder(key).exists():
            discard(self._folder(key))

    def keys_older_than(self, seconds: float) -> list[str]:
        folders = self._parent.glob(f"{self._prefix}*")
        return [
            f.name.removeprefix(self._prefix) for f in folders if time.time() - f.stat().st_mtime >= seconds
        ]

    def _folder(self, key: str) -> Path:
        return self._parent / f"{self._prefix}{key}"


def _was_touched(pending: PendingEntry) -> bool:
    """A run directory is the user's, who may have changed it since."""
    paths = [pending.tree, *walk(pending.tree, with_folders=True)] if pending.stays else []
    return any(path.lstat().st_mtime_ns > pending.since_ns for path in paths)
