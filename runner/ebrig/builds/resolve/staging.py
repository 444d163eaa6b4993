"""Copying the user's files to plain paths.

Their folder is never mounted: it may be a home, and a space in its path breaks unpacking. The copy also
fixes what is built, whatever is edited during the hours that follow.
"""

import hashlib
import os
import re
import shutil
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from ebrig.builds.resolve.easyconfigs import RequestedEasyconfig, is_mounted
from ebrig.builds.resolve.source_search import SourceSearch, is_hidden, is_readable, is_signing_key
from ebrig.core.files import outputs
from ebrig.core.files.contents import SMALL_BYTES
from ebrig.core.files.hashing import file_digest, text_digest
from ebrig.core.files.reading import read_bytes
from ebrig.core.files.trees import copy_files
from ebrig.core.plan import NamedFile
from ebrig.core.request import Options
from ebrig.core.text import plain_name
from ebrig.easybuild import arguments, layout
from ebrig.easybuild.arguments import Argument
from ebrig.easybuild.easyconfig import helpers_of, readable
from ebrig.easybuild.tasks import on_host

CHECKSUMS_FILE = "checksums.json"
_MOST_SAVED_SOURCES = 32 << 20


@dataclass(frozen=True)
class FoundFile:
    """A source or a patch where the user, or EasyBuild, has it."""

    path: Path
    place: str  # where planning's container has it once it is staged
    is_in_sources: bool = False


class StagedInputs:
    def __init__(
        self,
        root: Path,
        options: Options,
        targets: Sequence[RequestedEasyconfig],
        shipped: Path | None,
        last_resort: Sequence[Path] = (),
    ) -> None:
        self.root, self._options, self._shipped = root, options, shipped
        self._origins: dict[str, Path] = {}  # of all that is staged, by its path below the root
        self._digests: dict[str, str] = {}  # of what planning can read
        self._helpers: dict[str, list[str]] = {}
        self._used: set[str] = set()
        self._sources: set[str] = set()
        self._trees = list(dict.fromkeys(target.tree for target in targets if target.tree))
        own_folders = [folder for target in targets for folder in target.folders]
        searched = dict.fromkeys([*own_folders, *options.robot_path, *self._trees])
        self._folders = _staged_names(list(searched), targets)
        self._last = {
            path: f"last{number}" for number, path in enumerate(last_resort) if path not in searched
        }
        self._search = SourceSearch(self._folders)
        self._easyconfigs: dict[str, list[Path]] = defaultdict(list)  # the user's own, by name
        self._made: set[str] = set()
        self._make_folder(layout.FOUND)
        for folder, name in (self._folders | self._last).items():
            for relative in _easyconfigs_in(folder):
                self._copy_text(folder / relative, f"{name}/{relative}")
                if folder in self._folders and relative.endswith(".eb"):
                    self._offer(folder, relative)
        # EasyBuild needs the easyconfigs of a stack's toolchains, and in a hierarchy those of all of it.
        # A folder whose name ends in ~ is kept only for a rollback.
        subdirs = {arguments.value_of(target.arguments, "subdir-software") for target in targets} - {None}
        places = [stack / str(name) for stack in options.stack[::-1] for name in subdirs or ["software"]]
        built_from = [path for place in places for path in place.glob("*/*[!~]/easybuild/*.eb")]
        for path in filter(is_readable, built_from):
            self._copy_text(path, f"stack/{path.name}")

    @property
    def robot_paths(self) -> list[str]:
        """One folder stands for all of the user's: EasyBuild would search each for every dependency."""
        last = [name for name in ["stack", *self._last.values()] if (self.root / name).exists()]
        shipped = [layout.SHIPPED] if self._shipped else []
        return [_in_container(layout.FOUND), *shipped, *map(_in_container, last)]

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

    def helpers_of(self, option_file: str) -> list[str]:
        return self._helpers.get(option_file, [])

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

    def add_looked_up(self, easyconfigs: Sequence[str]) -> None:
        for path in filter(None, map(self.on_host, easyconfigs)):
            shutil.copyfile(path, self._make_folder(layout.LOOKED_UP) / path.name)

    def note_use(self, easyconfig: str) -> None:
        self._used |= {_relative(easyconfig)} & self._origins.keys()

    def search(self, easyconfig: str, file: NamedFile) -> list[FoundFile]:
        """Every file of that name, in the order in which EasyBuild would look."""
        found = []
        if not is_hidden(file):
            beside = self.origin(easyconfig) or self.on_host(easyconfig)
            own = self._search.within(file, beside.parent) if beside else ()
            found += [FoundFile(at / name, f"{os.path.dirname(easyconfig)}/{name}") for at, name in own]
            found += [
                FoundFile(at / name, _in_container(f"{self._folders[at]}/{name}"))
                for at, name in self._search.everywhere(file)
            ]
            shipped = self._search.within(file, self._shipped) if self._shipped else ()
            found += [FoundFile(at / name, f"{layout.SHIPPED}/{name}") for at, name in shipped]
        for folder in self._options.sources:
            found += [
                FoundFile(at / name, _in_container(f"{layout.SOURCES}/{name}"), is_in_sources=True)
                for at, name in self._search.within(file, folder)
            ]
        for folder, staged in self._last.items() if not (found or is_hidden(file)) else ():
            found += [
                FoundFile(at / name, _in_container(f"{staged}/{name}"))
                for at, name in self._search.within(file, folder)
            ]
        return [each for each in found if not is_signing_key(each.path, self._options.sign_key)]

    def take(self, found: FoundFile, is_patch: bool = False) -> str:
        """Returns its place. An archive may run to gigabytes, so a link stands for it."""
        if (relative := _relative(found.place)) == found.place:
            return found.place  # EasyBuild ships it
        if relative not in self._origins:
            copy = self._make_folder(os.path.dirname(relative)) / os.path.basename(relative)
            if found.path.stat().st_size >= SMALL_BYTES or (found.is_in_sources and not is_patch):
                copy.symlink_to(found.path)
            else:
                shutil.copy(found.path, copy)
            self._origins[relative] = found.path
        (self._used if is_patch or found.path.name == CHECKSUMS_FILE else self._sources).add(relative)
        return found.place

    def easyconfigs_named(self, name: str) -> list[Path]:
        return self._easyconfigs.get(name, [])

    def installed_easyconfig(self, name: str) -> Path | None:
        """The one that a stack's software was built from."""
        return self._origins.get(f"stack/{name}")

    def is_of_a_stack(self, path: str) -> bool:
        """Planning falls back on an installation's own copy of its easyconfig."""
        return _relative(path).startswith("stack/")

    def is_shipped(self, path: Path) -> bool:
        return any(path.is_relative_to(folder) for folder in [self._shipped, *self._trees] if folder)

    def on_host(self, path: str) -> Path | None:
        return on_host(path, self.root, self._shipped, self._options.mount)

    def digest_of_all(self) -> str:
        """Of every easyconfig and option file that planning can see."""
        return text_digest(*(part for pair in sorted(self._digests.items()) for part in pair))

    def origin(self, path: str) -> Path | None:
        """The user's file behind a path in the container."""
        return self._origins.get(_relative(path))

    def digest(self, path: str) -> str | None:
        """The SHA-256 of that file as the user has it."""
        known = self._digests.get(_relative(path))
        return known or (file_digest(found) if (found := self.on_host(path)) else None)

    def save_used(self, destination: Path) -> None:
        """Keep the easyconfigs, patches and hooks that the run used, and the smallest of its sources."""
        saved, room = list(self._used), _MOST_SAVED_SOURCES
        for size, relative in sorted(((self.root / each).stat().st_size, each) for each in self._sources):
            saved += [relative] * ((room := room - size) >= 0)
        for relative in saved:
            (copy := destination / relative).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(path := self.root / relative, copy)
            if path.stat().st_mode & 0o100:
                copy.chmod(copy.stat().st_mode | 0o100)

    def _offer(self, folder: Path, relative: str) -> None:
        software, name = os.path.basename(os.path.dirname(relative)), os.path.basename(relative)
        if folder not in self._trees:
            self._easyconfigs[name].append(folder / relative)
        # EasyBuild also finds NAME/VERSION.eb, and nothing in a folder of another name.
        usual = name if not software or name.startswith(f"{software}-") else f"{software}-{name}"
        with suppress(FileExistsError):
            os.symlink(f"../{self._folders[folder]}/{relative}", f"{self.root}/{layout.FOUND}/{usual}")

    def _option_file(self, name: str) -> str:
        if is_mounted(name, self._options):
            return name
        path = Path(name)
        helpers = {str(each.relative_to(path.parent)): each for each in helpers_of(path)}
        files, number = {plain_name(path.name): path, **helpers}, 0
        # The folder's name tells EasyBuild what kind of toolchain component a file is.
        while True:
            folder = f"option{number}/{plain_name(path.parent.name)}"
            if all(self._origins.get(f"{folder}/{place}", each) == each for place, each in files.items()):
                break
            number += 1
        self._used.update(f"{folder}/{place}" for place in files)
        staged, *self._helpers[_in_container(f"{folder}/{plain_name(path.name)}")] = (
            self._copy_text(each, f"{folder}/{place}") for place, each in files.items()
        )
        return staged

    def _copy_text(self, path: Path, relative: str) -> str:
        if self._origins.get(relative) != path:
            copy = self._make_folder(os.path.dirname(relative)) / os.path.basename(relative)
            content = read_bytes("easyconfig" if relative.endswith(".eb") else "file", path)
            copy.write_bytes(readable(content))
            self._digests[relative], self._origins[relative] = hashlib.sha256(content).hexdigest(), path
        return _in_container(relative)

    def _make_folder(self, relative: str) -> Path:
        if relative not in self._made:
            self._made.add(relative)
            os.makedirs(f"{self.root}/{relative}", exist_ok=True)
        return self.root / relative


def _staged_names(folders: Sequence[Path], targets: Sequence[RequestedEasyconfig]) -> dict[Path, str]:
    """A target's NAME/ or LETTER/NAME/ in another searched folder stays in there, and is copied once."""
    names = {folder: f"folder{number}" for number, folder in enumerate(folders)}
    tops = {str(folder): name for folder, name in names.items()}
    for target in (target for target in targets if target.folders):
        parent, name = os.path.split(target.folders[0])
        top, letter = os.path.split(parent)
        for above, rest in [
            (parent, name),
            *[(top, f"{letter}/{name}")] * bool(re.fullmatch("[a-z0]", letter)),
        ]:
            if above in tops and target.name.startswith(f"{name}-") and plain_name(name) == name:
                names[target.folders[0]] = f"{tops[above]}/{rest}"
    return names


def _in_container(relative: str) -> str:
    return f"{layout.INPUTS}/{relative}"


def _relative(path: str) -> str:
    return path.removeprefix(f"{layout.INPUTS}/")


def _easyconfigs_in(top: Path) -> Iterator[str]:
    """Where EasyBuild looks for a dependency, in its order: in NAME/, in LETTER/NAME/, and at the top."""
    files, folders = _listed(top, "")
    deeper = []
    for folder in folders:
        own, below = _listed(top, folder)
        deeper += below if len(folder) == len("a/") else []
        yield from own
    for folder in deeper:
        yield from _listed(top, folder)[0]
    yield from files


def _listed(top: Path, relative: str) -> tuple[list[str], list[str]]:
    """The easyconfigs and the folders in it. One that ebrig wrote has neither."""
    try:
        entries = sorted(os.scandir(f"{top}/{relative}"), key=lambda entry: entry.name)
    except OSError:
        return [], []
    if relative and outputs.is_output_with(f"{top}/{relative[:-1]}", [entry.name for entry in entries]):
        return [], []
    entries = [entry for entry in entries if not entry.name.startswith(".")]
    files = [each for each in entries if each.name.endswith(".eb") or each.name == CHECKSUMS_FILE]
    return (
        [relative + each.name for each in files if each.is_file() and os.access(each, os.R_OK)],
        [f"{relative}{each.name}/" for each in entries if each.is_dir()],
    )
