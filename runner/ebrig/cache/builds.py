"""Dependencies that were built, each under the key of all that shaped it. An entry is never changed."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from functools import cached_property
from io import FileIO
from pathlib import Path
from uuid import uuid4

from ebrig.cache import outputs
from ebrig.cache.entry import FILES, MODES, RECORD, TREE, Entry, EntryRecord, listing
from ebrig.cache.pending import PendingEntries
from ebrig.core.files.locks import lock_file, try_lock
from ebrig.core.files.publishing import (
    discard,
    locked,
    open_to_group,
    publishing,
    scratch_folder,
    write_atomically,
)
from ebrig.core.files.trees import copy_tree, move_tree
from ebrig.core.host import groups
from ebrig.core.plan import KeyedNode
from ebrig.core.text import plain_name

_KEY = re.compile(r".+-[0-9a-f]{24}")


def name_in_keys(module: str) -> str:
    return plain_name(module).replace("_", "-")


class BuildCache:
    def __init__(self, cache: Path) -> None:
        self.directory = cache
        self.pending = PendingEntries(cache)
        self._folder = cache / "builds"
        self._leases = cache / "leases"
        self._whole: set[tuple[str, int]] = set()

    def entry(self, key: str) -> Entry:
        return Entry(self._folder / key)

    def entries(self) -> list[Entry]:
        """The cache directory may be a folder that is in other use too."""
        return [Entry(folder) for folder in sorted(self._folder.glob("[!.]*")) if _KEY.fullmatch(folder.name)]

    def is_whole(self, entry: Entry) -> bool:
        """Whether it has all its files, at their sizes. A run looks once."""
        with suppress(OSError):
            if entry.record and not entry.is_marked_damaged:
                identity = entry.key, entry.folder.stat().st_ino
                if identity in self._whole or not entry.check(reads=False):
                    self._whole.add(identity)
                    return True
        return False

    def is_unverified(self, tree: Path) -> bool:
        """Whether this is the tree of an entry that no key may vouch for."""
        entry = self.entry(tree.parent.name)
        return entry.tree == tree and entry.is_unverified

    def earlier(self, node: KeyedNode) -> list[Entry]:
        """The entries of this easyconfig's name, under any key."""
        return [entry for entry in self._by_name[node.key.rpartition("-")[0]] if entry.record]

    def with_tree(self, module: str, tree_sha256: str) -> Entry | None:
        entries = self._by_name[name_in_keys(module)]
        return next(
            (each for each in entries if each.record and each.record.tree_sha256 == tree_sha256), None
        )

    def last_build(self, node: KeyedNode) -> EntryRecord | None:
        """Its time and size are the best guess for the next one."""
        records = [entry.record for entry in self.earlier(node) if entry.record]
        return max(records, key=lambda record: record.created, default=None)

    def claim(self, key: str) -> FileIO | None:
        """The right to build it, unless another run has that. Closing the file gives it up."""
        return try_lock(self._folder / key)

    def claimed(self, key: str, tick: Callable[[], None]) -> AbstractContextManager[None]:
        """Waits for that right."""
        return locked(self._folder / key, tick)

    @contextmanager
    def receiving(self, key: str, tick: Callable[[], None]) -> Iterator[Path]:
        """Yields a folder to fill with a whole entry from elsewhere. The caller holds the claim."""
        with self._replacing(self.entry(key)) as draft:
            yield draft
            if group := Entry(draft).group:
                groups.give(draft / TREE, group)
            kept = groups.id_of(group)
            (draft / MODES).write_text(json.dumps(open_to_group(draft / TREE, self.directory, tick, kept)))
            open_to_group(draft, self.directory, tick, kept)

    def publish(
        self, node: KeyedNode, record: EntryRecord, tree: Path, stays: bool, tick: Callable[[], None]
    ) -> Entry:
        """Move a tree into the cache, or copy one that `stays`. Cut short, it leaves the tree as it is.

        The caller holds the claim, and has found no sound entry.
        """
        entry = self.entry(node.key)
        with self._replacing(entry) as draft:
            if stays:
                copy_tree(tree, tree := draft / TREE, tick)
            (draft / MODES).write_text(
                json.dumps(open_to_group(tree, self.directory, tick, groups.id_of(record.group)))
            )
            files, record.bytes = listing(tree, tick)
            record.tree_sha256 = outputs.digest_of(outputs.outputs_among(files, tree))
            (draft / FILES).write_text(json.dumps(files))
            (draft / RECORD).write_text(record.model_dump_json(indent=2), encoding="utf-8")
            if not stays:
                self._make_way(entry)  # first, as a fault after the move would lose the tree
                move_tree(tree, draft / TREE, tick)
        return entry

    @contextmanager
    def _replacing(self, entry: Entry) -> Iterator[Path]:
        with publishing(entry.folder) as draft:
            yield draft
            self._make_way(entry)
        entry.note_use()

    @staticmethod
    def _make_way(damaged: Entry) -> None:
        if damaged.folder.exists():
            with suppress(PermissionError):  # it is out of the way, even if it cannot be removed
                discard(damaged.folder)

    @contextmanager
    def using(self, keys: Iterable[str], tick: Callable[[], None]) -> Iterator[None]:
        """Keep these from being pruned. One file names them all: a lock for each would use up descriptors."""
        lease = self._leases / uuid4().hex
        with locked(lease, tick):
            with locked(self._leases, tick):
                write_atomically(lease, "\n".join(keys))
            try:
                yield
            finally:
                _drop(lease)

    def remove_unless_in_use(self, entry: Entry, tick: Callable[[], None]) -> bool:
        with scratch_folder(self._folder) as scratch, locked(self._leases, tick):
            if entry.key in self._in_use():
                return False
            with suppress(FileNotFoundError):
                entry.folder.rename(scratch / "removed")
        return True

    def _in_use(self) -> set[str]:
        keys: set[str] = set()
        for lease in self._leases.glob("[0-9a-f]" * 32):
            if abandoned := try_lock(lease):
                with abandoned:
                    _drop(lease)
            with suppress(FileNotFoundError):
                keys.update(lease.read_text().split("\n"))
        return keys

    @cached_property
    def _by_name(self) -> dict[str, list[Entry]]:
        entries = defaultdict(list)
        for entry in self.entries():
            entries[entry.key.rpartition("-")[0]].append(entry)
        return entries


def _drop(lease: Path) -> None:
    lease.unlink(missing_ok=True)
    lock_file(lease).unlink(missing_ok=True)
