"""Reading the [matrix] table."""

import glob
import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from ebrig.core.choices import AXES
from ebrig.core.errors import UsageError
from ebrig.core.files.reading import missing
from ebrig.core.request import SETTINGS_OF_A_RUN, Options
from ebrig.core.settings.toml import Keys, TomlFile, table_at, validated

Axes = dict[str, list[str | None]]
# Given an axis, a value and the folder that it is relative to, gives its usual spelling or raises UsageError.
Speller = Callable[[str, str, str], str | None]
_OF_A_CELL = ("easyconfigs", "eb_args", "allow_failure", *SETTINGS_OF_A_RUN)


@dataclass(frozen=True)
class Entry:
    """The [matrix] table itself, or an entry of one of its lists."""

    keys: Keys = ()
    axes: Axes = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    easyconfigs: tuple[str, ...] = ()
    eb_args: tuple[str, ...] = ()
    allow_failure: bool = False


@dataclass(frozen=True)
class MatrixTable:
    top: Entry = Entry()
    exclude: list[Entry] = field(default_factory=list)
    include: list[Entry] = field(default_factory=list)
    allow_failure: list[Entry] = field(default_factory=list)


class MatrixReader:
    def __init__(self, file: TomlFile, spell: Speller) -> None:
        self._file = file
        self._spell = spell
        self._folder = os.path.abspath(file.path.parent)

    def read(self) -> MatrixTable:
        keys = ("matrix",)
        table = table_at(self._file, keys, self._file.document["matrix"], [*_OF_A_CELL, "exclude", "include"])
        # It is true for the whole matrix, or a list like exclude.
        lists = ["exclude", *([] if isinstance(table.get("allow_failure"), bool) else ["allow_failure"])]
        selectors = {name: self._entries(table, name, AXES) for name in lists}
        top = self._entry(keys, {name: value for name, value in table.items() if name not in lists})
        return MatrixTable(top, include=self._entries(table, "include", _OF_A_CELL), **selectors)

    def _entries(self, table: dict[str, Any], name: str, allowed: tuple[str, ...]) -> list[Entry]:
        entries = []
        for keys, item in _items(("matrix", name), table.get(name, [])):
            if not isinstance(item, dict) or not item:
                raise UsageError(f"{self._file.place(*keys)} names no cell.", 'Write { os = "debian-12" }.')
            entries.append(self._entry(keys, table_at(self._file, keys, item, allowed)))
        return entries

    def _entry(self, keys: Keys, table: dict[str, Any]) -> Entry:
        if not isinstance(allow_failure := table.get("allow_failure", False), bool):
            raise UsageError(f"{self._file.place(*keys, 'allow_failure')} must be true or false.")
        options = {name: value for name, value in table.items() if name not in (*AXES, "eb_args")}
        names = self._words((*keys, "easyconfigs"), table.get("easyconfigs", []))
        words = table.get("eb_args", [])
        if not isinstance(words, str):
            words = [word for _, word in self._words((*keys, "eb_args"), words)]
        return Entry(
            keys=keys,
            axes={axis: self._axis(axis, (*keys, axis), table[axis]) for axis in AXES if axis in table},
            options=validated(Options, self._file, keys, options),
            easyconfigs=tuple(found for at, name in names for found in self._easyconfigs(at, name)),
            eb_args=validated(Options, self._file, keys, {"eb_args": words})["eb_args"],
            allow_failure=allow_failure,
        )

    def _axis(self, axis: str, keys: Keys, given: Any) -> list[str | None]:
        if given == []:
            remedy = "Give it a value, or take the line out."
            raise UsageError(f"The matrix is empty: {self._file.place(*keys)} lists nothing.", remedy)
        values = []
        for at, item in _items(keys, given):
            if axis == "gpus" and isinstance(item, bool | list):
                item = ",".join(map(str, item)) if isinstance(item, list) else "all" if item else "none"
            if isinstance(item, bool) or not isinstance(item, str | int):
                raise UsageError(f"{self._file.place(*at)} must be text in quotes.")
            try:
                values.append(self._spell(axis, str(item), self._folder))
            except UsageError as error:
                raise UsageError(f"In {self._file.place(*at)}: {error.message}", error.remedy) from None
        return list(dict.fromkeys(values))

    def _words(self, keys: Keys, given: Any) -> Iterator[tuple[Keys, str]]:
        for at, item in _items(keys, given):
            if not isinstance(item, str) or not item.strip() or "\0" in item:
                raise UsageError(f"{self._file.place(*at)} must be text in quotes.")
            yield at, item.strip()

    def _easyconfigs(self, keys: Keys, name: str) -> list[str]:
        """A name with no folder may be one that EasyBuild ships."""
        name = os.path.expanduser(name)
        path = self._file.path.parent.absolute() / name
        found = (
            [name] if os.path.exists(path) else sorted(glob.glob(name, root_dir=self._folder, recursive=True))
        )
        if not found and (os.sep in name or glob.has_magic(name)):
            error = missing("easyconfig", path)
            raise UsageError(f"In {self._file.place(*keys)}: {error.message}", error.remedy)
        return [os.path.normpath(os.path.join(self._folder, each)) for each in found] or [name]


def _items(keys: Keys, given: Any) -> list[tuple[Keys, Any]]:
    """One value stands for a list of one."""
    if isinstance(given, list):
        return [((*keys, number), item) for number, item in enumerate(given)]
    return [(keys, given)]
