"""Making things appear whole or not at all, and only once."""

import itertools
import os
import stat
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from uuid import uuid4

from ebrig.core.errors import Interrupted
from ebrig.core.files.locks import try_lock
from ebrig.core.files.ownership import held, scratch_prefix
from ebrig.core.files.trees import is_real_folder, remove_tree, walk

_SECONDS_TO_TIDY = 1.5
_SECONDS_BETWEEN_TRIES = 0.05


@contextmanager
def locked(path: Path, tick: Callable[[], None]) -> Iterator[None]:
    """Hold the lock beside `path`. `tick` may raise to give up waiting."""
    while not (lock := try_lock(path)):
        tick()
        time.sleep(_SECONDS_BETWEEN_TRIES)
    with lock:
        yield


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """A private folder that is removed afterwards, whatever a container did to it."""
    parent.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=scratch_prefix(), dir=parent))
    with held(folder):
        try:
            yield folder
        except Interrupted:
            # Half an image can take long to remove. The next command clears what is left of it.
            remover = threading.Thread(target=_remove_what_can_be, args=[folder], daemon=True)
            remover.start()
            remover.join(_SECONDS_TO_TIDY)
            raise
        except BaseException:
            _remove_what_can_be(folder)
            raise
        remove_tree(folder)


@contextmanager
def scratch_in_cache(cache: Path) -> Iterator[Path]:
    with sharing(cache), scratch_folder(cache / "work") as scratch:
        yield scratch


def _remove_what_can_be(folder: Path) -> None:
    with suppress(OSError):  # it would hide the fault that matters
        remove_tree(folder)


@contextmanager
def publishing(destination: Path) -> Iterator[Path]:
    """Yields an empty folder that becomes `destination` if the block succeeds."""
    with scratch_folder(destination.parent) as scratch:
        draft = scratch / "draft"
        draft.mkdir()
        yield draft
        draft.rename(destination)


def discard(folder: Path) -> None:
    """Gone at once for every reader, however long removing it takes."""
    with scratch_folder(folder.parent) as scratch:
        folder.rename(scratch / "discarded")


@contextmanager
def sharing(cache: Path) -> Iterator[None]:
    """In a cache that its group may write to, let the group use and replace what is made.

    Root's group may always read, since root's containers run as another member of it.
    """
    previous = os.umask(0o077)
    for_the_group = 0o070 if is_shared(cache) else 0 if os.getuid() else 0o050
    os.umask(previous & ~for_the_group)
    try:
        yield
    finally:
        os.umask(previous)


def open_to_group(
    root: Path, cache: Path, tick: Callable[[], None] = lambda: None, kept: int | None = None
) -> dict[str, int]:
    """Let all who share a cache read and remove these files, whatever modes and group a build gave them.

    Those of the `kept` group are opened only to that.
    Returns the modes that it changed, by their paths below `root`.
    """
    changed: dict[str, int] = {}
    if not is_shared(cache):
        return changed
    group = cache.stat().st_gid
    for path in itertools.chain([root], walk(root, with_folders=True) if is_real_folder(root) else []):
        tick()
        status = path.lstat()
        if stat.S_ISLNK(mode := status.st_mode):
            continue
        if status.st_gid not in (group, kept):
            with suppress(PermissionError):  # anyone may write to this cache, not only its group
                os.chown(path, -1, group)
                mode &= ~(stat.S_ISUID | stat.S_ISGID)
        wanted = 0o770 if stat.S_ISDIR(mode) else 0o450 if mode & stat.S_IXUSR else 0o440
        if mode & wanted != wanted:
            path.chmod(mode | wanted)
            changed[str(path.relative_to(root))] = mode & 0o777
    return changed


def is_shared(cache: Path) -> bool:
    mode = cache.stat().st_mode if cache.is_dir() else 0
    return bool(mode & stat.S_IWGRP and mode & (stat.S_ISGID | stat.S_IWOTH))


def is_nearly_full(folder: Path) -> bool:
    """With a wide margin, as a compiler that fails removes what it wrote."""
    disk = os.statvfs(folder)
    return disk.f_bavail * disk.f_frsize < 1 << 30 or bool(disk.f_files and disk.f_favail < 1000)


def is_short_of_room(folder: Path) -> bool:
    """Only writing shows a quota."""
    if is_nearly_full(folder):
        return True
    try:
        with tempfile.TemporaryFile(dir=folder) as file:
            os.posix_fallocate(file.fileno(), 0, 1 << 26)
    except OSError:
        return True
    return False


def write_atomically(path: Path, text: str) -> None:
    draft = path.with_name(f".{path.name}.{uuid4().hex}")
    try:
        draft.write_text(text, encoding="utf-8", errors="replace")
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)
