"""Module files: what they say, and the same in the other of the two languages."""

import os
import posixpath
import re
from collections.abc import Container, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from ebrig.bundle.manifest import LARGEST_MODULES, as_bytes, as_name
from ebrig.bundle.modulefiles import from_lua, from_tcl, to_lua, to_tcl
from ebrig.bundle.modulefiles.statements import Call, If, Parsed, Statement, Value

LUA = ".lua"
_TCL_START = b"#%Module"


@dataclass
class Facts:
    root: str | None = None
    loads: list[str] = field(default_factory=list)
    library_path: list[str] = field(default_factory=list)


def is_shared(path: str) -> bool:
    """All versions of a name have their aliases in one file."""
    return posixpath.basename(path).removesuffix(LUA) == ".modulerc"


def joined(earlier: bytes, later: bytes) -> bytes:
    """Two texts of a shared file. A later text that says nothing new changes nothing."""
    known, lines = set(earlier.splitlines()), later.splitlines()
    if not earlier or known.issuperset(lines):
        return earlier or later
    # A guard over several lines stays whole.
    added = [line for line in lines if line not in known or line.strip() == b"}"]
    return b"\n".join([earlier.rstrip(b"\n"), *added, b""])


def in_both_languages(path: str, content: bytes) -> tuple[dict[str, bytes], list[str]]:
    """The files that stand for this one, and the statements that only the Lua of them has."""
    if path.endswith(LUA):
        tcl, lacking = to_tcl.render(_parse(path, content))
        return {path: content, path.removesuffix(LUA): as_bytes(tcl)}, lacking
    if not content.startswith(_TCL_START):
        return {path: content}, []
    lua = to_lua.render(_parse(path, content))
    # Only Lmod and the newest Environment Modules know this command.
    plain = re.sub(
        r"(?m)^(\s*)depends-on (\S+)$", lambda m: m[1] + to_tcl.guarded_load(m[2]), as_name(content)
    )
    return {path: as_bytes(plain)} | ({path + LUA: as_bytes(lua)} if lua else {}), []


def links_in_both_languages(links: Mapping[str, str], files: Container[str], prefix: str) -> dict[str, str]:
    """EasyBuild links to each module from the folder of its class, and may mark one as the default."""
    both = dict(links)
    for path, target in links.items():
        place = posixpath.join(prefix, posixpath.dirname(path), target).removeprefix(f"{prefix}/")
        if _twin(place) in files and posixpath.basename(path) == "default":
            both[path] = target.removesuffix(LUA)  # Lmod still takes the Lua of that version
        elif _twin(place) in files:
            both.setdefault(_twin(path), _twin(target))
    return both


def _twin(path: str) -> str:
    return path.removesuffix(LUA) if path.endswith(LUA) else path + LUA


def file_of(module_file: Path) -> Path | None:
    """In whichever language it is there."""
    stem = str(module_file).removesuffix(LUA)
    return next((Path(path) for path in (stem + LUA, stem) if os.path.isfile(path)), None)


def facts_at(module_file: Path) -> Facts:
    facts, variables = Facts(), dict[Value, str | None]()
    path = file_of(module_file)
    if not path or not os.access(path, os.R_OK) or path.stat().st_size > LARGEST_MODULES:
        return facts

    def text(value: Value) -> str | None:
        match value:
            case Call("variable", (name,)):
                return variables.get(name)
            case Call(".." | "pathJoin" as joiner, parts) if None not in (texts := list(map(text, parts))):
                return ("" if joiner == ".." else "/").join(map(str, texts))
        return value if isinstance(value, str) else None

    for command in _calls(statement for _, statement in _parse(path.name, path.read_bytes())):
        match command:
            case Call("local", (name, value)):
                variables[name] = text(value)
            case Call("load" | "depends_on" | "always_load", names):
                facts.loads += filter(None, map(text, names))
            case Call("prepend_path" | "append_path" | "setenv", ("LD_LIBRARY_PATH", value, *_)):
                at = len(facts.library_path) if command.name == "append_path" else 0
                facts.library_path[at:at] = filter(None, (text(value) or "").split(":"))
    facts.root = variables.get("root")
    return facts


def _parse(path: str, content: bytes) -> Parsed:
    return (from_lua.parse if path.endswith(LUA) else from_tcl.parse)(as_name(content))


def _calls(statements: Iterable[Statement | None]) -> Iterator[Call]:
    for statement in statements:
        if isinstance(statement, If):
            yield from _calls([*statement.then, *statement.otherwise])
        elif statement:
            yield statement
