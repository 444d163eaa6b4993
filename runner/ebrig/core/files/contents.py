"""The digest of what a file or a folder holds. Its metadata only saves reading it a second time."""

import hashlib
import json
import os
import stat
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from pathlib import Path

from ebrig.core.files.hashing import file_digest, text_digest
from ebrig.core.files.outputs import walk_inputs
from ebrig.core.files.publishing import sharing, write_atomically

SMALL_BYTES = 8 << 20  # reading such a file costs no more than remembering it
_SECOND_NS = 10**9
_CLOCK_TICK_NS = 20 * 10**6

Look = tuple[int, int, int, int, int]  # mode, inode, size, time of modification, time of change


def content_digest(
    path: Path, cache: Path, tick: Callable[[], None] = lambda: None, without: Collection[str] = ()
) -> str:
    """For a file, this is its SHA-256. A link at `path` is followed, and links below it count as text.

    `without` has names from `touched_since`, which are left out together with all empty folders.
    """
    root, started = os.path.realpath(path), time.time_ns()
    looks = dict(_looks(root))
    if without:
        if "" in without:
            return ""
        looks = {name: look for name, look in looks.items() if name not in without and name[-1:] != "/"}
    if stat.S_ISREG(looks[""][0]) and looks[""][2] < SMALL_BYTES:
        return file_digest(Path(root))
    note = cache / "digests" / f"{text_digest(root, str(os.getuid()))}.jsonl"
    whole = hashlib.sha256(repr(list(looks.values())).encode() + os.fsencode("\0".join(looks))).hexdigest()
    known: dict[str, list[str]] = {}
    with suppress(OSError, ValueError), note.open() as lines:
        noted_look, digest = json.loads(lines.readline())
        if noted_look == whole:
            return str(digest)
        known = json.loads(lines.readline())

    contents, settled = {}, {}
    for name, look in looks.items():
        noted_look, content = known.get(name, ("", ""))
        contents[name] = content if noted_look == str(look) else _read(root + name, look[0], tick)
        if _is_settled(look, started):
            settled[name] = [str(look), contents[name]]
    described = (f"{name}\0{bool(look[0] & stat.S_IXUSR)}\0{contents[name]}" for name, look in looks.items())
    digest = contents[""] if stat.S_ISREG(looks[""][0]) else text_digest(*described)
    summary = [whole if len(settled) == len(looks) else None, digest]
    with suppress(OSError), sharing(cache):
        note.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(note, f"{json.dumps(summary)}\n{json.dumps(settled)}\n")
    return str(digest)


def touched_since(path: Path, time_ns: int) -> set[str]:
    return {name for name, look in _looks(os.path.realpath(path)) if look[4] >= time_ns}


def _looks(root: str) -> Iterator[tuple[str, Look]]:
    """By the part of each path that follows the root. A folder's own times say nothing of its content."""
    if not os.path.isdir(root):
        yield "", _look(os.lstat(root))
        return
    yield "", (stat.S_IFDIR, 0, 0, 0, 0)
    for parent, folders, files in walk_inputs(Path(root)):
        relative = parent.removeprefix(root.rstrip("/"))
        if not (folders or files):  # any other is told by what is in it, unless ebrig wrote all of that
            yield f"{relative}/", (stat.S_IFDIR, 0, 0, 0, 0)
        for name in [*files, *(name for name in folders if os.path.islink(f"{parent}/{name}"))]:
            try:
                yield f"{relative}/{name}", _look(os.lstat(f"{parent}/{name}"))
            except OSError:  # it has just been removed, or its folder cannot be entered
                continue


def _look(status: os.stat_result) -> Look:
    return status.st_mode, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _is_settled(look: Look, now_ns: int) -> bool:
    """A second edit within one tick of the filesystem's clock would leave the same times."""
    changed = look[4]
    return abs(now_ns - changed) > (_CLOCK_TICK_NS if changed % _SECOND_NS else 2 * _SECOND_NS)


def _read(path: str, mode: int, tick: Callable[[], None]) -> str:
    try:
        if stat.S_ISLNK(mode):
            return f"-> {os.readlink(path)}"
        return file_digest(Path(path), tick) if stat.S_ISREG(mode) else stat.filemode(mode)[0]
    except (PermissionError, FileNotFoundError):
        return "unreadable"
