"""The headers of GNU tar's format. Python's tarfile spends longer on them than zstd does on the content."""

import struct
from collections.abc import Callable
from typing import NamedTuple

BLOCK = 512
END = bytes(2 * BLOCK)
FILE, HARD_LINK, LINK, FOLDER = b"0", b"1", b"2", b"5"

_LONG_NAME, _LONG_TARGET, _PAX = b"L", b"K", b"x"
_LONGEST_EXTENSION = 1 << 16
_NAME_FIELD = 100
# Name, mode, owners, size, time, checksum, kind, link target, magic, and ustar's start of a long name.
_FIELDS = struct.Struct("100s8s16s12s12s8sc100s8s80x155s12x")
_OWNERS = b"0000000\0" * 2
_LARGEST_NUMBER = 8**11 - 1
_GNU, _USTAR = b"ustar  \0", b"ustar\x0000"
_BLANK_CHECKSUM = b" " * 8


class Member(NamedTuple):
    name: bytes
    kind: bytes
    mode: int
    size: int = 0
    target: bytes = b""
    time: int = 0


def padding(size: int) -> int:
    return -size % BLOCK


def encode(member: Member) -> bytes:
    """The owner is root."""
    blocks = b""
    for kind, text in ((_LONG_TARGET, member.target), (_LONG_NAME, member.name)):
        if len(text) > _NAME_FIELD:
            size = len(text) + 1
            blocks += (
                _block(Member(b"././@LongLink", kind, 0, size, time=member.time))
                + text
                + bytes(1 + padding(size))
            )
    return blocks + _block(member)


def _block(member: Member) -> bytes:
    name, kind, mode, size, target, time = member
    length = b"%011o" % size if size <= _LARGEST_NUMBER else b"\x80" + size.to_bytes(11)
    moment = b"%011o" % min(max(time, 0), _LARGEST_NUMBER)
    fields = (name, b"%07o" % mode, _OWNERS, length, moment, _BLANK_CHECKSUM, kind, target, _GNU, b"")
    block = _FIELDS.pack(*fields)
    return b"%b%06o\0 %b" % (block[:148], _sum(block), block[156:])


def decode(read: Callable[[int], bytes]) -> Member | None:
    """The next member, or None at the end. Raises ValueError on what is not a header."""
    given: dict[bytes, bytes] = {}
    while (block := read(BLOCK)) != END[:BLOCK]:
        name, mode, _, length, time, checksum, kind, target, magic, start = _FIELDS.unpack(block)
        if magic not in (_GNU, _USTAR) or _number(checksum) != _sum(block) - sum(checksum) + 256:
            raise ValueError("it has something else where a tar header should be")
        size = _number(length)
        if kind not in (_LONG_NAME, _LONG_TARGET, _PAX):
            whole = b"%b/%b" % (_text(start), name) if magic == _USTAR and start[0] else name
            size = abs(int(given.get(b"size", size)))
            name, target = given.get(b"path", whole), given.get(b"linkpath", target)
            moment = 0 if time[0] & 0x80 else _number(time)
            return Member(_text(name), kind.strip(b"\0") or FILE, _number(mode), size, _text(target), moment)
        if size > _LONGEST_EXTENSION or len(given) > 64:
            raise ValueError("it has a tar header of absurd size")
        text = read(size + padding(size))[:size]
        given |= _records(text) if kind == _PAX else {b"path" if kind == _LONG_NAME else b"linkpath": text}
    return None


def _records(text: bytes) -> dict[bytes, bytes]:
    records = {}
    while text:
        digits = text.partition(b" ")[0]
        key, _, value = text[len(digits) + 1 : int(digits) - 1].partition(b"=")
        if int(digits) <= len(digits) or key.startswith(b"GNU.sparse"):
            raise ValueError("it has a tar header that ebrig does not read")
        records[key], text = value, text[int(digits) :]
    return records


def _sum(block: bytes) -> int:
    return sum(block.translate(None, b"\0"))


def _text(field: bytes) -> bytes:
    return field.partition(b"\0")[0]


def _number(field: bytes) -> int:
    return int.from_bytes(field[1:]) if field[0] == 0x80 else abs(int(field.strip(b"\0 ") or b"0", 8))
