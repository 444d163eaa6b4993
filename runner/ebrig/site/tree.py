"""The modules of an installed tree, and what each needs. No module file is run, and no link is followed."""

import itertools
import os
import posixpath
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from ebrig.builds.stacks.record import Summary, record_beside, summary_beside
from ebrig.bundle import modulefiles
from ebrig.bundle.manifest import OWN_NAMES
from ebrig.core.errors import UsageError, unknown
from ebrig.core.files.reading import missing
from ebrig.core.files.trees import reached_without_links

USUAL_MODULE_PATHS = ("modules/all",)


@dataclass(eq=False)
class SiteModule:
    name: str  # its file below the module path, as in a report: zlib/1.3, or Core/zlib/1.3 in a hierarchy
    files: list[Path]  # in Lua, in Tcl, or both
    facts: modulefiles.Facts
    installation: Path | None  # None if its place is not in the tree; it may have been deleted
    folder: str = ""  # the part of its name that `module use` is given, in a hierarchy
    opens: list[str] = field(default_factory=list)  # such folders, which it makes available
    # The modules of this tree that it loads, after those that must be loaded before it can be seen.
    dependencies: list["SiteModule"] = field(default_factory=list, repr=False)
    absent: list[str] = field(default_factory=list)  # what else it loads
    aliases: list[str] = field(default_factory=list)  # through which it loads them, by their full names

    @property
    def load_as(self) -> str:
        return self.name.removeprefix(f"{self.folder}/")

    @property
    def software(self) -> str:
        return posixpath.basename(posixpath.dirname(self.name)) or self.name

    @cached_property
    def lies_in(self) -> set[Path]:
        """The folders that its software would go with, also if it reaches them through a link."""
        root = self.facts.root or ""
        real = Path(os.path.realpath(root)) if root.startswith("/") and os.path.isdir(root) else None
        return {folder for each in (real, self.installation) if each for folder in (each, *each.parents)}

    @cached_property
    def summary(self) -> Summary:
        """It is empty for what plain eb has installed."""
        return (summary_beside(self.installation) if self.installation else None) or Summary()


class SiteTree:
    """The tree may lie elsewhere than it was built for, as a copy or a staged one does."""

    def __init__(
        self, prefix: Path, module_paths: Sequence[str] = USUAL_MODULE_PATHS, stacks: Iterable[Path] = ()
    ) -> None:
        """The modules of `stacks` count as well, unless this tree has one of the same name."""
        if not prefix.is_dir():
            raise missing("folder", prefix)
        self.prefix = prefix.absolute()
        self.modules: dict[str, SiteModule] = {}  # by name, in order
        self._aliases: dict[str, str] = {}
        for module_path in module_paths:
            if reached_without_links(self.prefix, module_path):
                self._read(module_path)
        for other in (SiteTree(stack, module_paths) for stack in stacks):
            self.modules, self._aliases = other.modules | self.modules, other._aliases | self._aliases
        self.modules = dict(sorted(self.modules.items()))
        self._link()

    def named(self, name: str) -> SiteModule:
        """By its full name, or by the name that it is loaded as if only one has that."""
        found = [self.modules[name]] if name in self.modules else self._by_short_name.get(name, [])
        if not found and (aliases := self.aliases_named(name)):
            raise UsageError(f"{name} is an alias of {self.aliases[aliases[0]].name}.", "Name that module.")
        if not found:
            raise unknown("module", name, self.modules, str(self.prefix))
        if len(found) > 1:
            names = [each.name for each in found]
            raise UsageError(f"{name} stands for several modules.", "Give one of these names.", names)
        return found[0]

    @cached_property
    def aliases(self) -> dict[str, SiteModule]:
        behind = {alias: self._behind(alias) for alias in self._aliases if alias not in self.modules}
        return {alias: module for alias, module in behind.items() if module}

    def aliases_named(self, name: str) -> list[str]:
        return [alias for alias in self.aliases if f"/{alias}".endswith(f"/{name}") and "/" in name]

    def loading(self, aliases: Iterable[str]) -> dict[SiteModule, str]:
        """The modules that load one of these aliases, each with which."""
        wanted = set(aliases)
        return {each: alias for each in self.modules.values() for alias in each.aliases if alias in wanted}

    def closure(self, modules: Iterable[SiteModule]) -> list[SiteModule]:
        """These, and all that they need, directly or not."""
        return list(_reached(modules, lambda each: each.dependencies))

    def dependants(self, modules: Iterable[SiteModule]) -> dict[SiteModule, SiteModule]:
        """All others that need one of these, directly or not, each with the dependency through which."""
        users = defaultdict(list)
        for module in self.modules.values():
            for dependency in module.dependencies:
                users[dependency].append(module)
        return {each: through for each, through in _reached(modules, users.__getitem__).items() if through}

    @cached_property
    def built_for(self) -> list[str]:
        """The prefixes that its modules name, the most usual first."""
        named = Counter(
            posixpath.normpath(str(each.facts.root)).removesuffix(
                f"/{each.installation.relative_to(self.prefix)}"
            )
            for each in self.modules.values()
            if each.installation and each.installation.is_relative_to(self.prefix)
        )
        return [prefix for prefix, _ in named.most_common()]

    def _read(self, module_path: str) -> None:
        top = f"{self.prefix}/{module_path}"
        for path in _files_below(top):
            name, text = path[len(top) + 1 :].removesuffix(modulefiles.LUA), modulefiles.text_at(Path(path))
            if modulefiles.is_shared(name):
                self._aliases |= aliases_in(name, text)
            elif not text and (linked := _linked_name(path, module_path)) not in (None, name):
                self._aliases[name] = str(linked)
            elif not (path.endswith(modulefiles.LUA) or text.startswith("#%Module")):
                continue
            elif name in self.modules:
                self.modules[name].files.append(Path(path))
            elif posixpath.basename(name) != ".version":
                facts = modulefiles.facts_in(text)
                opens = [each.rpartition(f"/{module_path}/")[2].rstrip("/") for each in facts.opens]
                installation = self._installation(facts.root) if facts.root else None
                self.modules[name] = SiteModule(name, [Path(path)], facts, installation, opens=opens)

    def _installation(self, root: str) -> Path | None:
        parts = posixpath.normpath(root).split("/")[1:] if root.startswith("/") else []

        def is_named(place: str) -> bool:
            return Path(root) == Path(place) or os.path.lexists(record_beside(Path(place)))

        # The second round is for one that was deleted.
        for is_there, start in itertools.product((os.path.isdir, is_named), range(len(parts) - 1)):
            if is_there(place := "/".join([str(self.prefix), *parts[start:]])):
                path, is_ours = Path(place), os.path.isdir(f"{place}/easybuild") or is_named(place)
                return path if is_ours and os.path.realpath(place) == self._real(parts[start:]) else None
        return None

    def _real(self, parts: Sequence[str]) -> str:
        return posixpath.join(self._real_prefix, *parts)

    @cached_property
    def _real_prefix(self) -> str:
        return os.path.realpath(self.prefix)

    @cached_property
    def _by_short_name(self) -> dict[str, list[SiteModule]]:
        named = defaultdict(list)
        for module in self.modules.values():
            named[module.load_as].append(module)
        return named

    def _behind(self, name: str) -> SiteModule | None:
        """An alias may stand for another."""
        seen = set()
        while name not in self.modules and name in self._aliases and name not in seen:
            seen.add(name)
            name = self._aliases[name]
        return self.modules.get(name)

    def _link(self) -> None:
        gates, versions = defaultdict(list), defaultdict(list)
        for module in self.modules.values():
            versions[posixpath.dirname(module.name)].append(module)
            for folder in module.opens:
                gates[folder].append(module)
        for module in self.modules.values():
            module.folder = _folder_of(module.name, gates.__contains__)

        def look_up(user: SiteModule, name: str, folders: Iterable[str]) -> list[SiteModule]:
            """A name without a version stands for every version."""
            for full in (f"{folder}/{name}" if folder else name for folder in folders):
                if found := self._behind(full):
                    user.aliases += [full] * (full != found.name)
                    return [found]
                if full in versions:
                    return versions[full]
            return self._by_short_name.get(name, [])

        # What opens a folder comes first, from the top down, as the others search what it has opened.
        for module in sorted(self.modules.values(), key=lambda each: (not each.opens, each.name.count("/"))):
            module.dependencies = [each for each in gates.get(module.folder, ()) if each is not module]
            module.absent, module.aliases = [], []
            for name in module.facts.loads:
                opening = _reached(filter(_opens, module.dependencies), _opening_dependencies)
                opened = sorted((f for each in opening for f in each.opens), key=len, reverse=True)
                found = look_up(module, name, [module.folder, *opened, "Core", ""])
                module.dependencies += [m for m in found if m is not module and m not in module.dependencies]
                module.absent += [name] * (not found and name not in module.absent)


def tree_with_modules(prefix: Path, module_paths: Sequence[str], stacks: Iterable[Path] = ()) -> SiteTree:
    """A wrong folder must not pass for a tree in which nothing uses anything. An empty one is a new tree."""
    tree = SiteTree(prefix, module_paths, stacks)
    has_folder = any(
        reached_without_links(prefix, path) and (prefix / path).is_dir() for path in module_paths
    )
    if not has_folder and not all(name.startswith(".") for name in os.listdir(prefix)):
        raise UsageError(
            f"{prefix} has no folder {module_paths[0]}, or it is behind a link.",
            "Give the prefix of an EasyBuild tree, or name its folder of modules with --stack-module-path.",
        )
    return tree


def aliases_in(shared_file: str, text: str) -> dict[str, str]:
    """By their full names. The file lies among the versions of a name, or at the top of a module path."""
    aliases, place = {}, posixpath.dirname(shared_file)
    for alias, module in modulefiles.aliases_in(text).items():
        folder = f"/{place}".removesuffix(f"/{posixpath.dirname(alias)}")[1:]
        aliases[posixpath.join(folder, alias)] = posixpath.join(folder, module)
    return aliases


def _opens(module: SiteModule) -> bool:
    return bool(module.opens)


def _opening_dependencies(module: SiteModule) -> Iterable[SiteModule]:
    return filter(_opens, module.dependencies)


def _folder_of(name: str, is_opened: Callable[[str], bool]) -> str:
    folder = name
    while folder := posixpath.dirname(folder):
        if is_opened(folder) or folder == "Core":
            return folder
    # The compiler or the MPI library may be in another tree.
    return name.rsplit("/", 2)[0] if name.startswith(("Compiler/", "MPI/")) and name.count("/") > 3 else ""


def _reached(
    starts: Iterable[SiteModule], following: Callable[[SiteModule], Iterable[SiteModule]]
) -> dict[SiteModule, SiteModule | None]:
    """Nearest first, each with the one from which it was reached."""
    reached: dict[SiteModule, SiteModule | None] = dict.fromkeys(starts)
    for module in (pending := list(reached)):
        for each in following(module):
            if each not in reached:
                reached[each] = module
                pending.append(each)
    return reached


def _linked_name(path: str, module_path: str) -> str | None:
    """A link to another module file is one more name for it. It may name the prefix that was built for."""
    if not os.path.islink(path):
        return None
    end = posixpath.normpath(posixpath.join(posixpath.dirname(path), os.readlink(path)))
    _, found, name = end.rpartition(f"/{module_path}/")
    return name.removesuffix(modulefiles.LUA) if found else None


def _files_below(top: str) -> Iterator[str]:
    """Lua comes before Tcl, as it does for Lmod."""
    for parent, folders, names in os.walk(top):
        folders[:] = [name for name in folders if not name.startswith(OWN_NAMES)]
        for name in sorted(names, reverse=True):
            if not name.startswith(OWN_NAMES) and not name.endswith("~"):
                yield f"{parent}/{name}"
