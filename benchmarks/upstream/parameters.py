"""The parameters of an easyconfig, worked out from its text. It is never run."""

import ast
import warnings
from contextlib import suppress
from typing import Any

UNKNOWN = object()  # the value of a parameter that only running the file would give
_SUFFIXES = ("tar.gz", "tar.bz2", "tar.xz", "tgz", "zip")
_STEMS = {
    "SOURCE": "%(name)s-%(version)s",
    "SOURCELOWER": "%(namelower)s-%(version)s",
    "VERSION": "%(version)s",
    "V_VERSION": "v%(version)s",
}
_CONSTANTS = {"SYSTEM": {"name": "system", "version": "system"}} | {
    f"{constant}_{suffix.upper().replace('.', '_')}": f"{stem}.{suffix}"
    for constant, stem in _STEMS.items()
    for suffix in _SUFFIXES
}
_METHODS = ("join", "lower", "replace", "split", "upper")


def read(text: str) -> dict[str, Any]:
    """Raises SyntaxError if the text is not Python."""
    with warnings.catch_warnings(action="ignore"):
        statements = ast.parse(text).body
    values: dict[str, Any] = dict(_CONSTANTS)
    for statement in statements:
        for node in ast.walk(statement):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
                values[node.id] = _assigned(statement, values)
    return values


def file_name(entry: Any, values: dict[str, Any]) -> str:
    """The name of the file that an entry of `sources` or `patches` stands for."""
    if isinstance(entry, dict):
        entry = entry.get("filename") or entry["name"]
    name, version = values["name"], values["version"]
    templates = {"name": name, "namelower": name.lower(), "version": version}
    templates |= zip(("version_major", "version_minor"), version.split("."), strict=False)
    templates["version_major_minor"] = ".".join(version.split(".")[:2])
    return str((entry if isinstance(entry, str) else entry[0]) % templates)


def _assigned(statement: ast.stmt, values: dict[str, Any]) -> Any:
    with suppress(LookupError, TypeError, ValueError):
        match statement:
            case ast.Assign([ast.Name()], value):
                return _value(value, values)
            case ast.AugAssign(ast.Name() as target, operator, value):
                return _value(ast.BinOp(target, operator, value), values)
    return UNKNOWN


def _value(node: ast.expr, values: dict[str, Any]) -> Any:
    def of(part: ast.expr | None) -> Any:
        return part and _value(part, values)

    match node:
        case ast.Name(name) if values[name] is not UNKNOWN:
            return values[name]
        case ast.List(items):
            return list(map(of, items))
        case ast.Tuple(items):
            return tuple(map(of, items))
        case ast.Dict(keys, items):
            return dict(zip(map(of, keys), map(of, items), strict=True))
        case ast.JoinedStr(parts):
            return "".join(str(of(part)) for part in parts)
        case ast.FormattedValue(part, -1, None):
            return of(part)
        case ast.BinOp(left, ast.Mod(), right):
            return of(left) % of(right)
        case ast.BinOp(left, ast.Add(), right):
            return of(left) + of(right)
        case ast.Subscript(whole, index):
            return of(whole)[of(index)]
        case ast.Slice(lower, upper, step):
            return slice(of(lower), of(upper), of(step))
        case ast.Call(ast.Attribute(text, method), arguments, []) if method in _METHODS:
            return getattr(str, method)(of(text), *map(of, arguments))
    return ast.literal_eval(node)
