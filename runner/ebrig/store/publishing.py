"""Making things appear whole or not at all, and only once."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from uuid import uuid4

import filelock

from ebrig.process import TICK_SECONDS
from ebrig.store.trees import remove_tree


@contextmanager
def locked(path: Path, tick: Callable[[], None]) -> Iterator[None]:
    """Hold the lock beside `path`. `tick` may raise to give up waiting."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(path.with_name(f".{path.name}.lock"))
    while True:
        try:
            lock.acquire(timeout=TICK_SECONDS)
            break
        except filelock.Timeout:
            tick()
    try:
        yield
    finally:
        lock.release()


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """A private folder that is removed afterwards, whatever a container did to it."""
    parent.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix=".scratch-", dir=parent))
    try:
        yield folder
    finally:
        remove_tree(folder)


@contextmanager
def publishing(destination: Path) -> Iterator[Path]:
    """Yields an empty folder that becomes `destination` if the block succeeds."""
    with scratch_folder(destination.parent) as scratch:
        draft = scratch / "draft"
        draft.mkdir()
        yield draft
        draft.rename(destination)


def is_short_of_room(folder: Path) -> bool:
    """With a wide margin, as a compiler that fails removes what it wrote. Only writing shows a quota."""
    disk = os.statvfs(folder)
    if disk.f_bavail * disk.f_frsize < 1 << 30 or (disk.f_files and disk.f_favail < 1000):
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
