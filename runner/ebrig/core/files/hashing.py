"""SHA-256 of texts, files and folders."""

import hashlib
import os
from collections.abc import Callable, Iterable
from pathlib import Path

from ebrig.core.files.outputs import walk_inputs
from ebrig.core.files.publishing import sharing, write_atomically


def text_digest(*parts: str) -> str:
    return hashlib.sha256("\0".join(parts).encode(errors="surrogateescape")).hexdigest()


def short_digest(*parts: str) -> str:
    return text_digest(*parts)[:32]


def file_digest(path: Path, tick: Callable[[], None] = lambda: None) -> str:
    digest = hashlib.sha256()
    with path.open("rb", buffering=0) as file:
        while block := file.read(1 << 18):
            tick()
            digest.update(block)
    return digest.hexdigest()


def files_digest(root: Path, paths: Iterable[Path]) -> str:
    """Covers the names, the contents and where links point; not times or owners."""
    parts = []
    for path in sorted(paths):
        parts += [str(path.relative_to(root)), os.readlink(path) if path.is_symlink() else file_digest(path)]
    return text_digest(*parts)


def remembered_digest(path: Path, memory: Path) -> str:
    """The digest of a large file, computed again only once the file has been touched."""
    status = path.stat()
    identity = (path.resolve(), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns)
    note = memory / text_digest(*map(str, identity))
    if not note.is_file():
        with sharing(memory.parent):
            memory.mkdir(parents=True, exist_ok=True)
            write_atomically(note, file_digest(path))
    return note.read_text()


def listing_digest(root: Path) -> str:
    """Covers names, sizes and times: quick enough for a whole OS in every run."""
    digest = hashlib.sha256()
    listing = walk_inputs(root) if root.is_dir() else [(str(root.parent), [], [root.name] * root.exists())]
    for parent, folders, files in listing:
        for name in [*files, *(name for name in folders if os.path.islink(f"{parent}/{name}"))]:
            status = os.lstat(f"{parent}/{name}")
            digest.update(os.fsencode(f"{parent}/{name} {status.st_size} {status.st_mtime_ns}\0"))
    return digest.hexdigest()
