"""Telling a folder that a live process works in from one that a killed process left behind."""

import fcntl
import os
import platform
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from ebrig.core.files import locks
from ebrig.core.files.trees import remove_tree

_SECONDS_TO_TAKE_HOLD = 60


def owner() -> str:
    """This user on this host. A hold on a folder may not show on another host."""
    return f"{zlib.crc32(platform.node().encode()):08x}-{os.getuid()}"


def scratch_prefix() -> str:
    return f".scratch-{owner()}-"


@contextmanager
def held(folder: Path) -> Iterator[None]:
    """The kernel lets go when this process dies, however it dies."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # on a filesystem with no locks, nothing is ever taken for abandoned
            locks.take(descriptor, fcntl.F_RDLCK)  # a folder cannot have the exclusive kind
        with suppress(OSError):  # for checks/run.sh, on this host: a shell has no other kind
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def clear_abandoned(parent: Path) -> bool:
    """Remove this owner's scratch folders that nobody holds. Returns whether there were any."""
    cleared = False
    for folder in parent.glob(f"{scratch_prefix()}*"):
        with suppress(OSError):
            descriptor = os.open(folder, os.O_RDONLY | os.O_NOFOLLOW)
            try:
                # One that is empty and new may be about to be held.
                is_old = time.time() - folder.stat().st_mtime > _SECONDS_TO_TAKE_HOLD
                if (is_old or any(folder.iterdir())) and not locks.is_taken(descriptor):
                    # Another version of ebrig may be building in it, and hold only this kind.
                    fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    cleared = True
                    remove_tree(folder)
            finally:
                os.close(descriptor)
    return cleared
