"""Finding the few lines of a huge log that match any of many patterns, in bounded memory."""

import codecs
import lzma
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path

from ebrig.core.errors import UsageError
from ebrig.core.files.reading import missing
from ebrig.core.files.trees import open_regular
from ebrig.core.text import printable

_BLOCK = 1 << 20
_REACH = 2000  # how much of a line counts, on either side of the text that was found
NEARBY_BYTES = 1 << 16
_MOST_HITS_A_BLOCK = 10_000  # for one pattern
_COLOURS = re.compile(rb"\x1b\[[0-9;]*[mK]")
# What CI services and quoting put in front of a line.
_MARGIN = re.compile(rb"\n(?:\d{4}-\d\d-\d\dT[\d:.]+Z (?:\d\d[OE][ +])?|(?:> )+)")


@dataclass(frozen=True)
class Hit:
    number: int  # of the pattern
    match: re.Match[str]
    block: bytes
    start: int
    end: int

    def lines(self, after: int) -> list[str]:
        following = self.block[self.end + 1 : self.end + 1 + after * _REACH].split(b"\n")[:after]
        return [line for line in [self.match.string, *map(_tidy, following)] if line]

    def text_before(self, earlier_blocks: bytes) -> bytes:
        own = self.block[max(0, self.start - NEARBY_BYTES) : self.start]
        return own if len(own) == NEARBY_BYTES else earlier_blocks[len(own) - NEARBY_BYTES :] + own

    def text_after(self) -> bytes:
        return self.block[self.end : self.end + NEARBY_BYTES]


def sign_of(pattern: str) -> str:
    """The longest text that every match holds. The pattern may have alternatives only inside groups."""
    plain = re.sub(r"\\[a-zA-Z]|\\(.)", lambda m: chr(0xE000 + ord(m[1])) if m[1] else "\0", pattern)
    plain = re.sub(r"\[.*?\]", "\0", re.sub(r"^\^(\(\?P<\w+>)?(/*)", r"\n\2\1", plain))
    while "(" in plain:
        plain = re.sub(r"\([^()]*\)", "\0", plain)
    if "|" in plain:
        raise ValueError(f"{pattern} has an alternative outside any group")
    longest = max(re.split(r".[?*]|.\{.*?\}|[\0.^$+?]", plain), key=len)
    return "".join(chr(ord(letter) % 0xE000) for letter in longest)


class Scanner:
    """Looks for each pattern's sign in whole blocks, and tries the pattern only on the lines that have it."""

    def __init__(self, patterns: Sequence[str], harmless: Sequence[str]) -> None:
        self._patterns = [re.compile(pattern) for pattern in patterns]
        self._signs = [sign_of(pattern).encode() for pattern in patterns]
        self._harmless = re.compile("|".join(harmless))
        self._match = lru_cache(maxsize=4096)(self._match_line)
        self._automaton = None
        if find_spec("ahocorasick_rs"):  # twenty times as fast as looking for one sign after another
            from ahocorasick_rs import BytesAhoCorasick, Implementation

            self._automaton = BytesAhoCorasick(self._signs, implementation=Implementation.DFA)

    def hits(self, block: bytes) -> Iterator[Hit]:
        """In the order of the lines."""
        block = _plain(block)
        counts: Counter[int] = Counter()
        line_ends: dict[int, int] = {}
        for number, sign_start, _ in self._occurrences(block):
            position = sign_start + 1  # a sign may start with the newline before its line
            if counts[number] >= _MOST_HITS_A_BLOCK or position <= line_ends.get(number, 0):
                continue
            earliest, end = max(0, position - _REACH), block.find(b"\n", position, position + _REACH)
            start = block.rfind(b"\n", earliest, position) + 1 or earliest
            line_ends[number] = end = position + _REACH if end < 0 else end
            if match := self._match(number, block[start:end]):
                counts[number] += 1
                yield Hit(number, match, block, start, end)

    def _occurrences(self, block: bytes) -> list[tuple[int, int, int]]:
        if self._automaton:
            return self._automaton.find_matches_as_indexes(block, overlapping=True)
        found = [
            (number, *match.span())
            for number, sign in enumerate(self._signs)
            if sign in block
            for match in re.finditer(re.escape(sign), block)
        ]
        return sorted(found, key=lambda occurrence: occurrence[2])

    def _match_line(self, number: int, line: bytes) -> re.Match[str] | None:
        match = self._patterns[number].search(_tidy(line))
        return match if match and not self._harmless.search(match.string) else None


def whole_lines(chunks: Iterable[bytes]) -> Iterator[bytes]:
    """Blocks that end where a line does, unless the line is endless."""
    held = b""
    for chunk in chunks:
        held += chunk
        end = held.rfind(b"\n") + 1 or (len(held) - _REACH if len(held) > _BLOCK else 0)
        if end and len(held) >= _BLOCK:
            yield held[:end]
            held = held[end:]
    if held:
        yield held


def lines_of(text: bytes) -> list[str]:
    """Those that are not blank."""
    return [line for line in map(_tidy, _plain(text).split(b"\n")) if line]


def blocks_of(path: Path) -> Iterator[bytes]:
    """Of a file that a container wrote."""
    if file := open_regular(path):
        with file:
            yield from iter(lambda: file.read(_BLOCK), b"")


def blocks_of_log(path: Path) -> Iterator[bytes]:
    """Of a user's log, compressed or not. A path of `-` is standard input."""
    from xopen import xopen

    try:
        with xopen(str(path), "rb", threads=0) as file:
            if (start := file.read(_BLOCK)).startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                raise UsageError(f"The log {path} is in UTF-16.", "Save it as UTF-8.")
            yield start
            yield from iter(lambda: file.read(_BLOCK), b"")
    except FileNotFoundError:
        raise missing("log", path.absolute()) from None
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        raise UsageError(f"Cannot read the log {path}: {error}.", "Check that it was copied whole.") from None


def _plain(block: bytes) -> bytes:
    block = b"\n" + block.removeprefix(codecs.BOM_UTF8).replace("\N{NO-BREAK SPACE}".encode(), b" ")
    block = block.replace("n\N{RIGHT SINGLE QUOTATION MARK}t ".encode(), b"n't ")  # as an editor leaves it
    if b"\x1b" in block:
        block = _COLOURS.sub(b"", block)
    return _MARGIN.sub(b"\n", block) if _MARGIN.search(block, 0, 10 * _REACH) else block


def _tidy(line: bytes) -> str:
    return printable(line.decode(errors="replace")).rstrip()
