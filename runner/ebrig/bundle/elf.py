"""What the dynamic loader reads in an ELF file. pyelftools takes 4 ms for each, and a stack has thousands."""

import os
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from ebrig.bundle.manifest import as_name

MAGIC = b"\x7fELF"
# All three are 64-bit and little-endian.
_MACHINES = {62: "x86_64", 183: "aarch64", 21: "ppc64le"}
_EXECUTABLE, _SHARED = 2, 3
_LOAD, _DYNAMIC, _INTERPRETER = 1, 2, 3
_NEEDED, _STRINGS, _SONAME, _RPATH, _RUNPATH = 1, 5, 14, 15, 29
_FLAGS, _DEFINITIONS, _REQUIREMENTS = 0x6FFFFFFB, 0x6FFFFFFC, 0x6FFFFFFE
_IS_PIE, _IS_WEAK = 0x08000000, 2
_LONGEST = 1 << 16


@dataclass
class Elf:
    arch: str
    is_program: bool = False
    interpreter: str | None = None
    needed: dict[str, list[str]] = field(default_factory=dict)  # each library, with its symbol versions
    defined: list[str] = field(default_factory=list)  # symbol versions
    rpath: str = ""
    runpath: str = ""


def read(descriptor: int) -> Elf | None:
    """None for all that a loader of ours would not take: other formats and machines, objects, debug data."""
    try:
        return _Reader(descriptor).read()
    except (struct.error, KeyError, ValueError, OverflowError, OSError):
        return None


def of_file(path: Path) -> Elf | None:
    """Only a regular file is opened: merely opening a device may set it going."""
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return None
    with path.open("rb") as file:
        return read(file.fileno())


class _Reader:
    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._loaded: list[tuple[int, int, int]] = []
        self._strings = 0
        self._reads = 0

    def read(self) -> Elf | None:
        start, kind, machine, table, count = self._fields("<6s10xHH12xQ16xH", 0)
        if start != MAGIC + b"\x02\x01" or kind not in (_EXECUTABLE, _SHARED):
            return None
        elf = Elf(_MACHINES[machine], is_program=kind == _EXECUTABLE)
        entries: list[tuple[int, int]] = []
        for segment, offset, address, size in struct.iter_unpack("<I4xQQ8xQ16x", self._at(table, 56 * count)):
            if segment == _LOAD:
                self._loaded.append((address, size, offset))
            elif segment == _INTERPRETER and size:
                elf.interpreter = self._text(offset)
            elif segment == _DYNAMIC:
                entries = list(struct.iter_unpack("<QQ", self._at(offset, min(size, _LONGEST))))
                entries = entries[: [tag for tag, _ in entries].index(0)]
        if tags := dict(entries):
            self._strings = self._offset_of(tags[_STRINGS])
            elf.needed = {self._name(value): [] for tag, value in entries if tag == _NEEDED}
            elf.rpath, elf.runpath = (self._name(tags[t]) if t in tags else "" for t in (_RPATH, _RUNPATH))
            elf.is_program |= bool(tags.get(_FLAGS, 0) & _IS_PIE or (elf.interpreter and _SONAME not in tags))
            self._add_versions(elf, tags)
        return elf

    def _add_versions(self, elf: Elf, tags: dict[int, int]) -> None:
        if _REQUIREMENTS in tags:
            for offset, (library, first) in self._chain("<4xIII", self._offset_of(tags[_REQUIREMENTS])):
                wanted = (fields for _, fields in self._chain("<4xH2xII", offset + first))
                versions = sorted(self._name(name) for flags, name in wanted if not flags & _IS_WEAK)
                elf.needed[self._name(library)] = versions
        if _DEFINITIONS in tags:
            for offset, (first,) in self._chain("<12xII", self._offset_of(tags[_DEFINITIONS])):
                elf.defined.append(self._name(self._fields("<I", offset + first)[0]))

    def _chain(self, layout: str, offset: int) -> Iterator[tuple[int, list[int]]]:
        """Records whose last field is the distance to the next."""
        distance = 1
        while distance:
            *fields, distance = self._fields(layout, offset)
            yield offset, fields
            offset += distance

    def _offset_of(self, address: int) -> int:
        for start, size, offset in self._loaded:
            if start <= address < start + size:
                return offset + address - start
        raise ValueError("not in the file")

    def _name(self, index: int) -> str:
        return self._text(self._strings + index)

    def _text(self, offset: int) -> str:
        data = self._at(offset, 256)
        data = data if b"\0" in data else self._at(offset, 16 * _LONGEST)
        return as_name(data[: data.index(b"\0")])

    def _fields(self, layout: str, offset: int) -> tuple:  # type: ignore[type-arg]
        return struct.unpack(layout, self._at(offset, struct.calcsize(layout)))

    def _at(self, offset: int, size: int) -> bytes:
        self._reads += 1
        if self._reads > _LONGEST:
            raise ValueError("its tables never end")
        return os.pread(self._descriptor, size, offset)
