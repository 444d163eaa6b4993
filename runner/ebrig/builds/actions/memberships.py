"""The groups that a build's own code may test for. Its key says which of those the caller is in."""

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from ebrig.core.plan import PlannedNode
from ebrig.easybuild.easyconfig import without_comments
from ebrig.easybuild.tasks import AgentTasks

_CODE = ("easyconfig", "hooks", "easyblock")
_COMMAND = r"""\bid\W+-\w*G|\bgetent\b|[('"`]groups\b"""
_ASKING = re.compile(rf"\bgrp\b|getgroup|{_COMMAND}".encode())


def named_by(node: PlannedNode, tasks: AgentTasks, names: Iterable[str]) -> list[str]:
    """Those that its code or a variable spells out, if that code asks about groups at all."""
    if not (names := [name for name in names if name != "root"]):
        return []
    paths = (tasks.on_host(each.source or "") for each in node.own_files.values() if each.kind in _CODE)
    contents = list(map(Path.read_bytes, filter(None, paths)))
    code = "\n".join(map(_code, contents)) if any(map(_ASKING.search, contents)) else ""
    if not _ASKING.search(code.encode("latin-1")):
        return []
    return [name for name in names if name in tasks.variables.values() or _is_named(name, code)]


def _is_named(name: str, code: str) -> bool:
    name = re.escape(name.encode().decode("latin-1"))
    return bool(re.search(rf"""['"]{name}['"]|({_COMMAND}).*\b{name}\b""", code))


_code = cache(without_comments)
