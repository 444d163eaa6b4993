"""What an easyconfig names, read from its syntax without running it. A doubtful case counts as named."""

import ast
import fnmatch
import glob
import re
import warnings
from collections.abc import Iterator
from functools import cached_property
from pathlib import PurePosixPath

_ANY = "\0"  # stands for a part of a text that only running the file would tell
_FIELD = re.compile(r"%\((\w+)\)s")
_POSITIONAL = re.compile(r"%%|%[sd]|\{\d*\}")
_LONGEST = 500


class Outline:
    def __init__(self, source: bytes) -> None:
        self._source = source
        try:
            with warnings.catch_warnings(action="ignore"):  # old ones have escapes that Python now frowns on
                self._tree: ast.Module | None = ast.parse(source)
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            self._tree = None
        self._values: dict[str, str] = {}
        self._assigned: dict[str, ast.expr] = {}
        for statement in self._tree.body if self._tree else []:
            match statement:
                case ast.Assign([ast.Name(name)], value):
                    self._values[name], self._assigned[name] = self._text(value), value
        self.name = self._values.get("name", "")

    def names(self, file: str, exactly: bool) -> bool:
        """Whether it names a patch or a source of this name."""
        if not self._tree:
            return file.encode(errors="replace") in self._source
        if exactly or file in self._file_names:
            return file in self._file_names
        suffix = PurePosixPath(file).suffix
        return bool(suffix) and any(each.endswith(suffix) and _fits(each, file) for each in self._file_names)

    def needs(self, other: "Outline") -> bool:
        """As a dependency or as its toolchain."""
        if not other.name or other.name.encode() not in self._source:
            return False
        if not self._tree:
            return True
        version, suffix = other._parameter("version"), other._parameter("versionsuffix")
        if (own := self._toolchain) and own[0] == other.name and _fits(own[1], version + suffix):
            return True
        for node in ast.walk(self._tree):
            if isinstance(node, ast.Tuple | ast.List) and len(node.elts) > 1:
                name, wanted, wanted_suffix, *_ = *(self._filled(self._text(e)) for e in node.elts[:3]), ""
                toolchain = self._as_toolchain(node.elts[3]) if node.elts[3:] else self._toolchain
                may_use = name == other.name and _may_hold(toolchain, other._toolchain)
                if may_use and _fits(wanted, version) and _fits(wanted_suffix, suffix):
                    return True
        return "multi_deps" in self._assigned and version.encode() in self._source

    @cached_property
    def _file_names(self) -> set[str]:
        assert self._tree
        names = set(map(self._filled, self._texts(self._tree)))
        if "exts_list" in self._assigned:  # there, %(name)s is each extension's own
            names |= {_FIELD.sub(_ANY, text) for text in self._texts(self._assigned["exts_list"])}
        return {name.rpartition("/")[2] for name in names}

    @cached_property
    def _toolchain(self) -> tuple[str, str] | None:
        return self._as_toolchain(self._assigned.get("toolchain"))

    def _as_toolchain(self, node: ast.expr | None) -> tuple[str, str] | None:
        """None for the system's."""
        match node:
            case None | ast.Name("SYSTEM") | ast.Constant(True):
                return None
            case ast.Dict(keys, values):
                table = {self._text(key): self._text(value) for key, value in zip(keys, values, strict=True)}
                name, version = table.get("name", _ANY), table.get("version", _ANY)
            case ast.Tuple([first, second]):
                name, version = self._text(first), self._text(second)
            case _:
                name = version = _ANY
        return None if name in ("system", "dummy") else (name, version)

    def _parameter(self, name: str) -> str:
        return self._filled(self._values.get(name, ""))

    def _filled(self, text: str) -> str:
        """With EasyBuild's templates filled in."""
        values = {"namelower": self.name.lower(), "versionsuffix": "", **self._values}
        return _FIELD.sub(_ANY, _FIELD.sub(lambda field: values.get(field[1], _ANY), text))

    def _texts(self, top: ast.AST) -> Iterator[str]:
        return (self._text(node) for node in ast.walk(top) if isinstance(node, ast.expr))

    def _text(self, node: ast.AST | None) -> str:
        match node:
            case ast.Constant(str(text)):
                return text[:_LONGEST]
            case ast.Name(name):
                return self._values.get(name, _ANY)
            case ast.FormattedValue(value):
                return self._text(value)
            case ast.JoinedStr(parts):
                return "".join(map(self._text, parts))[:_LONGEST]
            case ast.BinOp(left, ast.Add(), right):
                return (self._text(left) + self._text(right))[:_LONGEST]
            case ast.BinOp(form, ast.Mod(), ast.Tuple(values)) | ast.Call(
                ast.Attribute(form, "format"), values
            ):
                return self._formatted(form, values)
            case ast.BinOp(form, ast.Mod(), value):
                return self._formatted(form, [value])
        return _ANY

    def _formatted(self, form: ast.expr, values: list[ast.expr]) -> str:
        texts = map(self._text, values)
        filled = _POSITIONAL.sub(lambda mark: "%" if mark[0] == "%%" else next(texts, _ANY), self._text(form))
        return filled[:_LONGEST]


def _may_hold(toolchain: tuple[str, str] | None, part: tuple[str, str] | None) -> bool:
    """What a toolchain is made of is not written here, but it holds no other version of itself."""
    if not toolchain or not part:
        return not part
    is_same_kind = toolchain[0].removesuffix("core") == part[0].removesuffix("core")
    return not is_same_kind or _fits(f"{part[1]}{_ANY}", toolchain[1])


def _fits(pattern: str, text: str) -> bool:
    return _ANY in text or fnmatch.fnmatchcase(text, "*".join(map(glob.escape, pattern.split(_ANY))))
