"""Reading the catalogue in containers/os, and a site's additions to it."""

import fnmatch
import re
import string
import tomllib
from collections.abc import Iterable, Mapping
from functools import cache
from typing import Any

from pydantic import ValidationError

from ebrig.core.errors import UsageError, unknown
from ebrig.core.host import machine
from ebrig.core.model import first_complaint
from ebrig.core.request import SETTING_NAMES
from ebrig.core.resources import CATALOGUE
from ebrig.core.text import version_numbers
from ebrig.images.catalog.entry import OperatingSystem

_ARCHIVES = "archives.toml"
_OTHER_NAMES = {"alma": "almalinux", "rockylinux": "rocky", "redhat": "rhel"}
_OTHER_NAMES |= dict.fromkeys(["leap", "opensuse", "opensuseleap", "sles"], "opensuse-leap")
# What is true of one entry's own recipe is not true of another that extends it.
_NOT_INHERITED = ("id", "built_on")


@cache
def archives() -> dict[str, str]:
    return tomllib.loads((CATALOGUE / _ARCHIVES).read_text(encoding="utf-8"))


class Catalogue:
    def __init__(self, site_tables: Iterable[tuple[str, Mapping[str, Any], str]] = ()) -> None:
        """Each site table is a system's id, its fields, and the file that holds it; the weakest first."""
        self.systems: dict[str, OperatingSystem] = {}
        files = set(CATALOGUE.glob("*.toml")) - {CATALOGUE / _ARCHIVES}
        for path in sorted(
            files, key=lambda path: (path.stem.rstrip(string.digits), version_numbers(path.stem))
        ):
            document = tomllib.loads(path.read_text(encoding="utf-8"))
            for name, fields in document["systems"].items():
                self._add(name, fields if "extends" in fields else document["family"] | fields, path.name)
        tables = list(site_tables)
        # A new system first, since a weaker file may have settings for it too.
        for name, fields, origin in sorted(tables, key=lambda table: "extends" not in table[1]):
            if not fields:
                self.get(name, origin, exactly=True)
            else:
                self._add(name, {"extends": name, **fields}, origin)

    def get(self, name: str, where: str = "", exactly: bool = False) -> OperatingSystem:
        system = self.systems.get(name) or (None if exactly else self.systems.get(_as_id(name)))
        if system is None:
            error = unknown("OS", name, self.systems, where)
            hint = ' A new system needs a line such as extends = "rocky-9".' if exactly else ""
            raise UsageError(error.message, (self._same_release(name) or error.remedy) + hint)
        return system

    def _same_release(self, name: str) -> str | None:
        """To a user of RHEL 7.6, CentOS 7.6 is nearer than RHEL 8.6, however alike the names are."""
        distribution, _, release = _as_id(name).rpartition("-")
        kin = {system.uses_rpm for system in self.systems.values() if system.distribution == distribution}
        ids = [system.id for system in self.systems.values() if system.uses_rpm in kin]
        major = release.partition(".")[0]
        for pattern in (f"{distribution}-{major}", f"{distribution}-{major}.*", f"*-{release}", f"*-{major}"):
            if found := fnmatch.filter(ids, pattern):
                return f"Did you mean '{found[0]}'?"
        return None

    def host(self) -> OperatingSystem:
        release = machine.os_release()
        name = f"{release.get('ID')}-{release.get('VERSION_ID')}"
        if system := self.systems.get(name) or self.systems.get(name.partition(".")[0]):
            return system
        raise UsageError(
            f"This host's OS, {release.get('PRETTY_NAME', 'unknown')}, is not in the catalogue.",
            "Choose another with --os. To list them, run ebrig os.",
        )

    def check_exists(self, system: OperatingSystem, arch: str) -> None:
        if arch in system.architectures:
            return

        def distance(other: OperatingSystem) -> tuple[object, ...]:
            glibc_gap = abs(int(other.glibc.split(".")[1]) - int(system.glibc.split(".")[1]))
            differences = (other.distribution != system.distribution, other.release != system.release)
            return other.uses_rpm != system.uses_rpm, glibc_gap, *differences, other.note is not None

        nearest = min((other for other in self.systems.values() if arch in other.architectures), key=distance)
        raise UsageError(
            f"There is no {system.title} for {arch}, only for {' and '.join(system.architectures)}.",
            f"The nearest that exists for {arch} is --os {nearest.id}.",
        )

    def _add(self, name: str, fields: Mapping[str, Any], origin: str) -> None:
        where = f'[systems."{name}"] in {origin}'
        fields = dict(fields)
        inherited: dict[str, Any] = {}
        if parent := fields.pop("extends", None):
            inherited = self.get(str(parent), origin, exactly=True).model_dump(exclude=set(_NOT_INHERITED))
        for key in fields.keys() - OperatingSystem.model_fields.keys():
            raise unknown("setting", key, [*SETTING_NAMES, *OperatingSystem.model_fields, "extends"], where)
        try:
            self.systems[name] = OperatingSystem.model_validate({**inherited, **fields, "id": name})
        except ValidationError as error:
            place, reason = first_complaint(error)
            raise UsageError(f"{'.'.join(place)} of {where}: {reason}") from None


def _as_id(typed: str) -> str:
    """'CentOS 7', 'centos:7' and 'RHEL8' as people type them."""
    parts = re.fullmatch(r"\s*(\D+?)[\s:_-]*(\d[\d.]*)\s*", typed.lower())
    if not parts:
        return typed
    distribution = re.sub(r"[\s_-]", "", parts[1])
    return f"{_OTHER_NAMES.get(distribution, distribution)}-{parts[2]}"
