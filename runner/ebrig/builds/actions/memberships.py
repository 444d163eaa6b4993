"""The groups that a build's own code may test for. Its key says which of those the caller is in."""

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from ebrig.core.host import machine
from ebrig.core.plan import PlannedNode
from ebrig.easybuild.easyconfig import without_comments
from ebrig.easybuild.tasks import AgentTasks

_CODE = ("easyconfig", "hooks", "easyblock")
_COMMAND = r"""\bid\W+-\w*G|\bgetent\b|[('"`]groups\b"""
_ASKING = re.compile(rf"\bgrp\b|getgroup|{_COMMAND}".encode())
_LISTING = re.compile(rf"getgrall|getgrgid|{_COMMAND}")


def tested_by(node: PlannedNode, tasks: AgentTasks, names: Iterable[str]) -> list[str]:
    """If its code asks about groups: those that it or a variable spells out, or all if it can list them."""
    if not (names := [name for name in names if name != "root"]):
        return []
    paths = (tasks.on_host(each.source or "") for each in node.own_files.values() if each.kind in _CODE)
    contents = list(map(Path.read_bytes, filter(None, paths)))
    code = "\n".join(map(_code, contents)) if any(map(_ASKING.search, contents)) else ""
    if not _ASKING.search(code.encode("latin-1")):
        return []
    # The agent reports a lookup by name, but nobody sees what a list is compared with.
    can_list = _LISTING.search(code) or ("getgroup" in code and "getgrnam" not in code)
    private = machine.user_name()  # no two users share that group, and a build has it under another name
    return [
        name
        for name in names
        if (can_list and name != private) or name in tasks.variables.values() or _is_named(name, code)
    ]


def _is_named(name: str, code: str) -> bool:
    name = re.escape(name.encode().decode("latin-1"))
    return bool(re.search(rf"""['"]{name}['"]|({_COMMAND}).*\b{name}\b""", code))


_code = cache(without_comments)
