"""Reading the catalogue in containers/os."""

import tomllib
from collections.abc import Iterator

from pydantic import BaseModel, ConfigDict

from ebrig.errors import UsageError, unknown
from ebrig.host import machine
from ebrig.resources import CATALOGUE


class OperatingSystem(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    id: str
    title: str
    distribution: str  # ID in os-release
    release: str
    base: str
    architectures: tuple[str, ...]
    package_manager: str
    suite: str | None = None  # for --bootstrap
    packages: tuple[str, ...]
    release_packages: tuple[str, ...] = ()
    modules_tool: str


class Catalogue:
    def __init__(self) -> None:
        self.systems = {system.id: system for system in _shipped()}

    def get(self, name: str, where: str = "") -> OperatingSystem:
        if name not in self.systems:
            raise unknown("OS", name, self.systems, where)
        return self.systems[name]

    def host(self) -> OperatingSystem:
        release = machine.os_release()
        name = f"{release.get('ID')}-{release.get('VERSION_ID')}"
        if name not in self.systems:
            raise UsageError(
                f"This host's OS, {release.get('PRETTY_NAME', 'unknown')}, is not in the catalogue.",
                f"Choose one with --os: {', '.join(self.systems)}.",
            )
        return self.systems[name]


def _shipped() -> Iterator[OperatingSystem]:
    """A file is a family: its top-level keys are the defaults of its systems."""
    for path in sorted(CATALOGUE.glob("*.toml")):
        family = tomllib.loads(path.read_text(encoding="utf-8"))
        for name, entry in family.pop("systems").items():
            yield OperatingSystem(id=name, **family | entry)
