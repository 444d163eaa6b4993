"""Where in a folder EasyBuild looks for a source or a patch."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path

from ebrig.core.plan import NamedFile

_OF_EXTENSIONS = ("extensions/", "packages/")


class SourceSearch:
    """Each folder is listed once: a large graph asks for thousands of files, in thousands of folders."""

    def __init__(self, folders: Iterable[Path]) -> None:
        self._listing = cache(_names_in)
        self._folders = list(folders)
        self._having: dict[str, list[int]] = defaultdict(list)  # the folders that have each name at their top
        for position, folder in enumerate(self._folders):
            for name in self._listing(f"{folder}/"):
                self._having[name].append(position)

    def everywhere(self, file: NamedFile) -> Iterator[tuple[Path, str]]:
        """Each folder that has it, in their order, with its path in there."""
        tops = {f"{place}{file.name}".partition("/")[0] for place in _places(file)}
        for position in sorted({position for top in tops for position in self._having.get(top, ())}):
            yield from self.within(file, self._folders[position])

    def within(self, file: NamedFile, folder: Path) -> Iterator[tuple[Path, str]]:
        for place in _places(file):
            is_listed = file.name.partition("/")[0] in self._listing(f"{folder}/{place}")
            if is_listed and is_readable(folder / place / file.name):
                yield folder, place + file.name


def _names_in(folder: str) -> set[str]:
    try:
        return set(os.listdir(folder))
    except OSError:
        return set()


def _places(file: NamedFile) -> list[str]:
    if not stays_inside(file):
        return []
    letter = file.software[0].lower()
    parents = (f"{letter if letter.isalpha() else '0'}/{file.software}/", f"{file.software}/", "")
    return [parent + place for parent in parents for place in [*_OF_EXTENSIONS * file.is_of_extension, ""]]


def stays_inside(file: NamedFile) -> bool:
    parts = f"{file.software}/{file.name}".split("/")
    return all(part not in ("", ".", "..") and "\0" not in part for part in parts)


def is_hidden(file: NamedFile) -> bool:
    """An easyconfig may lie in a home, and must not get at .ssh/ by naming it as a source."""
    return "/." in f"/{file.software}/{file.name}"


def is_signing_key(path: Path, key: Path | None) -> bool:
    """It may lie in the repository of an easyconfig that names it as a source."""
    return bool(key and path.resolve() == key.resolve())


def is_readable(path: Path) -> bool:
    return os.path.isfile(path) and os.access(path, os.R_OK)
