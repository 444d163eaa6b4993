"""An easyconfig as people save or paste it. It is parsed here, but never run."""

import ast
import codecs
import warnings

from ebrig.core.pasted_text import as_written


def readable(content: bytes) -> bytes:
    """What EasyBuild is given in its place. One that is valid Python stays as it is."""
    # EasyBuild fails on the byte-order mark that Windows editors add.
    content = content.removeprefix(codecs.BOM_UTF8)
    cleaned = as_written(content.decode(errors="surrogateescape")).encode(errors="surrogateescape")
    is_damaged = cleaned.strip() != content.strip() and not _parses(content) and _parses(cleaned)
    return cleaned if is_damaged else content


def _parses(content: bytes) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse(content)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return True
