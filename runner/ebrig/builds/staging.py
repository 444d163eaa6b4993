"""Copying the user's files to plain paths.

Their folder is never mounted: it may be a home, and a space in its path breaks unpacking. The copy also
fixes what is built, whatever is edited during the hours that follow.
"""

import codecs
import glob
import hashlib
import os
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath

from ebrig.builds.targets import Target, is_mounted
from ebrig.easybuild import layout
from ebrig.easybuild.arguments import Argument
from ebrig.model.options import Options
from ebrig.model.plan import NamedFile, Node
from ebrig.model.text import plain_name
from ebrig.store.trees import copy_files, link_or_copy

# Where in a folder EasyBuild looks for a dependency's easyconfig.
_SEARCHED = ("", "*/", "?/*/")
_CHECKSUMS_FILE = "checksums.json"


class Stage:
    def __init__(self, root: Path, options: Options, targets: Sequence[Target]) -> None:
        self.root = root
        self._options = options
        self._origins: dict[str, Path] = {}
        self._digests: dict[str, str] = {}
        self._used: set[str] = set()
        own_folders = [folder for target in targets for folder in target.folders]
        searched = dict.fromkeys([*own_folders, *options.robot_path])
        self._folders = {folder: f"folder{number}" for number, folder in enumerate(searched)}
        for folder, name in self._folders.items():
            (root / name).mkdir(parents=True)
            for relative in _easyconfigs_in(folder):
                self._copy_text(folder / relative, f"{name}/{relative}")
        (root / "linked").mkdir(parents=True)

    @property
    def folders(self) -> list[str]:
        return [_in_container(name) for name in [*self._folders.values(), "linked"]]

    def easyconfig(self, target: Target) -> str:
        if target.path is None:
            return f"{layout.SHIPPED}/{target.shipped}"
        relative = f"{self._folders[target.folders[0]]}/{plain_name(target.name).removesuffix('.eb')}.eb"
        while self._origins.get(relative, target.path) != target.path:
            relative = relative.removesuffix(".eb") + "_.eb"
        return self._copy_text(target.path, relative)

    def argument(self, argument: Argument) -> Argument:
        """The argument with its files staged."""
        if not argument.files:
            return argument
        return Argument(argument.flag, ",".join(map(self._option_file, argument.files)))

    def generated(self, number: int) -> str:
        return _in_container(f"generated{number}")

    def add_generated(self, number: int, folder: Path) -> bool:
        """Take the easyconfigs that planning wrote. Returns whether there were any."""
        staged = self.root / f"generated{number}"
        copy_files(folder, staged)
        self._used.update(f"{staged.name}/{path.name}" for path in staged.iterdir())
        return any(staged.iterdir())

    def add_files_of(self, node: Node) -> None:
        """Stage the patches and sources that this easyconfig names, and no other file."""
        relative = node.path.removeprefix(f"{layout.INPUTS}/")
        beside = []
        if relative in self._origins:
            self._used.add(relative)
            beside = [(self._origins[relative].parent, str(PurePosixPath(relative).parent))]
        for file in filter(_is_plain, node.files):
            for folder, name in [*beside, *self._folders.items()]:
                for found in _places_of(file, folder):
                    self._add_file(folder / found, f"{name}/{found}", file)
            # These folders are mounted, where a link would lead nowhere.
            for folder in self._options.sources:
                for found in _places_of(file, folder):
                    if (folder / found).resolve() != folder.resolve() / found:
                        self._add_file(folder / found, f"linked/{found}", file)

    def origin(self, path: str) -> Path | None:
        """The user's file behind a path in the container."""
        return self._origins.get(path.removeprefix(f"{layout.INPUTS}/"))

    def digest(self, path: str) -> str | None:
        """The SHA-256 of that file as the user has it."""
        return self._digests.get(path.removeprefix(f"{layout.INPUTS}/"))

    def save_used(self, destination: Path) -> None:
        """Keep the easyconfigs, patches and hooks that the run used. Sources can be too large."""
        for relative in self._used:
            (destination / relative).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(self.root / relative, destination / relative)

    def _option_file(self, name: str) -> str:
        if is_mounted(name, self._options):
            return name
        path = Path(name)
        # The folder's name tells EasyBuild what kind of toolchain component a file is.
        ending = f"{plain_name(path.parent.name)}/{plain_name(path.name)}"
        number = 0
        while self._origins.get(relative := f"option{number}/{ending}", path) != path:
            number += 1
        self._used.add(relative)
        return self._copy_text(path, relative)

    def _copy_text(self, path: Path, relative: str) -> str:
        copy = self.root / relative
        copy.parent.mkdir(parents=True, exist_ok=True)
        content = path.read_bytes()
        # EasyBuild fails on the byte-order mark that Windows editors add.
        copy.write_bytes(content.removeprefix(codecs.BOM_UTF8))
        self._digests[relative] = hashlib.sha256(content).hexdigest()
        self._origins[relative] = path
        return _in_container(relative)

    def _add_file(self, path: Path, relative: str, file: NamedFile) -> None:
        copy = self.root / relative
        if copy.exists():
            return
        if file.is_patch:
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, copy)
            self._used.add(relative)
        else:
            link_or_copy(path, copy)


def _in_container(relative: str) -> str:
    return f"{layout.INPUTS}/{relative}"


def _easyconfigs_in(folder: Path) -> Iterator[str]:
    for place in _SEARCHED:
        for name in ("*.eb", _CHECKSUMS_FILE):
            yield from (
                found for found in glob.glob(place + name, root_dir=folder) if _readable(folder / found)
            )


def _is_plain(file: NamedFile) -> bool:
    """An easyconfig must not get at ../ or .ssh/ by naming them as sources."""
    parts = [*PurePosixPath(file.name).parts, *PurePosixPath(file.software).parts]
    return bool(file.name and file.software) and not any(part.startswith((".", "/")) for part in parts)


def _places_of(file: NamedFile, folder: Path) -> Iterator[PurePosixPath]:
    letter = file.software[0].lower()
    for parent in (f"{letter if letter.isalpha() else '0'}/{file.software}", file.software, ""):
        for subfolder in ("extensions", "packages", ""):
            if _readable(folder / (found := PurePosixPath(parent, subfolder, file.name))):
                yield found


def _readable(path: Path) -> bool:
    return os.path.isfile(path) and os.access(path, os.R_OK)
