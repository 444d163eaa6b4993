"""The variables that modules set when they were built, for an image that cannot load them."""

from collections.abc import Iterable, Sequence
from typing import Annotated

from pydantic import Field, TypeAdapter, ValidationError

from ebrig.bundle import modulefiles
from ebrig.bundle.manifest import LARGEST_MODULES, Software, Text, on_disk
from ebrig.bundle.verify.subject import Mountable
from ebrig.core.files.trees import read_regular

Variables = dict[str, str | list[str]]  # a list has the entries that go in front of a search path

FILE = "easybuild/ebrig-environment.json"  # the agent writes it
_FORMAT = TypeAdapter(dict[Annotated[str, Field(pattern=r"^[A-Za-z_]\w*$")], Text | list[Text]])


def of(subject: Mountable, software: Software) -> Variables | None:
    """None if its build recorded none. An alias has those of the module that it stands for."""
    manifest = subject.manifest
    real = [each for each in manifest.closure(software) if modulefiles.is_packed(manifest, each)]
    path = f"{manifest.place_of(real[-1])}/{FILE}" if real else ""
    if path not in manifest.files:
        return None
    try:
        return _FORMAT.validate_json(read_regular(subject.folder / on_disk(path), LARGEST_MODULES))
    except ValidationError:
        return None


def merged(environments: Iterable[Variables]) -> Variables | None:
    """As if they were loaded in this order. None if they need two versions of one software."""
    result: Variables = {}
    for variables in environments:
        for name, value in variables.items():
            earlier = result.get(name, value)
            if name.startswith("EBROOT") and earlier != value:
                return None
            if isinstance(value, list) and isinstance(earlier, list):
                result[name] = list(dict.fromkeys(value + earlier))
            else:
                result[name] = value
    return result


def as_task(variables: Variables) -> dict[str, Sequence[str]]:
    """For check.sh."""
    texts = {name: value for name, value in variables.items() if isinstance(value, str)}
    lists = {name: value for name, value in variables.items() if isinstance(value, list) and value}
    return {
        "variables": [f"{name}={value}" for name, value in texts.items()],
        "search-paths": [f"{name}={':'.join(entries)}" for name, entries in lists.items()],
    }
