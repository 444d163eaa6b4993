"""An easyconfig as people save or paste it. It is parsed here, but never run."""

import ast
import codecs
import io
import re
import tokenize
import warnings

from ebrig.core.pasted_text import as_written

# These two tell Python and EasyBuild how to read the rest.
_MEANINGFUL_COMMENT = re.compile(r"coding[:=]|EASYCONFIGFORMAT")


def readable(content: bytes) -> bytes:
    """What EasyBuild is given in its place. One that is valid Python stays as it is."""
    # EasyBuild fails on the byte-order mark that Windows editors add.
    content = content.removeprefix(codecs.BOM_UTF8)
    cleaned = as_written(content.decode(errors="surrogateescape")).encode(errors="surrogateescape")
    is_damaged = cleaned.strip() != content.strip() and not _parses(content) and _parses(cleaned)
    return cleaned if is_damaged else content


def without_comments(content: bytes) -> str:
    """And without blank lines. It is cut from the text, as Python's releases differ in their tokens."""
    lines = io.StringIO(content.decode("latin-1"), newline=None).readlines()
    try:
        tokens = list(tokenize.generate_tokens(iter(lines).__next__))
    except (tokenize.TokenError, SyntaxError, ValueError):
        return "".join(lines)
    for kind, text, (row, column), _, _ in reversed(tokens):
        is_comment = kind == tokenize.COMMENT and not _MEANINGFUL_COMMENT.search(text)
        if is_comment or (kind in (tokenize.NL, tokenize.NEWLINE) and row <= len(lines)):
            code = lines[row - 1][:column].rstrip()
            lines[row - 1] = code and f"{code}\n"
    return "".join(lines)


def _parses(content: bytes) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            ast.parse(content)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return True
