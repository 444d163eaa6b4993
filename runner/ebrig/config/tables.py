"""Checking a table of a settings file, so that each complaint has its place."""

from collections.abc import Collection
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError

from ebrig.config.toml import Keys, TomlFile
from ebrig.errors import UsageError, unknown
from ebrig.model.options import first_complaint

_Model = TypeVar("_Model", bound=BaseModel)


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
