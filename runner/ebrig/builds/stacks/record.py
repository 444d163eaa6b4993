"""How an installation was built, by the record of ebrig install or by EasyBuild's test report."""

import io
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from ebrig.core.errors import UsageError
from ebrig.core.files.hashing import short_digest
from ebrig.core.files.trees import open_regular
from ebrig.core.report import FileHash, System

_LONGEST_LINE = 256 << 20


class BuiltOn(BaseModel):
    os: str | None  # its name in the catalogue
    arch: str
    glibc: str | None


class Summary(BaseModel):
    """The first line of a record, which is read without the list of files. Earlier releases knew less."""

    built_on: BuiltOn | None = None
    key: str | None = None
    commit: str | None = None
    edited: bool = False
    installed_by: str | None = None
    installed_at: str | None = None
    os_libraries: list[str] | None = None
    sources: list[FileHash] = []
    patches: list[FileHash] = []
    hooks: list[str] | None = None  # the digests of their code
    image: str | None = None  # the digest of its packages

    def encode(self) -> str:
        """One JSON object. What a subclass adds is on the second line."""
        rest = self.model_dump()
        first = {name: rest.pop(name) for name in Summary.model_fields}
        return f"{json.dumps(first)[:-1]},\n{json.dumps(rest)[1:]}\n"


def record_beside(installation: Path) -> Path:
    return installation.with_name(f".ebrig.{installation.name}.json")


def is_rebuilt_by_eb(installation: Path) -> bool:
    """The record beside it is then of what it replaced. No bundle has reprod/, and a rebuild empties all."""
    folder = f"{installation}/easybuild"
    with suppress(OSError):
        has_reprod = os.path.isdir(f"{folder}/reprod")
        return has_reprod and not any(name.startswith("ebrig-") for name in os.listdir(folder))
    return False


def summary_beside(installation: Path) -> Summary | None:
    """The record of an earlier release is all in one line."""
    if is_rebuilt_by_eb(installation):
        return None
    with (
        suppress(ValueError, RecursionError),
        open_regular(record_beside(installation)) or io.BytesIO() as file,
    ):
        line = file.readline(_LONGEST_LINE).rstrip()
        return Summary.model_validate(json.loads(line[:-1] + b"}" if line.endswith(b",") else line))
    return None


def packages_digest(packages: Mapping[str, str]) -> str:
    return short_digest(json.dumps(packages, sort_keys=True))


def system_of(installation: Path) -> System | None:
    from ebrig.reports import parsing  # slow to load

    if (summary := summary_beside(installation)) and (ours := summary.built_on):
        name, _, version = (ours.os or "").rpartition("-")
        return System(os_name=name or None, os_version=version or None, arch=ours.arch, glibc=ours.glibc)
    for path in sorted(installation.glob("easybuild/*test_report.md"))[-1:]:
        with suppress(OSError, UsageError):
            return parsing.parse(path.read_text(errors="replace"))[0].system
    return None
