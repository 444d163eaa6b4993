"""The base of ebrig's data classes, and reading one that was stored as JSON."""

import json
from typing import Any, Self, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError

from ebrig.core.errors import UsageError

_Stored = TypeVar("_Stored", bound=BaseModel)


class Model(BaseModel):
    # A command uses few of the models, and building all their validators would slow every start.
    model_config = ConfigDict(defer_build=True)

    def replace(self, **changes: Any) -> Self:
        """A copy with these fields changed. They are not validated."""
        return self.model_copy(update=changes)


def first_complaint(error: ValidationError) -> tuple[list[str], str]:
    """Where the first wrong value is, and what is wrong with it."""
    first = error.errors()[0]
    reason = first["msg"].removeprefix("Value error, ")
    if first["type"] not in ("value_error", "missing"):
        reason += f", not {first['input']!r}."
    return list(map(str, first["loc"])), reason


def parse_json(text: str | bytes, origin: str, remedy: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{origin} is damaged, or is not JSON: {error}.", remedy) from None


def load_stored(
    model: type[_Stored], document: Any, origin: str, remedy: str, version_field: str = ""
) -> _Stored:
    """The document may come from anyone. The default of its `version_field` is the newest format known."""
    if version_field:
        version, newest = (
            document.get(version_field) if isinstance(document, dict) else None,
            model.model_fields[version_field].default,
        )
        if not isinstance(version, int):
            raise UsageError(
                f"{origin} is damaged, or is not a {model.__name__.lower()}: it has no {version_field}.",
                remedy,
            )
        if version > newest:
            message = f"{origin} has format version {version}, and this ebrig reads up to {newest}."
            raise UsageError(message, "Upgrade ebrig.")
    try:
        return model.model_validate(document)
    except ValidationError as error:
        place, reason = first_complaint(error)
        where = f", at {'.'.join(place)}" if place else ""
        raise UsageError(
            f"{origin} is damaged or unsafe{where}: {reason[:300].rstrip('.')}.", remedy
        ) from None
