"""SHA-256 of texts, files and folders."""

import hashlib
import os
from collections.abc import Callable, Iterable
from pathlib import Path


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
