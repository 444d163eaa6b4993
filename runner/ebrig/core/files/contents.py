"""The digest of what a file or a folder holds. Its metadata only saves reading it a second time."""

import hashlib
import json
import marshal
import operator
import os
import stat
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path

from ebrig.core.files.hashing import file_digest, text_digest
from ebrig.core.files.outputs import walk_inputs
from ebrig.core.files.publishing import sharing, write_atomically

SMALL_BYTES = 8 << 20  # reading such a file costs no more than remembering it
_SECOND_NS = 10**9
_CLOCK_TICK_NS = 20 * 10**6
_OPEN_TO_ALL = {
    kind | mode
    for kind in (stat.S_IFREG, stat.S_IFDIR)
    for mode in (0o444, 0o555, 0o644, 0o664, 0o755, 0o775)
}

_Look = tuple[int, int, int, int, int]
_look = operator.attrgetter("st_mode", "st_ino", "st_size", "st_mtime_ns", "st_ctime_ns")
_FOLDER = (stat.S_IFDIR, 0, 0, 0, 0)  # its own times say nothing of its content


def content_digest(path: Path, cache: Path, tick: Callable[[], None] = lambda: None) -> str:
    return Scan(path).digest(cache, tick)


class Scan:
    """One look at each file. A link at the top is followed, and links below it count as text."""

    def __init__(self, path: Path) -> None:
        self._root, self._time = os.path.realpath(path), time.time_ns()
        self.outputs: list[Path] = []  # ebrig's own folders, which are left out
        self.with_unusual_modes = [str(path)]  # not everyone may be able to read these
        # By the part of each path that follows the root.
        self._looks: dict[str, _Look] = {"": _FOLDER if path.is_dir() else _look(path.stat())}
        for parent, folders, files in walk_inputs(path, self.outputs):
            self._add(parent, parent.removeprefix(str(path).rstrip("/")), folders, files)

    def touched_since(self, time_ns: int) -> set[str]:
        return {name for name, look in self._looks.items() if look[4] >= time_ns}

    def digest(self, cache: Path, tick: Callable[[], None], without: Collection[str] = ()) -> str:
        """For a file, this is its SHA-256. With the names `without`, all empty folders are left out too."""
        looks = self._looks
        if without:
            looks = {name: look for name, look in looks.items() if name not in without and name[-1:] != "/"}
        is_file = "" in looks and stat.S_ISREG(looks[""][0])
        if is_file and looks[""][2] < SMALL_BYTES:
            return _read(self._root, stat.S_IFREG, tick)
        note = cache / "digests" / f"{text_digest(self._root, str(os.getuid()))}.jsonl"
        # Later formats of marshal give equal values other bytes.
        whole, known = hashlib.sha256(marshal.dumps(looks, 2)).hexdigest(), {}
        with suppress(OSError, ValueError), note.open() as lines:
            noted, digest = json.loads(lines.readline())
            if noted == whole:
                return str(digest)
            known = json.loads(lines.readline())

        contents, settled = {}, {}
        for name, look in looks.items():
            noted, content = known.get(name, ("", ""))
            contents[name] = content if noted == str(look) else _read(self._root + name, look[0], tick)
            if self._is_settled(look):
                settled[name] = [str(look), contents[name]]
        described = (f"{name}\0{look[0] & stat.S_IXUSR}\0{contents[name]}" for name, look in looks.items())
        digest = contents[""] if is_file else text_digest(*described)
        summary = [whole if len(settled) == len(looks) else None, digest]
        with suppress(OSError), sharing(cache):
            note.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(note, f"{json.dumps(summary)}\n{json.dumps(settled)}\n")
        return str(digest)

    def _add(self, parent: str, relative: str, folders: list[str], files: list[str]) -> None:
        if not (folders or files):  # any other is told by what is in it, unless ebrig wrote all of that
            self._looks[f"{relative}/"] = _FOLDER
        descriptor = os.open(parent, os.O_PATH)  # or the whole path would be looked up for each file
        for name in files + folders:
            try:
                look = _look(os.lstat(name, dir_fd=descriptor))
            except OSError:  # it has just been removed, or its folder cannot be entered
                continue
            if not stat.S_ISDIR(look[0]):
                self._looks[f"{relative}/{name}"] = look
            if look[0] not in _OPEN_TO_ALL and not stat.S_ISLNK(look[0]):
                self.with_unusual_modes.append(f"{parent}/{name}")
        os.close(descriptor)

    def _is_settled(self, look: _Look) -> bool:
        """A second edit within one tick of the filesystem's clock would leave the same times."""
        return abs(self._time - look[4]) > (_CLOCK_TICK_NS if look[4] % _SECOND_NS else 2 * _SECOND_NS)


def _read(path: str, mode: int, tick: Callable[[], None]) -> str:
    try:
        if stat.S_ISLNK(mode):
            return f"-> {os.readlink(path)}"
        return file_digest(Path(path), tick) if stat.S_ISREG(mode) else stat.filemode(mode)[0]
    except (PermissionError, FileNotFoundError):
        return "unreadable"
