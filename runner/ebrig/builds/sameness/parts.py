"""Taking apart the files that hold others: compressed files, archives and ELF files."""

import bz2
import calendar
import gzip
import io
import lzma
import struct
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from typing import IO, NamedTuple

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

_MOST_UNPACKED = 256 << 20
_COMPRESSIONS: dict[bytes, Callable[[IO[bytes]], io.BufferedIOBase]] = {
    b"\x1f\x8b": lambda file: gzip.GzipFile(fileobj=file),
    b"BZh": bz2.BZ2File,
    b"\xfd7zXZ": lzma.LZMAFile,
}
# These are hashes of the other sections.
_DERIVED_SECTIONS = (".note.gnu.build-id", ".gnu_debuglink")
_AR_START, _AR_HEADER = b"!<arch>\n", struct.Struct("16s12s12s8s10s2s")
_DAMAGE = (ELFError, EOFError, OSError, RuntimeError, ValueError, struct.error, zlib.error)
_DAMAGE_OF_ARCHIVES = (lzma.LZMAError, tarfile.TarError, zipfile.BadZipFile)


class Part(NamedTuple):
    name: str  # as in "the member a.o"
    content: bytes
    time: float = 0
    owner: object = None


def parts_of(content: bytes) -> list[Part]:
    """There are none in a plain file, or in one that is damaged or unpacks to too much."""
    parts, room = [], _MOST_UNPACKED
    try:
        for part in _parts(content):
            if (room := room - len(part.content)) <= 0:
                return []
            parts.append(part)
    except (*_DAMAGE, *_DAMAGE_OF_ARCHIVES):
        return []
    return parts


def _parts(content: bytes) -> Iterator[Part]:
    file = io.BytesIO(content)
    if start := next(filter(content.startswith, _COMPRESSIONS), None):
        time = int.from_bytes(content[4:8], "little") if start == b"\x1f\x8b" else 0
        yield Part("the compressed content", _COMPRESSIONS[start](file).read(_MOST_UNPACKED), time)
    elif content.startswith(b"\x7fELF"):
        for section in ELFFile(file).iter_sections():
            if section.name not in _DERIVED_SECTIONS and section["sh_type"] != "SHT_NOBITS":
                is_small = section.data_size < _MOST_UNPACKED
                yield Part(f"the section {section.name}", section.data() if is_small else b"")
    elif content.startswith(b"PK\3\4"):
        with zipfile.ZipFile(file) as archive:
            for info in archive.infolist():
                text = archive.open(info).read(_MOST_UNPACKED)
                yield Part(f"the member {info.filename}", text, calendar.timegm(info.date_time))
    elif content[257:262] == b"ustar":
        with tarfile.open(fileobj=file, mode="r:") as tar:
            for each in tar:
                data = tar.extractfile(each) if each.isfile() else None
                text = data.read(_MOST_UNPACKED) if data else each.linkname.encode(errors="replace")
                yield Part(f"the member {each.name}", text, each.mtime, (each.uid, each.gid, each.uname))
    elif file.read(len(_AR_START)) == _AR_START:
        yield from _static_library(file)


def _static_library(file: io.BytesIO) -> Iterator[Part]:
    long_names = b""
    while header := file.read(_AR_HEADER.size):
        name, time, owner, _, size, _ = _AR_HEADER.unpack(header)
        content, name = file.read(abs(int(size))), name.strip()
        file.seek(len(content) % 2, io.SEEK_CUR)
        if name == b"//":
            long_names = content
        elif name == b"/":  # the index, whose content follows from the members
            yield Part("the index", b"", int(time))
        else:
            name = (
                long_names[int(name[1:]) :].partition(b"\n")[0]
                if name[1:].isdigit() and name[:1] == b"/"
                else name
            )
            yield Part(f"the member {name.rstrip(b'/').decode(errors='replace')}", content, int(time), owner)
