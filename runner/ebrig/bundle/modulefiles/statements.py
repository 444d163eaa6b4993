"""A module file as data, in the terms of Lmod's functions. It is only ever read, never run."""

from dataclasses import dataclass, field


class Untranslatable(Exception):
    """Beyond the part of Lua or Tcl that EasyBuild and ordinary footers use."""


@dataclass(frozen=True)
class Call:
    """Also an operator, `variable`, `local`, `nil`, and `table` with its keys and values in turn."""

    name: str
    arguments: "tuple[Value, ...]" = ()


Value = str | Call


@dataclass(frozen=True)
class If:
    condition: Value
    then: "list[Statement]"
    otherwise: "list[Statement]" = field(default_factory=list)


Statement = Call | If
# Each statement of the top level with its text; None for one that was not understood.
Parsed = list[tuple[str, Statement | None]]


def call(name: str, *arguments: Value) -> Call:
    return Call(name, arguments)


def indented(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]
