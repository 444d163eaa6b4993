"""Following the loader's search through a bundle, to learn which libraries must come from elsewhere."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from functools import cache
from typing import NamedTuple

from ebrig.bundle.elf import Elf
from ebrig.bundle.manifest import Contents, LibraryUse, Module, closure
from ebrig.core.text import version_numbers

_MOST_LINKS = 40
_ORIGIN = re.compile(r"\$ORIGIN\b|\$\{ORIGIN\}")


class _Found(NamedTuple):
    places: tuple[str, ...]  # outside the bundle, and tried first
    packed: str | None


_NOTHING = _Found((), None)


class Linker:
    def __init__(
        self, prefix: str, contents: Contents, elves: Mapping[str, Elf], may_exist: Callable[[str], bool]
    ) -> None:
        """`may_exist` says whether a path outside the bundle is worth trying at a site."""
        self._prefix = f"{prefix}/"
        self._contents = contents
        self._folders = set(contents.folders)
        self._elves = elves
        self._may_exist = may_exist
        self._real_folder = cache(lambda folder: self._follow("", folder))
        self._find, self._find_in = cache(self._search), cache(self._look_in)

    def uses(self, modules: Sequence[Module]) -> list[LibraryUse]:
        names = {posixpath.basename(path) for path in [*self._elves, *self._contents.links]}
        return self.uses_from(self._elves, modules, names)

    def uses_from(
        self, starts: Iterable[str], modules: Sequence[Module], names: Container[str]
    ) -> list[LibraryUse]:
        """Of these ELF files and of all that they load. A program may have loaded a library in `names`."""
        by_installation = {each.installation: each for each in modules}
        by_name = {each.module: each for each in modules}
        files: dict[tuple[str, tuple[str, ...], _Found, bool], set[str]] = defaultdict(set)
        reached: set[str] = set()

        @cache
        def library_path(folder: str) -> tuple[str, ...]:
            if owner := by_installation.get(folder):
                return tuple(p for each in reversed(closure(owner, by_name)) for p in each.library_path)
            return library_path(posixpath.dirname(folder)) if folder != "/" else ()

        # Programs first: a library is judged as they load it, and only else on its own.
        for start in sorted(starts, key=lambda path: (not self._elves[path].is_program, path)):
            is_program = self._elves[start].is_program
            if start in reached and not is_program:
                continue
            for file, name, found in self._load(start, library_path(posixpath.dirname(self._prefix + start))):
                reached.add(file)
                versions = self._elves[file].needed.get(name, [])
                if found.packed and (defined := self._elves[found.packed].defined):
                    versions = [version for version in versions if version not in defined]
                if not found.packed or (defined and versions):
                    is_optional = not is_program and not found.packed and name in names
                    files[name, tuple(versions), found, is_optional].add(file)
        uses = [
            LibraryUse(
                library=name,
                versions=list(versions),
                files=sorted(paths),
                places=list(found.places),
                packed_as=found.packed,
                may_be_loaded_already=is_optional,
            )
            for (name, versions, found, is_optional), paths in files.items()
        ]
        return sorted(uses, key=lambda use: (use.library, use.files))

    def outside_links(self) -> dict[str, str]:
        """The links that leave the bundle, with where they lead."""
        ends = {path: self._follow("", self._prefix + path) for path in self._contents.links}
        return {path: end for path, end in ends.items() if end and not self._holds(end)}

    def _load(self, start: str, library_path: tuple[str, ...]) -> Iterator[tuple[str, str, _Found]]:
        loaded: dict[str, _Found] = {}
        if (interpreter := self._elves[start].interpreter) and self._elves[start].is_program:
            loaded[posixpath.basename(interpreter)] = self._find(interpreter, ())
            yield start, interpreter, self._find(interpreter, ())
        queue: list[tuple[str, tuple[str, ...]]] = [(start, ())]
        for file, inherited in queue:
            elf = self._elves[file]
            rpath = inherited if elf.runpath else self._expanded(elf.rpath, file) + inherited
            folders = (
                library_path + self._expanded(elf.runpath, file) if elf.runpath else rpath + library_path
            )
            for name in elf.needed:
                if name not in loaded:
                    loaded[name] = found = self._find(self._with_origin(name, file), folders)
                    queue += [(found.packed, tuple(dict.fromkeys(rpath)))] if found.packed else []
                yield file, name, loaded[name]

    def _expanded(self, search_path: str, file: str) -> tuple[str, ...]:
        return tuple(self._with_origin(search_path, file).split(":")) if search_path else ()

    def _with_origin(self, text: str, file: str) -> str:
        return _ORIGIN.sub(lambda _: posixpath.dirname(self._prefix + file), text) if "$" in text else text

    def _search(self, name: str, folders: tuple[str, ...]) -> _Found:
        places: list[str] = []
        for folder in ["/"] if name.startswith("/") else folders:
            if (found := self._find_in(folder, name)).packed:
                return found
            places += found.places
        return _Found(tuple(dict.fromkeys(places)), None)

    def _look_in(self, folder: str, name: str) -> _Found:
        real = self._real_folder(folder) if folder.startswith("/") else None
        if real is None or not (path := self._follow(real, name)):
            return _NOTHING
        if path.startswith(self._prefix) and path.removeprefix(self._prefix) in self._elves:
            return _Found((), path.removeprefix(self._prefix))
        is_possible = not self._holds(posixpath.dirname(path)) and self._may_exist(path)
        return _Found((path,), None) if is_possible else _NOTHING

    def _holds(self, path: str) -> bool:
        relative = path.removeprefix(self._prefix)
        return relative in self._folders or relative in self._contents.files

    def _follow(self, real: str, rest: str) -> str | None:
        """Where a path leads through the bundle's links, from a folder that is no link. The root is ""."""
        parts, links = rest.split("/")[::-1], 0
        while parts:
            part = parts.pop()
            if part in ("", ".", ".."):
                real = real.rpartition("/")[0] if part == ".." else real
            elif target := self._contents.links.get(f"{real}/{part}".removeprefix(self._prefix)):
                if (links := links + 1) > _MOST_LINKS:
                    return None
                real = "" if target.startswith("/") else real
                parts += target.split("/")[::-1]
            else:
                real = f"{real}/{part}"
        return real


def newest(versions: Iterable[str], family: str) -> str | None:
    """The number of the newest among those named like GLIBC_2.34."""
    numbers = (match[1] for each in versions if (match := re.fullmatch(rf"{family}_([\d.]+)", each)))
    return max(numbers, key=version_numbers, default=None)
