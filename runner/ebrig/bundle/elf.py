"""What the dynamic loader reads in an ELF file."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import IO, Any

from elftools.elf.constants import VER_FLAGS
from elftools.elf.dynamic import Dynamic, DynamicSegment
from elftools.elf.elffile import ELFFile
from elftools.elf.enums import ENUM_DT_FLAGS_1
from elftools.elf.gnuversions import GNUVerDefSection, GNUVerNeedSection
from elftools.elf.sections import StringTableSection
from elftools.elf.segments import InterpSegment

MAGIC = b"\x7fELF"
# All three are 64-bit and little-endian.
_MACHINES = {"EM_X86_64": "x86_64", "EM_AARCH64": "aarch64", "EM_PPC64": "ppc64le"}
_MOST_VERSIONS = 1 << 15  # a symbol has 15 bits for the number of its version


@dataclass
class Elf:
    arch: str
    is_program: bool = False
    interpreter: str | None = None
    needed: dict[str, list[str]] = field(default_factory=dict)  # each library, with its symbol versions
    defined: list[str] = field(default_factory=list)  # symbol versions
    rpath: str = ""
    runpath: str = ""


def read(file: IO[bytes]) -> Elf | None:
    """None for all that a loader of ours would not take: other formats and machines, objects, debug data."""
    try:
        return _facts_of(_WithoutSections(file))
    except Exception:  # on a damaged file, pyelftools raises errors of every kind
        return None


def of_file(path: Path) -> Elf | None:
    """Only a regular file is opened: merely opening a device may set it going."""
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return None
    with path.open("rb") as file:
        return read(file)


class _WithoutSections(ELFFile):
    """The loader ignores them, and pyelftools would parse their large hash tables to open a segment."""

    def iter_sections(self, type: str | None = None) -> Iterator[Any]:
        return iter(())


def _facts_of(file: ELFFile) -> Elf | None:
    if file.elfclass != 64 or not file.little_endian or file["e_type"] not in ("ET_EXEC", "ET_DYN"):
        return None
    elf = Elf(_MACHINES[file["e_machine"]], is_program=file["e_type"] == "ET_EXEC")
    segments = list(file.iter_segments())
    for segment in segments:
        if isinstance(segment, InterpSegment) and segment["p_filesz"]:
            elf.interpreter = segment.get_interp_name()
    for segment in segments:
        if isinstance(segment, DynamicSegment):
            _add_dynamic_facts(elf, file, segment)
            break
    return elf


def _add_dynamic_facts(elf: Elf, file: ELFFile, segment: DynamicSegment) -> None:
    def table(address: Any, count: int = 0) -> Any:
        """As the header of a section, which is what pyelftools reads a table by."""
        place = {"sh_offset": next(file.address_offsets(address)), "sh_info": count}
        return place | {"sh_flags": 0, "sh_size": 0, "sh_addralign": 0}

    # The segment's own strings must be UTF-8, which a run path need not be.
    strings = StringTableSection(table(segment.get_table_offset("DT_STRTAB")[0]), "", file)
    tags = list(Dynamic(file.stream, file, strings, segment["p_offset"], empty=False).iter_tags())
    values = {tag["d_tag"]: tag["d_val"] for tag in tags}
    elf.needed = {strings.get_string(tag["d_val"]): [] for tag in tags if tag["d_tag"] == "DT_NEEDED"}
    elf.rpath = strings.get_string(values.get("DT_RPATH", 0))
    elf.runpath = strings.get_string(values.get("DT_RUNPATH", 0))
    is_pie = values.get("DT_FLAGS_1", 0) & ENUM_DT_FLAGS_1["DF_1_PIE"]
    elf.is_program |= bool(is_pie or (elf.interpreter and "DT_SONAME" not in values))
    if "DT_VERNEED" in values:
        needs = GNUVerNeedSection(table(values["DT_VERNEED"], values["DT_VERNEEDNUM"]), "", file, strings)
        count = 0
        for library, versions in needs.iter_versions():
            if (count := count + library["vn_cnt"]) > _MOST_VERSIONS:
                raise ValueError("its versions never end")
            required = (each.name for each in versions if not each["vna_flags"] & VER_FLAGS.VER_FLG_WEAK)
            elf.needed[str(library.name)] = sorted(required)
    if "DT_VERDEF" in values:
        header = table(values["DT_VERDEF"], min(values["DT_VERDEFNUM"], _MOST_VERSIONS))
        definitions = GNUVerDefSection(header, "", file, strings)
        elf.defined = [next(names).name for _, names in definitions.iter_versions()]
