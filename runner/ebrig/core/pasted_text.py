"""Undoing what a web page, a chat or a mail does to a file. Every line keeps its number."""

import itertools
import re
from collections.abc import Sequence

_FENCE = re.compile(r"\s*(```|~~~)[\w-]*\s*")
# No key or parameter starts with a capital.
_PROSE = re.compile(r"""(?:[A-Z](?:(?!\"\"\"|''')[^=\[\]{}])*|--|\s*)""")
_SENTENCE = re.compile(r".*[,.:!?]|\S+ \S+ \S.*")


def plain_lines(text: str) -> str:
    """With ordinary spaces and line ends."""
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\N{NO-BREAK SPACE}", " ")


def as_typed(text: str) -> str:
    """With the dashes and quotes that an editor has made typographic. Before a word, a dash was two."""
    text = re.sub(r"(?<![^\s=`(])-?[\u2013\u2014](?=[a-z])", "--", text)
    text = re.sub(r"[\u2010-\u2015\u2212]|(?<= )--(?= Linux )", "-", text)
    return re.sub(r"[\u201c-\u201f]", '"', re.sub(r"[\u2018-\u201b]", "'", text))


def as_written(text: str) -> str:
    """The easyconfig, easystack or settings in a text, without a code fence or the words around them."""
    lines = [line.rstrip(" \t") for line in plain_lines(text).split("\n")]
    fences = [number for number, line in enumerate(lines) if _FENCE.fullmatch(line)]
    if len(fences) == 2:
        first, end = fences[0] + 1, fences[1]
    else:
        first, end = _length_of_prose(lines), len(lines) - _length_of_prose(lines[::-1])
    return "\n".join([*[""] * first, *lines[first:end], ""])


def _length_of_prose(lines: Sequence[str]) -> int:
    prose = list(itertools.takewhile(_PROSE.fullmatch, lines))
    # A word or two alone may be a setting that lacks its equals sign.
    return len(prose) if any(map(_SENTENCE.fullmatch, prose)) else 0
