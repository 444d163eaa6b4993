"""What was changed in a failed build's sources since `ebrig shell` first opened it."""

import io
import json
import os
import re
import tarfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

from ebrig.builds.tree import Tree
from ebrig.core.files.trees import is_real_folder, reached_without_links, read_regular, walk
from ebrig.core.plan import PlannedNode
from ebrig.easybuild import layout

_LARGEST_SOURCE = 4 << 20
_LARGEST_LIST = 1 << 28
_LISTINGS = "listings.json"
_INSTALLED = "installed/"
_OUTPUT_OF_TESTS = re.compile(r"\.(log|trs)$|(^|/)(Testing|\.pytest_cache|meson-logs)/")


@dataclass(frozen=True)
class Edit:
    name: str  # relative to the folder in which EasyBuild applies patches
    old: bytes | None  # None for a new file
    new: bytes | None  # None for a removed one


class SourceEdits:
    """A build has one folder of sources, and another for each extension or component."""

    def __init__(self, work: Path, tree: Path, node: PlannedNode, prefix: str) -> None:
        self._work, self._tree = work, Tree(node, tree)
        self._mounted = {layout.WORK: work, prefix: tree}
        # Beside the work folder, where no container can write.
        self._unedited = work.with_name(f".{work.name}.unedited.tar")

    def remember_unedited(self) -> None:
        if self._unedited.exists():
            return
        sources = self._source_files()
        listings = {
            "existing": {root: self._all_names(root) for root in sources},
            "built": self._built(),
        }
        draft = self._unedited.with_suffix(".draft")
        with tarfile.open(draft, "w") as archive:
            _add(archive, _LISTINGS, json.dumps(listings).encode())
            for number, (root, names) in enumerate(sources.items()):
                for name in names:
                    if (text := self._text(root, name)) is not None:
                        _add(archive, f"{number}/{name}", text)
        draft.replace(self._unedited)

    def edits(self) -> dict[str, list[Edit]]:
        """For each folder, by its path in the container. Only text files count."""
        found = defaultdict(list)
        with tarfile.open(self._unedited) as archive:
            members = ((member.name, _content(archive, member)) for member in archive)
            existing = json.loads(next(members)[1])["existing"]
            roots = list(existing)
            for path, old in members:
                number, _, name = path.partition("/")
                if (new := self._text(root := roots[int(number)], name)) != old:
                    found[root].append(Edit(name, old, new))
        for root, names in existing.items():
            for name in sorted(set(self._all_names(root)) - set(names)):
                if (new := self._text(root, name)) is not None:
                    found[root].append(Edit(name, None, new))
        return dict(found)

    def first_change(self) -> str | None:
        """Of a file that the build had left. Running its tests again only adds files and rewrites logs."""
        if not self._unedited.exists():
            return None
        with tarfile.open(self._unedited) as archive:
            old, new = json.loads(_content(archive, next(iter(archive))))["built"], self._built()
        names = [*sorted(old), *sorted(name for name in new if name.startswith(_INSTALLED))]
        return next((PurePosixPath(name).name for name in names if old.get(name) != new.get(name)), None)

    def _source_files(self) -> dict[str, list[str]]:
        content = os.fsdecode(read_regular(self._work / layout.SOURCE_LIST, _LARGEST_LIST))
        listings = content.split("\0\0")[:-1]
        return {root: names for root, *names in (listing.split("\0") for listing in listings)}

    def _on_host(self, root: str, name: str = "") -> Path | None:
        """A container wrote these names."""
        path = PurePosixPath(root, name)
        for inside, outside in self._mounted.items():
            if path.is_relative_to(inside) and ".." not in path.parts:
                relative = path.relative_to(inside)
                return outside / relative if reached_without_links(outside, str(relative)) else None
        return None

    def _text(self, root: str, name: str) -> bytes | None:
        if not (path := self._on_host(root, name)) or not path.is_file():
            return None
        text = read_regular(path, _LARGEST_SOURCE + 1)
        return None if b"\0" in text or len(text) > _LARGEST_SOURCE else text

    def _all_names(self, root: str) -> list[str]:
        folder = self._on_host(root)
        return [name for name, _ in _files_in(folder)] if folder and is_real_folder(folder) else []

    def _built(self) -> dict[str, Any]:
        folders = {_INSTALLED: self._tree.installation(), "build/": self._work / layout.BUILD}
        return {
            f"{start}{name}": [(status := path.lstat()).st_size, status.st_mtime_ns, status.st_mode & 0o100]
            for start, folder in folders.items()
            if folder and is_real_folder(folder)
            for name, path in _files_in(folder)
            if not _OUTPUT_OF_TESTS.search(name)
        }


def _files_in(folder: Path) -> Iterator[tuple[str, Path]]:
    """Merely running a program can make Python write its bytecode."""
    return ((str(path.relative_to(folder)), path) for path in walk(folder) if path.suffix != ".pyc")


def _add(archive: tarfile.TarFile, name: str, content: bytes) -> None:
    member = tarfile.TarInfo(name)
    member.size = len(content)
    archive.addfile(member, io.BytesIO(content))


def _content(archive: tarfile.TarFile, member: tarfile.TarInfo) -> bytes:
    return (archive.extractfile(member) or io.BytesIO()).read(_LARGEST_LIST)
