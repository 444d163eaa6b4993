"""On which system an installation was built, by the record of ebrig install or by EasyBuild's test report."""

import json
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel

from ebrig.core.errors import UsageError
from ebrig.core.report import System
from ebrig.reports import parsing


class BuiltOn(BaseModel):
    os: str | None  # its name in the catalogue
    arch: str
    glibc: str | None


def record_beside(installation: Path) -> Path:
    return installation.with_name(f".ebrig.{installation.name}.json")


def system_of(installation: Path) -> System | None:
    with suppress(OSError, ValueError, KeyError, TypeError):
        ours = BuiltOn.model_validate(json.loads(record_beside(installation).read_bytes())["built_on"])
        name, _, version = (ours.os or "").rpartition("-")
        return System(os_name=name or None, os_version=version or None, arch=ours.arch, glibc=ours.glibc)
    for path in sorted(installation.glob("easybuild/*test_report.md"))[-1:]:
        with suppress(OSError, UsageError):
            return parsing.parse(path.read_text(errors="replace"))[0].system
    return None
