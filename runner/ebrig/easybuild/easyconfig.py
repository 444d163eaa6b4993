"""The text of an easyconfig, a hooks file or an easyblock. It is parsed here, but never run."""

import ast
import codecs
import io
import re
import tokenize
import warnings
from collections.abc import Iterator
from pathlib import Path

from ebrig.core.files.hashing import text_digest
from ebrig.core.pasted_text import damage_in

_IMPORT = re.compile(r"^\s*(?:from\s+([\w.]+)\s+)?import\s+(\([^)]*|.*)", re.MULTILINE)


def readable(content: bytes) -> bytes:
    """EasyBuild fails on the byte-order mark that Windows editors add."""
    return content.removeprefix(codecs.BOM_UTF8)


def code_digest(content: bytes) -> str:
    return text_digest(without_comments(readable(content)))


def syntax_fault(content: bytes) -> str | None:
    """A sentence that names the line and the cause, if this is not Python."""
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse(content)
    except SyntaxError as error:
        text = content.decode(errors="replace")
        # A space after a backslash, or a typographic quote, is reported on its own line.
        return damage_in(text, error.lineno) or f"Line {error.lineno} is not valid Python: {error.msg}."
    except (ValueError, RecursionError, MemoryError):
        pass
    return None


def helpers_of(file: Path) -> list[Path]:
    """The modules and packages beside a Python file that it imports, directly or not."""
    found = [file]
    for each in found:
        if each.suffix == ".py":
            for name in _imported_names(each.read_bytes()):
                beside = [file.parent / f"{name}.py", *_package(file.parent / name)]
                found += [path for path in beside if path.is_file() and path not in found]
    return found[1:]


def _package(folder: Path) -> list[Path]:
    return sorted(folder.rglob("*.py")) if (folder / "__init__.py").is_file() else []


def _imported_names(content: bytes) -> Iterator[str]:
    for package, names in _IMPORT.findall(without_comments(content)):
        tops = re.findall(r"(?<![\w.])(\w+)", package.strip(".") or names)
        yield from (name for name in tops if name != "easybuild")


def without_comments(content: bytes) -> str:
    """And without blank lines. It is cut from the text, as Python's releases differ in their tokens."""
    lines = io.StringIO(content.decode("latin-1"), newline=None).readlines()
    try:
        tokens = list(tokenize.generate_tokens(iter(lines).__next__))
    except (tokenize.TokenError, SyntaxError, ValueError):
        return "".join(lines)
    for kind, text, (row, column), _, _ in reversed(tokens):
        # These two tell Python and EasyBuild how to read the rest.
        has_meaning = "EASYCONFIGFORMAT" in text or (row <= 2 and re.search("coding[:=]", text))
        if (kind == tokenize.COMMENT and not has_meaning) or (
            kind in (tokenize.NL, tokenize.NEWLINE) and row <= len(lines)
        ):
            code = lines[row - 1][:column].rstrip()
            lines[row - 1] = code and f"{code}\n"
    return "".join(lines)
