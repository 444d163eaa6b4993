"""Writing a bundle's files to disk."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ebrig.bundle.archive.reader import Bundle
from ebrig.bundle.manifest import on_disk
from ebrig.easybuild.layout import SOURCE_DATE_EPOCH


def unpack(bundle: Bundle, folder: Path, tick: Callable[[], None]) -> None:
    """Into a new folder, for a container: whichever user that runs as can read it all."""
    manifest = bundle.manifest
    with readable_by_all():
        for path in ["", *sorted(manifest.folders)]:
            tick()
            (folder / on_disk(path)).mkdir()
        for path, pieces in bundle.contents(manifest.files):
            write_file(
                f"{folder}/{on_disk(path)}", pieces, manifest.files[path].executable, SOURCE_DATE_EPOCH
            )
    for path, target in manifest.links.items():
        (folder / on_disk(path)).symlink_to(on_disk(target))


def write_file(
    path: str, pieces: Iterable[memoryview | bytes], executable: bool, time: int, mode: int | None = None
) -> None:
    """Without a `mode`, the umask decides."""
    at_first = 0o600 if mode is not None else 0o777 if executable else 0o666
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, at_first)
    try:
        for piece in pieces:
            while piece:
                piece = piece[os.write(descriptor, piece) :]
        if mode is not None:
            os.fchmod(descriptor, mode & ~0o100 | 0o400 | 0o100 * executable)
        os.utime(descriptor, (time, time))
    finally:
        os.close(descriptor)


@contextmanager
def readable_by_all() -> Iterator[None]:
    """Software is for others to run, whatever the umask; one that lets the group write is kept."""
    previous = os.umask(0o022)
    os.umask(previous & 0o020 | 0o002)
    try:
        yield
    finally:
        os.umask(previous)
