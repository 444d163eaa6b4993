"""What is verified: a bundle, or an installed tree. The checks know both by a manifest."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from ebrig.bundle.elf import Elf
from ebrig.bundle.manifest import Cpu, LibraryUse, Manifest, Software, on_disk
from ebrig.bundle.verify import libraries
from ebrig.bundle.verify.qemu import Emulator
from ebrig.core.container import Mount
from ebrig.core.report import Finding


class Subject:
    """As it stands, it is a bundle of which only the manifest is read. It may be staged under `root`."""

    noun = "bundle"

    def __init__(self, manifest: Manifest, root: Path | None = None) -> None:
        self.manifest, self._root = manifest, root

    def on_this_host(self, path: str) -> list[Path]:
        """Where a path may be."""
        return [*([self._root / on_disk(path).lstrip("/")] if self._root else []), Path(on_disk(path))]

    def uses_of(self, software: Software) -> Sequence[LibraryUse]:
        return self._uses[software.installation]

    def lacks(self, software: Software) -> bool:
        """It has the module alone."""
        return self.manifest.is_hollow(software)

    def cpu_of(self, software: Software) -> Cpu | None:
        return self.manifest.needs.cpu

    def easybuild_of(self, software: Software) -> str | None:
        return self.manifest.origin.easybuild

    @cached_property
    def _uses(self) -> dict[str | None, list[LibraryUse]]:
        return libraries.by_installation(self.manifest.needs.libraries, self.manifest)


class Mountable(Subject, ABC):
    """Its files are in a folder of this host, which a container gets at the prefix."""

    name: str
    folder: Path
    mounts: list[Mount]
    elves: dict[str, Elf]
    foreign: list[str]  # ELF files for another architecture
    outside_links: dict[str, str]
    provided: set[str]  # the modules that it leaves out, and that a stack has

    @property
    def programs(self) -> list[str]:
        files = self.manifest.files
        return [path for path, facts in self.elves.items() if facts.is_program and files[path].executable]

    @abstractmethod
    def emulating(self, software: Software, emulator: Emulator, scratch: Path) -> list[Mount]:
        """Makes the programs that this software may start run under qemu, given these further mounts."""


class Tree(Mountable, ABC):
    """An installed one."""

    noun = "tree"
    not_checked: list[str]  # modules
    findings: list[Finding]  # on what could not be checked
    arguments: list[str]  # that narrowed it
