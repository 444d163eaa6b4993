"""Putting the easyconfigs of a row and their sources where both sides find them."""

import shutil
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ebrig.core.files.trees import remove_tree
from real_stack.debian import SourceArchive
from upstream.selection import BLOCK, Easyconfig

_SUITES = ("bullseye", "bookworm", "trixie")
_TOY_EASYBLOCKS = ("t/toy.py", "l/libtoy.py", "generic/toy_extension.py")


@dataclass(frozen=True)
class Row:
    name: str
    folder: Path  # for its inputs and its results
    easyconfigs: Sequence[Easyconfig]
    sources: Path
    easyblocks: Sequence[Path] = ()

    @property
    def files(self) -> Path:
        return self.folder / "easyconfigs"

    @property
    def names(self) -> list[str]:
        return [each.file_name for each in self.easyconfigs]

    def origin_of(self, build: str) -> str:
        """The easyconfig that a build of ebrig's comes from. It names each block after its module."""
        if build in self.names:
            return build
        with_blocks = (each for each in self.easyconfigs if BLOCK.search(each.text))
        return next((each.file_name for each in with_blocks if build.startswith(f"{each.name}-")), build)

    def eb_arguments(self, files: Path) -> list[str]:
        """`files` is where that side sees this row's files."""
        listed = ",".join(str(files / path.name) for path in self.easyblocks)
        return [f"--include-easyblocks={listed}"] if listed else []

    def write(self) -> None:
        remove_tree(self.files)
        self.files.mkdir(parents=True)
        for each in self.easyconfigs:
            (self.files / each.file_name).write_text(each.text)
        for path in [*self.easyblocks, *(path for each in self.easyconfigs for path in each.beside)]:
            shutil.copyfile(path, self.files / path.name)


def toy_row(folder: Path, easyconfigs: Sequence[Easyconfig], sandbox: Path) -> Row:
    easyblocks = [sandbox / "easybuild/easyblocks" / name for name in _TOY_EASYBLOCKS]
    return Row("toy", folder / "toy", easyconfigs, sandbox / "sources", easyblocks)


class Originals:
    """Upstream's archives, as the releases of Debian have them."""

    def __init__(self, scratch: Path) -> None:
        archives = [SourceArchive(suite, scratch / suite) for suite in _SUITES]
        self._archive = archives[-1]
        self.addresses: dict[str, list[str]] = {}
        for digest, address in (pair for each in archives for pair in each.originals().items()):
            self.addresses.setdefault(digest, []).append(address)

    def fetch(self, easyconfig: Easyconfig, sources: Path) -> None:
        """A mirror may lack a file that its index lists, so the source can still be absent afterwards."""
        for address in dict.fromkeys(self.addresses[easyconfig.sha256]):
            if not (path := sources / easyconfig.source).exists():
                print(f"Fetching {easyconfig.source}", file=sys.stderr)
                with suppress(subprocess.CalledProcessError):
                    self._archive.fetch(address, f"SHA256:{easyconfig.sha256}", path)
