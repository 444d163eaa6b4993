"""A user's TOML file. Each complaint about it names the key."""

import re
import tomllib
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar

from pydantic import BaseModel, ValidationError

from ebrig.core.errors import UsageError, unknown
from ebrig.core.files.reading import read_text
from ebrig.core.model import first_complaint
from ebrig.core.pasted_text import damage_in

Keys = Sequence[str | int]  # the way from the top of a file to one of its values
_Model = TypeVar("_Model", bound=BaseModel)


@dataclass(frozen=True)
class TomlFile:
    path: Path
    document: dict[str, Any]

    @classmethod
    def read(cls, path: Path, what: str = "settings file") -> Self:
        text = read_text(what, path)
        try:
            return cls(path, tomllib.loads(text, parse_float=str))  # version 8.10 is not 8.1
        except (ValueError, RecursionError) as error:
            line = re.search(r"at line (\d+)", str(error))
            remedy = (
                damage_in(text, int(line[1]) if line else None) or 'Write each setting as name = "value".'
            )
            raise UsageError(f"{path} is not valid TOML: {error}.", remedy) from None

    @property
    def name(self) -> str:
        return "standard input" if str(self.path) == "-" else str(self.path)

    def place(self, *keys: str | int) -> str:
        """Such as `entry 2 of matrix.os in ebrig.toml`."""
        number = next((key for key in keys if isinstance(key, int)), None)
        names = [str(key) for key in (keys if number is None else keys[: keys.index(number)])]
        entry = "" if number is None else f"entry {number + 1} of "
        return f"{entry}{'.'.join(names)} in {self.name}" if names else self.name


def table_at(file: TomlFile, keys: Keys, value: Any, allowed: Collection[str]) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise UsageError(f"{file.place(*keys)} must be a table.", f"Its keys are: {', '.join(allowed)}.")
    for name in value:
        if name not in allowed:
            raise unknown("key", name, allowed, file.place(*keys))
    return value


def validated(model: type[_Model], file: TomlFile, keys: Keys, table: dict[str, Any]) -> dict[str, Any]:
    """Those of the table's keys that are fields of the model."""
    values = {name: value for name, value in table.items() if name in model.model_fields}
    try:
        checked = model.model_validate(values, context={"folder": file.path.parent})
    except ValidationError as error:
        where, reason = first_complaint(error)
        raise UsageError(f"{file.place(*keys, where[0])}: {reason}") from None
    return {name: getattr(checked, name) for name in values}
