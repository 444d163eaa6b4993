"""A file that says how far a build has come, and what its steps left in EasyBuild's memory.

Only the agent reads it, in the same image. So it is in Python's own format for plain values.
"""

import marshal
import os

from agent.hints import Any, List, Record

_FORMAT = 2  # of marshal; later ones give equal values different bytes
# EasyBuild sets these again by itself.
_NOT_KEPT = ("current_step", "ext_instances", "cached_build_env")


def read(path):
    # type: (str) -> List[Record]
    records = []
    with open(path, "rb") as file:
        try:
            while True:
                records.append(marshal.load(file))
        except (EOFError, ValueError, TypeError):  # the last may be cut short
            return records


def write(path, records, mode="ab"):
    # type: (str, List[Record], str) -> None
    try:
        content = b"".join(marshal.dumps(record) for record in records)
    except ValueError:
        content, mode = b"", "wb"  # no record is better than one with a gap
    try:
        with open(path, mode) as file:
            file.write(content)
    except (IOError, OSError):
        pass  # a full disk is the build's to report


class State(object):
    """What a step can change besides files."""

    def __init__(self, block):
        # type: (Any) -> None
        kept = (name for name in vars(block) if name not in _NOT_KEPT)
        self._attributes = {name: _frozen(vars(block)[name]) for name in kept}
        self._parameters = {name: _frozen(entry[0]) for name, entry in block.cfg._config.items()}
        self._templates = {name: _frozen(value) for name, value in (block.cfg.template_values or {}).items()}
        self._environment = dict(os.environ)

    def changes_since(self, before):
        # type: (State) -> Record
        return {
            "attributes": _differing(self._attributes, before._attributes),
            "parameters": _differing(self._parameters, before._parameters),
            "templates": _differing(self._templates, before._templates),
            "environment": _differing(self._environment, before._environment),
            "unset": sorted(set(before._environment) - set(self._environment)),
        }


def objects_in(changes):
    # type: (Record) -> List[str]
    """The names of the changed values that could not be kept."""
    values = dict(changes["attributes"], **changes["parameters"])
    return sorted(name for name, value in values.items() if not isinstance(value, bytes))


def restore(block, changes):
    # type: (Any, Record) -> None
    for name, value in changes["attributes"].items():
        if isinstance(value, bytes):
            vars(block)[name] = marshal.loads(value)
    for name, value in changes["parameters"].items():
        if isinstance(value, bytes) and name in block.cfg._config:
            block.cfg._config[name][0] = marshal.loads(value)
    for name, value in changes["templates"].items():
        if isinstance(value, bytes):
            block.cfg.template_values[name] = marshal.loads(value)
    os.environ.update(changes["environment"])
    for name in changes["unset"]:
        os.environ.pop(name, None)


def _frozen(value):
    # type: (Any) -> Any
    try:
        return marshal.dumps(value, _FORMAT)
    except ValueError:
        return id(value)


def _differing(new, old):
    # type: (Record, Record) -> Record
    return {name: value for name, value in new.items() if old.get(name) != value}
