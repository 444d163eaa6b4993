"""Python's bytecode records its source's time, which differs by run, and which a bundle fixes."""

import os
from contextlib import suppress

from ebrig.easybuild.layout import SOURCE_DATE_EPOCH

SUFFIXES = (".pyc", ".pyo")
_FIRST_WITH_FLAGS = range(3392, 20000)  # the magic numbers of Python 3.7 and later


def with_fixed_time(start: bytes, path: bytes) -> bytes:
    """Bytecode that was fresh stays so, and what was stale stays stale."""
    folder, name = os.path.split(path)
    is_in_cache = os.path.basename(folder) == b"__pycache__"
    source = b"%b/../%b.py" % (folder, name.partition(b".")[0]) if is_in_cache else path[:-1]
    fresh = None
    with suppress(OSError):
        fresh = int(os.stat(source).st_mtime)
    return _retimed(start, fresh, SOURCE_DATE_EPOCH, otherwise=0)


def as_installed(content: bytes, time: int) -> bytes:
    """For an installation whose files all get this time."""
    return _retimed(content, SOURCE_DATE_EPOCH, time)


def as_in_a_bundle(start: bytes, time: int) -> bytes:
    """The reverse, for an installed file of this time."""
    return _retimed(start, time, SOURCE_DATE_EPOCH)


def _retimed(start: bytes, old: int | None, new: int, otherwise: int | None = None) -> bytes:
    has_flags = int.from_bytes(start[:2], "little") in _FIRST_WITH_FLAGS
    if len(start) < 12 or start[2:4] != b"\r\n" or (has_flags and start[4] & 1):  # it records a hash instead
        return start
    at = 8 if has_flags else 4
    time = new if int.from_bytes(start[at : at + 4], "little") == old else otherwise
    return start if time is None else start[:at] + time.to_bytes(4, "little") + start[at + 4 :]
