"""The folders of ccache. Each is its user's alone, as an object file may hold a secret."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ebrig.core.files.locks import lock_file, try_lock
from ebrig.core.files.publishing import discard
from ebrig.core.text import plain_name


@contextmanager
def held(cache: Path, name: str) -> Iterator[Path | None]:
    """None while another build has it: their counts would mix, and root gives the folder to its container."""
    (parent := _parent(cache)).parent.mkdir(parents=True, exist_ok=True)
    parent.mkdir(mode=0o700, exist_ok=True)
    if not (lock := try_lock(folder := parent / plain_name(name))):
        yield None
        return
    with lock:
        folder.mkdir(exist_ok=True)
        os.utime(folder)
        yield folder


def prune(cache: Path, unused_seconds: float) -> None:
    for folder in _parent(cache).glob("[!.]*"):
        is_ours = lock_file(folder).exists()
        if is_ours and time.time() - folder.stat().st_mtime >= unused_seconds and (lock := try_lock(folder)):
            with lock:
                discard(folder)


def _parent(cache: Path) -> Path:
    return cache / "ccache" / str(os.getuid())
