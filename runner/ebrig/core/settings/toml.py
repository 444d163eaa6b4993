"""A user's TOML file. Each complaint about it names the line of the key or value."""

import bisect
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
    text: str
    document: dict[str, Any]

    @classmethod
    def read(cls, path: Path, what: str = "settings file") -> Self:
        text = read_text(what, path)
        try:
            return cls(path, text, _parse(text))
        except (ValueError, RecursionError) as error:
            line = re.search(r"at line (\d+)", str(error))
            remedy = (
                damage_in(text, int(line[1]) if line else None) or 'Write each setting as name = "value".'
            )
            raise UsageError(f"{path} is not valid TOML: {error}.", remedy) from None

    def place(self, *keys: str | int) -> str:
        """Such as `entry 2 of matrix.os (line 3 of ebrig.toml)`."""
        number = next((key for key in keys if isinstance(key, int)), None)
        names = [str(key) for key in (keys if number is None else keys[: keys.index(number)])]
        entry = "" if number is None else f"entry {number + 1} of "
        return f"{entry}{'.'.join(names)} ({self.where(*keys)})"

    def where(self, *keys: str | int) -> str:
        name = "standard input" if str(self.path) == "-" else self.path
        line = self._line(keys) or self._line(keys[:-1])
        return f"line {line} of {name}" if line else str(name)

    def _line(self, keys: Keys) -> int | None:
        """The parser keeps no positions, so find the mention of a word whose respelling moves the value."""
        value = _at(self.document, keys)
        if not keys or value is None:
            return None
        if isinstance(keys[-1], int) and isinstance(value, dict):
            return self._line([*keys, *value][: len(keys) + 1]) if value else None
        word = str(value if isinstance(keys[-1], int) else keys[-1])
        mention = re.compile(rf"(?<![\w-]){re.escape(word)}(?![\w-])")
        starts = [match.start() for match in mention.finditer(self.text)]

        def moves(last: int) -> bool:
            respelt = mention.sub(lambda match: match[0] + "0", self.text, count=last + 1)
            try:
                return bool(_at(_parse(respelt), keys) != value)
            except ValueError:
                return True

        first = bisect.bisect_left(range(len(starts)), True, key=moves)
        return self.text.count("\n", 0, starts[first]) + 1 if first < len(starts) else None


def _parse(text: str) -> dict[str, Any]:
    return tomllib.loads(text, parse_float=str)  # version 8.10 is not 8.1


def _at(value: Any, keys: Keys) -> Any:
    try:
        for key in keys:
            value = value[key]
    except (LookupError, TypeError):
        return None
    return value


def table_at(file: TomlFile, keys: Keys, value: Any, allowed: Collection[str]) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise UsageError(f"{file.place(*keys)} must be a table.", f"Its keys are: {', '.join(allowed)}.")
    for name in value:
        if name not in allowed:
            table = file.place(*keys).partition(" (")[0]
            raise unknown("key", name, allowed, f"{table} ({file.where(*keys, name)})")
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
