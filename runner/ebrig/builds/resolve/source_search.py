"""Where in a folder EasyBuild looks for a source or a patch."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ebrig.core.plan import NamedFile


class SourceSearch:
    """Each folder is listed once: a large graph asks for thousands of files, in nine places each."""

    def __init__(self) -> None:
        self._listings: dict[str, set[str]] = {}

    def of(self, file: NamedFile, folder: Path) -> Iterator[str]:
        """Relative to the folder."""
        if not is_plain(file):
            return
        letter = file.software[0].lower()
        for parent in (f"{letter if letter.isalpha() else '0'}/{file.software}/", f"{file.software}/", ""):
            for place in (f"{parent}extensions/", f"{parent}packages/", parent):
                if file.name.partition("/")[0] in self._listing(f"{folder}/{place}") and is_readable(
                    folder / place / file.name
                ):
                    yield place + file.name

    def _listing(self, folder: str) -> set[str]:
        if folder not in self._listings:
            self._listings[folder] = set()
            with suppress(OSError):
                self._listings[folder] = set(os.listdir(folder))
        return self._listings[folder]


def is_plain(file: NamedFile) -> bool:
    """An easyconfig must not get at ../ or .ssh/ by naming them as sources."""
    parts = f"{file.software}/{file.name}".split("/")
    return all(part and not part.startswith(".") and "\0" not in part for part in parts)


def is_readable(path: Path) -> bool:
    return os.path.isfile(path) and os.access(path, os.R_OK)
