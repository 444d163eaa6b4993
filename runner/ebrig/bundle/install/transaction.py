"""Changing a tree whole or not at all. The caller says what moves, and then writes the drafts."""

import os
import posixpath
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from ebrig.bundle.install.journal import SPARE, Change, Journal, Kind, Move, journals_in, place_in
from ebrig.bundle.manifest import OWN_NAMES, as_name
from ebrig.core.files.trees import is_real_folder
from ebrig.core.text import timestamp


class Transaction:
    """Paths are relative to the prefix, and move in the order in which they are given. It needs the lock."""

    def __init__(self, prefix: Path, kind: Kind, modules: list[str], not_before: int = 0) -> None:
        self.prefix = prefix
        self.now = max(int(time.time()), not_before)
        self.change = Change(kind=kind, modules=modules, at=timestamp(datetime.now(UTC)))
        # The clocks of two hosts may differ.
        number = max([time.time_ns() // 1000, *(each.number + 1 for each in journals_in(prefix))])
        self._journal = Journal(prefix, number, "spent")
        self._taken_out: set[str] = set()
        self._drafts: dict[Path, int] = {}

    def place(self, path: str) -> Path:
        return place_in(self.prefix, path)

    def make_folder(self, path: str) -> None:
        """It is there before the drafts are written."""
        self.change.folders.append(path)

    def take_out(self, path: str) -> None:
        if path not in self._taken_out and os.path.lexists(self.place(path)):
            self._taken_out.add(path)
            self._add(path, is_inward=False)

    def take_out_modules(self, paths: Iterable[str]) -> None:
        """The links go first, so that none is left without its file."""
        for path in sorted(paths, key=lambda path: not self.place(path).is_symlink()):
            self.take_out(path)

    def put_in(self, path: str, when: int | None = None) -> Path:
        """Returns where its draft is to be written. By their time, `when`, a rollback knows its files."""
        self.take_out(path)
        when = self.now if when is None else when
        draft = self.place(self._add(path, is_inward=True, time=when).spare)
        self._drafts[draft] = when
        return draft

    def take_out_emptied_folders(self) -> None:
        """Such as that of a name whose last version goes. It comes after all other moves."""
        filled = {posixpath.dirname(each.path) for each in self.change.moves if each.is_inward}
        filled.update(map(posixpath.dirname, self.change.folders))
        for folder in sorted(set(map(posixpath.dirname, self._taken_out)) - filled):
            place = self.place(folder) if "/" in folder else None
            if place and os.access(place.parent, os.W_OK) and not os.path.ismount(place):
                names = map(as_name, os.listdir(os.fsencode(place)))
                if all(SPARE.fullmatch(name) or f"{folder}/{name}" in self._taken_out for name in names):
                    self._add(folder, is_inward=False)

    @contextmanager
    def drafting(self, tick: Callable[[], None]) -> Iterator[None]:
        """If the block succeeds, the change is made. Otherwise whoever frees the lock clears the drafts."""
        self._journal.write(self.change)
        for folder in self.change.folders:
            self.place(folder).mkdir(exist_ok=True)
        yield
        for draft, when in self._drafts.items():
            if not is_real_folder(draft):
                os.utime(draft, (when, when), follow_symlinks=False)
        tick()
        # From here on it is quick, and is not stopped by a signal that can be caught.
        self._journal.become("moving")
        self._journal.finish()

    def _add(self, path: str, is_inward: bool, time: int = 0) -> Move:
        name = f"{OWN_NAMES}-{self._journal.number}-{len(self.change.moves)}~"
        spare = posixpath.join(posixpath.dirname(path), name)
        self.change.moves.append(move := Move(path=path, spare=spare, is_inward=is_inward, time=time))
        return move
