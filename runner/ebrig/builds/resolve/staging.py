"""Copying the user's files to plain paths.

Their folder is never mounted: it may be a home, and a space in its path breaks unpacking. The copy also
fixes what is built, whatever is edited during the hours that follow.
"""

import codecs
import glob
import hashlib
import os
import shutil
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path, PurePosixPath

from ebrig.builds.resolve.easyconfigs import RequestedEasyconfig, is_mounted
from ebrig.builds.resolve.source_search import SourceSearch, is_readable
from ebrig.core.files import outputs
from ebrig.core.files.hashing import file_digest, remembered_digest, text_digest
from ebrig.core.files.reading import read_bytes
from ebrig.core.files.trees import copy_files, link_or_copy
from ebrig.core.plan import NamedFile, PlannedNode
from ebrig.core.request import Options
from ebrig.core.settings import cache_directory
from ebrig.core.text import plain_name
from ebrig.easybuild import arguments, layout
from ebrig.easybuild.arguments import Argument
from ebrig.easybuild.easyconfig import readable
from ebrig.engines import identity

# Where in a folder EasyBuild looks for a dependency's easyconfig.
_SEARCHED = ("", "*/", "?/*/")
_CHECKSUMS_FILE = "checksums.json"
_MOST_SAVED_SOURCES = 32 << 20
_ALWAYS_READ_BELOW = 8 << 20


class StagedInputs:
    def __init__(
        self,
        root: Path,
        options: Options,
        targets: Sequence[RequestedEasyconfig],
        shipped: Path | None,
        last_resort: Sequence[Path] = (),
    ) -> None:
        self._shipped = shipped
        self._places = SourceSearch()
        self._copies: dict[tuple[str, NamedFile], list[Path]] = {}
        self._sources: dict[str, Path] = {}  # by where a run directory would keep each
        self.root = root
        self.content_digest = cache(self._content_digest)
        self._options = options
        self._origins: dict[str, Path] = {}
        self._digests: dict[str, str] = {}
        self._used: set[str] = set()
        own_folders = [folder for target in targets for folder in target.folders]
        trees = self._trees = [target.tree for target in targets if target.tree]
        searched = dict.fromkeys([*own_folders, *options.robot_path, *trees])
        self._folders = {folder: f"folder{number}" for number, folder in enumerate(searched)}
        self._last = {
            path: f"last{number}" for number, path in enumerate(last_resort) if path not in searched
        }
        self._easyconfigs: dict[str, list[Path]] = defaultdict(list)  # the user's own, by name
        self._originals: dict[Path, Path] = {}  # of the copies of patches and sources
        for folder, name in (self._folders | self._last).items():
            (root / name).mkdir(parents=True)
            for relative in _easyconfigs_in(folder):
                self._copy_text(folder / relative, f"{name}/{relative}")
                if folder in self._folders and folder not in trees:
                    self._easyconfigs[os.path.basename(relative)].append(folder / relative)
        (root / "linked").mkdir(parents=True)
        # EasyBuild needs the easyconfigs of a stack's toolchains, and in a hierarchy those of all of it.
        subdirs = {arguments.value_of(target.arguments, "subdir-software") for target in targets} - {None}
        places = [stack / str(name) for stack in options.stack[::-1] for name in subdirs or ["software"]]
        built_from = [path for place in places for path in place.glob("*/*/easybuild/*.eb")]
        for path in filter(is_readable, built_from):
            self._copy_text(path, f"stack/{path.name}")
        self.last_folders = list(
            map(_in_container, [*["stack"] * (root / "stack").exists(), *self._last.values()])
        )

    @property
    def folders(self) -> list[str]:
        return [_in_container(name) for name in [*self._folders.values(), "linked"]]

    def easyconfig(self, target: RequestedEasyconfig) -> str:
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
        for path in filter(Path.is_file, staged.iterdir()):
            self._used.add(f"{staged.name}/{path.name}")
            self._digests[f"{staged.name}/{path.name}"] = file_digest(path)
        return any(staged.iterdir())

    def add_files_of(self, node: PlannedNode) -> None:
        """Stage the patches and sources that this easyconfig names, and no other file."""
        relative = node.path.removeprefix(f"{layout.INPUTS}/")
        beside = []
        if relative in self._origins:
            self._used.add(relative)
            self._used |= {str(PurePosixPath(relative).with_name(_CHECKSUMS_FILE))} & self._origins.keys()
            beside = [(self._origins[relative].parent, str(PurePosixPath(relative).parent))]
        for file in node.files:
            copies = self._copies[node.id, file] = []
            # In the order in which EasyBuild looks.
            if own := node.path.startswith(layout.SHIPPED) and self.on_host(node.path):
                copies += [own.parent / found for found in self._places.of(file, own.parent)]
            copies += self._add_from([*beside, *self._folders.items()], file)
            if self._shipped:
                copies += [self._shipped / found for found in self._places.of(file, self._shipped)]
            for folder in self._options.sources:
                for found in self._places.of(file, folder):
                    copies.append(folder / found)
                    self._sources.setdefault(f"sources/{found}", folder / found)
                    # These folders are mounted, where a link would lead nowhere.
                    is_linked = (folder / found).resolve() != folder.resolve() / found
                    way = [folder / part for part in (Path(found), *Path(found).parents)]
                    if is_linked or any(identity.for_root_alone(part, depth=0) for part in way):
                        self._add_file(folder / found, f"linked/{found}", file)
            if not copies:
                copies += self._add_from(self._last.items(), file)

    def copies_of(self, node: PlannedNode, file: NamedFile) -> list[Path]:
        """Every file of that name that its build can find."""
        return self._copies[node.id, file]

    def originals_of(self, node: PlannedNode, file: NamedFile) -> list[Path]:
        """The same, as the user knows them. The build takes the first."""
        return [self._originals.get(copy, copy) for copy in self.copies_of(node, file)]

    def easyconfigs_named(self, name: str) -> list[Path]:
        return self._easyconfigs.get(name, [])

    def is_shipped(self, path: Path) -> bool:
        return any(path.is_relative_to(folder) for folder in [self._shipped, *self._trees] if folder)

    def on_host(self, path: str) -> Path | None:
        """What the container sees at this path, if it is a staged, shipped or mounted file."""
        mounted = [(mount.target, mount.source) for mount in self._options.mount]
        for inside, outside in [(layout.INPUTS, self.root), (layout.SHIPPED, self._shipped), *mounted]:
            if outside and PurePosixPath(path).is_relative_to(inside) and ".." not in path.split("/"):
                found = outside / PurePosixPath(path).relative_to(inside)
                return found if os.path.isfile(found) else None
        return None

    def _content_digest(self, path: Path) -> str:
        if path.stat().st_size < _ALWAYS_READ_BELOW or path.is_relative_to(self.root):
            return file_digest(path)
        return remembered_digest(path, cache_directory(self._options) / "digests")

    def digest_of_all(self) -> str:
        """Of every easyconfig and option file that planning can see."""
        return text_digest(*(part for pair in sorted(self._digests.items()) for part in pair))

    def origin(self, path: str) -> Path | None:
        """The user's file behind a path in the container."""
        return self._origins.get(path.removeprefix(f"{layout.INPUTS}/"))

    def digest(self, path: str) -> str | None:
        """The SHA-256 of that file as the user has it."""
        known = self._digests.get(path.removeprefix(f"{layout.INPUTS}/"))
        return known or (file_digest(found) if (found := self.on_host(path)) else None)

    def save_used(self, destination: Path) -> None:
        """Keep the easyconfigs, patches and hooks that the run used, and the smallest of its sources."""
        saved = {relative: self.root / relative for relative in self._used}
        room = _MOST_SAVED_SOURCES
        for relative, path in sorted(self._sources.items(), key=lambda pair: pair[1].stat().st_size):
            if (room := room - path.stat().st_size) >= 0:
                saved[relative] = path
        for relative, path in saved.items():
            (copy := destination / relative).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path, copy)
            copy.chmod(copy.stat().st_mode | path.stat().st_mode & 0o100)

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
        is_easyconfig = relative.endswith(".eb")
        content = read_bytes("easyconfig" if is_easyconfig else "file", path)
        copy.write_bytes(readable(content) if is_easyconfig else content.removeprefix(codecs.BOM_UTF8))
        self._digests[relative] = hashlib.sha256(content).hexdigest()
        self._origins[relative] = path
        return _in_container(relative)

    def _add_from(self, folders: Iterable[tuple[Path, str]], file: NamedFile) -> list[Path]:
        return [
            self._add_file(folder / found, f"{name}/{found}", file)
            for folder, name in dict.fromkeys(folders)
            for found in self._places.of(file, folder)
            if not self._is_signing_key(folder / found)
        ]

    def _is_signing_key(self, path: Path) -> bool:
        """It may lie in the repository of an easyconfig that names it as a source."""
        return bool(self._options.sign_key and path.resolve() == self._options.sign_key.resolve())

    def _add_file(self, path: Path, relative: str, file: NamedFile) -> Path:
        copy = self.root / relative
        self._originals[copy] = path
        if copy.exists():
            return copy
        if identity.for_root_alone(path):
            identity.copy_for_stand_in(path, copy)
        elif file.is_patch:
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, copy)
        else:
            link_or_copy(path, copy)
        if file.is_patch:
            self._used.add(relative)
        else:
            self._sources[relative] = copy
        return copy


def _in_container(relative: str) -> str:
    return f"{layout.INPUTS}/{relative}"


def _easyconfigs_in(folder: Path) -> Iterator[str]:
    is_ours = cache(lambda relative: outputs.is_output(folder / relative))
    for place in _SEARCHED:
        for name in ("*.eb", _CHECKSUMS_FILE):
            for found in sorted(glob.glob(place + name, root_dir=folder)):
                if is_readable(folder / found) and not any(map(is_ours, Path(found).parents[:-1])):
                    yield found
