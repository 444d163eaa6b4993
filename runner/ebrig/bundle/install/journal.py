"""The journal of a change to a tree, from which it can be finished, taken back or cleared away.

A change is a list of renames, each between a path and a hidden spare name, usually beside it and so on the
same filesystem. Whether a rename has been made shows in whether its spare exists. The journal is written
once, and the ending of its name is its state:

  spent    Its spares are drafts, or are no longer wanted. They are removed.
  moving   All drafts are complete. Its renames are made, or else all undone.
  made     Its renames are made. The change before it is cleared away, and `after_install` is still due.
  kept     Its spares hold what it has displaced. The next change makes it spent.
"""

import errno
import json
import os
import posixpath
import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator

from ebrig.bundle.manifest import LARGEST_MANIFEST, OWN_NAMES, on_disk
from ebrig.core.errors import UsageError
from ebrig.core.files.trees import reached_without_links, read_regular, remove_tree
from ebrig.core.model import Model, load_stored, parse_json
from ebrig.core.request import matching

Kind = Literal["install", "removal", "rollback"]
# Lmod and Environment Modules pass over a name that ends in ~.
SPARE = re.compile(rf"{re.escape(OWN_NAMES)}-\d+-\d+~")
_JOURNAL = re.compile(rf"{re.escape(OWN_NAMES)}\.change-(\d+)\.(spent|moving|made|kept)")


def _plain(path: str) -> str:
    if "\0" in path or {"", ".", ".."}.intersection(path.split("/")):
        raise ValueError(f"the path '{path}' is not a plain one below the prefix")
    return path


Relative = Annotated[str, AfterValidator(_plain)]


class Move(Model):
    path: Relative
    spare: Annotated[Relative, matching(rf"(.*/)?{SPARE.pattern}", "a name of ebrig's own")]
    is_inward: bool  # from the spare to the path
    time: int = 0  # of the files that it brings

    def reversed(self) -> "Move":
        return self.replace(is_inward=not self.is_inward)


class Change(Model):
    """Paths are relative to the prefix."""

    format_version: int = 1
    kind: Kind
    modules: list[str]
    at: str
    moves: list[Move] = []
    folders: list[Relative] = []  # that it makes, and that go with it if they are empty


@dataclass
class Journal:
    prefix: Path
    number: int
    state: str

    @property
    def file(self) -> Path:
        return self.prefix / f"{OWN_NAMES}.change-{self.number}.{self.state}"

    def write(self, change: Change) -> None:
        with self.file.open("x") as file:
            json.dump(change.model_dump(), file)

    def read(self) -> Change:
        origin, remedy = str(self.file), "Check the tree, and then remove that file."
        document = parse_json(read_regular(self.file, LARGEST_MANIFEST), origin, remedy)
        return load_stored(Change, document, origin, remedy, "format_version")

    def become(self, state: str) -> None:
        if state != self.state:
            self.file.rename(Journal(self.prefix, self.number, state).file)
        self.state = state

    def finish(self) -> None:
        """Makes the renames that are still to be made. If one fails, all are undone."""
        moves = self.read().moves
        try:
            for move in moves:
                _rename(self.prefix, move)
            self.become("made")
        except OSError:
            for move in reversed(moves):
                _rename(self.prefix, move.reversed())
            self.become("spent")
            raise

    def clear(self, successor: Change | None) -> None:
        change = None
        with suppress(UsageError):  # it was cut short, before there was any draft
            change = self.read()
        # A rollback moves the spares of an earlier change, and does not own them.
        own = [each.spare for each in change.moves if f"-{self.number}-" in each.spare] if change else []
        # The next change may have taken out the folder that a spare lies in.
        taken_out = {each.path: each.spare for each in successor.moves} if successor else {}
        for spare in own:
            folder, name = posixpath.split(spare)
            for each in {folder, taken_out.get(folder, folder)}:
                with suppress(NotADirectoryError):
                    remove_tree(place_in(self.prefix, posixpath.join(each, name)))
        for folder in reversed(change.folders if change else []):
            with suppress(OSError):  # it holds something
                place_in(self.prefix, folder).rmdir()
        self.file.unlink()


def journals_in(prefix: Path) -> list[Journal]:
    """The oldest first."""
    matches = map(_JOURNAL.fullmatch, os.listdir(prefix) if os.path.isdir(prefix) else [])
    return sorted((Journal(prefix, int(m[1]), m[2]) for m in matches if m), key=lambda each: each.number)


def is_settled(prefix: Path) -> bool:
    return [each.state for each in journals_in(prefix)] in ([], ["kept"])


def is_interrupted(prefix: Path) -> bool:
    """Or it is under way."""
    return any(each.state in ("moving", "made") for each in journals_in(prefix))


def tidy(prefix: Path, keeps_last: bool = True) -> list[OSError]:
    """Frees all but what a rollback needs. What cannot be removed waits for the next time."""
    journals, change, errors = journals_in(prefix), None, []
    if any(each.state == "moving" for each in journals):
        return []
    last = next((each for each in reversed(journals) if each.state != "spent"), None)
    with suppress(UsageError):
        change = last.read() if last else None
    keeps_last = keeps_last and not (change and change.kind == "rollback")
    for journal in journals:
        if journal is last and keeps_last:
            journal.become("kept")
            continue
        journal.become("spent")
        try:
            journal.clear(change)
        except OSError as error:
            errors.append(error)
    return errors


def place_in(prefix: Path, path: str) -> Path:
    """A journal is only a file in the tree, and the tree may have changed since."""
    if not reached_without_links(prefix, on_disk(posixpath.dirname(path))):
        raise NotADirectoryError(errno.ENOTDIR, "A link is in the place of a folder", str(prefix / path))
    return prefix / on_disk(path)


def _rename(prefix: Path, move: Move) -> None:
    """Unless it has been made, or there is nothing to move. It never replaces anything."""
    place, spare = place_in(prefix, move.path), place_in(prefix, move.spare)
    if not move.is_inward:
        if _exists(place) and not _exists(spare):
            place.rename(spare)
    elif _exists(spare):
        if _exists(place):
            raise FileExistsError(errno.EEXIST, f"{place} is in the way")
        spare.rename(place)


def _exists(path: Path) -> bool:
    """os.path.lexists also says no if it cannot look, and a rename would then count as made."""
    try:
        path.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True
