"""An installed tree for `ebrig verify`: described as a bundle describes itself, and mounted in place."""

import os
import posixpath
import re
import stat
import sys
from collections import ChainMap, Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath

from ebrig.builds.resolve.checks import check_paths
from ebrig.bundle import elf, modulefiles
from ebrig.bundle.install.record import Checks, Record
from ebrig.bundle.linking import Linker
from ebrig.bundle.manifest import (
    Contents,
    Cpu,
    File,
    LibraryUse,
    Manifest,
    Module,
    Needs,
    Origin,
    Software,
    as_name,
    closure,
    lies_in,
    on_disk,
)
from ebrig.bundle.verify import recorded_environment
from ebrig.bundle.verify.compatibility import has_module
from ebrig.bundle.verify.qemu import Emulator
from ebrig.bundle.verify.subject import Tree
from ebrig.core.container import Mount
from ebrig.core.errors import UsageError
from ebrig.core.files.trees import is_real_folder, open_regular
from ebrig.core.host import machine
from ebrig.core.progress import Progress
from ebrig.core.report import Finding
from ebrig.core.request import Options, is_free_in_container
from ebrig.core.text import at_most, counted
from ebrig.site import plain_checks
from ebrig.site.tree import SiteModule, tree_with_modules

_MOST_NAMED = 10
_GROUP = re.compile(r"You are not part of '([^':,\x00-\x1f]+)' group of users")  # as EasyBuild's modules say
_UNWRAPPED = "/ebrig/tree"
# Nothing is hashed. Checking the files against their records is the job of `site status`.
_FILES = {is_executable: File("", 0, is_executable) for is_executable in (False, True)}


@dataclass
class _Installation:
    checks: Checks | None = None
    elves: list[str] = field(default_factory=list)
    names: dict[str, None] = field(default_factory=dict)  # of those, and of its links
    closed: str | None = None  # a path that this user cannot read


class InstalledTree(Tree):
    """Its manifest lists only the files that the checks ask about. Making one writes nothing."""

    def __init__(
        self,
        folder: Path,
        only: Sequence[str],
        on_host: bool,
        progress: Progress,
        options: Options,
        tick: Callable[[], None],
    ) -> None:
        progress.phase("Reading the tree")
        check_paths(options.replace(mount=()))
        self.folder, self._tick = folder.resolve(), tick
        stacks = [stack for stack in options.stack if not stack.resolve().is_relative_to(self.folder)]
        tree = tree_with_modules(self.folder, options.stack_module_path, stacks)
        self.name, self.arguments = str(folder), [word for name in only for word in ("--only", name)]
        self._prefix, *other_prefixes = tree.built_for or [os.path.abspath(folder)]
        if not on_host and not is_free_in_container(PurePosixPath("/", self._prefix)):
            raise UsageError(f"A container needs {self._prefix} for itself.", "Check this tree with --host.")
        named = [tree.named(name) for name in only] or list(filter(self._has, tree.modules.values()))
        modules = tree.closure(named)

        self._contents, self.elves = Contents(), {}
        places = dict.fromkeys(each.installation for each in modules if self._has(each))
        self._installations = {self._as_built(each): self._read(each) for each in places if each}
        arch = self._keep_usual_architecture()
        unchecked = {each.name: why for each in modules if self._has(each) and (why := self._obstacle(each))}
        wanted = {each.name for each in named}
        described = {
            each.name: self._software(each, each.name in wanted)
            if self._has(each) and each.name not in unchecked
            else self._module(each)
            for each in modules
        }
        self.provided = set(described)
        for module in modules:
            for name in module.absent:
                if not _may_come_from_the_system(name, on_host, options):
                    described[module.name].dependencies.append(name)
                    place = described[module.name].module_path
                    described.setdefault(name, _module(name, place, name))
        super().__init__(self._manifest_of(described, arch, unchecked))

        self.not_checked, self.findings = list(unchecked), list(self._limits(unchecked))
        links = self._linker().outside_links()
        self.outside_links = {path: end for path, end in links.items() if not lies_in(end, [self._prefix])}
        # No engine can make a mount point within a read-only mount.
        apart = [
            p for p in other_prefixes if not lies_in(p, [self._prefix]) and not lies_in(self._prefix, [p])
        ]
        self.mounts = self._mounts([self._prefix, *apart], stacks, filter(None, places))

    def on_this_host(self, path: str) -> list[Path]:
        return [self.folder / on_disk(path.removeprefix(f"{self._prefix}/"))]

    def uses_of(self, software: Software) -> Sequence[LibraryUse]:
        """Each is followed on its own, since what the rest of a tree holds says nothing of it."""
        self._tick()
        modules = self.manifest.closure(software)
        names = ChainMap(*(self._installation_of(each).names for each in modules))
        return self._linker().uses_from(self._installation_of(software).elves, modules, names)

    def lacks(self, software: Software) -> bool:
        return bool(software.installation and not self.on_this_host(software.installation)[0].is_dir())

    def cpu_of(self, software: Software) -> Cpu | None:
        return (self._installation_of(software).checks or Checks()).cpu

    def easybuild_of(self, software: Software) -> str | None:
        return (self._installation_of(software).checks or Checks()).easybuild

    def emulating(self, software: Software, emulator: Emulator, scratch: Path) -> list[Mount]:
        """A wrapper is mounted over each program, and finds the real one in a second mount of the tree."""
        mounts = [Mount(self.folder, _UNWRAPPED)]
        paths = {
            path for each in self.manifest.closure(software) for path in self._installation_of(each).elves
        }
        for path in sorted(paths & self._program_numbers.keys()):
            number = self._program_numbers[path]
            if not (wrapper := scratch / f"wrapper-{number}").exists():
                emulator.write_wrapper(wrapper, number, f"{_UNWRAPPED}/{path}")
            mounts.append(Mount(wrapper, f"{self._prefix}/{path}"))
        return mounts

    @cached_property
    def _program_numbers(self) -> dict[str, int]:
        return {path: number for number, path in enumerate(self.programs)}

    def _has(self, module: SiteModule) -> bool:
        return module.files[0].is_relative_to(self.folder)

    def _relative(self, path: Path) -> str:
        return as_name(os.fsencode(path.relative_to(self.folder)))

    def _as_built(self, path: Path) -> str:
        return f"{self._prefix}/{self._relative(path)}" if path.is_relative_to(self.folder) else str(path)

    def _installation_of(self, module: Module) -> _Installation:
        return self._installations.get(module.installation or "") or _Installation()

    def _linker(self) -> Linker:
        def may_exist(path: str) -> bool:
            return not lies_in(path, [self._prefix]) or os.path.lexists(self.on_this_host(path)[0])

        return Linker(self._prefix, self._contents, self.elves, may_exist)

    def _read(self, installation: Path) -> _Installation:
        record = Record.beside(installation)
        found = _Installation((record and record.checks) or plain_checks.checks_of(installation, self._tick))
        pending = [(self._relative(installation), str(installation))] * is_real_folder(installation)
        for folder, place in pending:
            self._tick()
            try:
                for entry in sorted(os.scandir(place), key=lambda entry: entry.name):
                    path = f"{folder}/{as_name(os.fsencode(entry.name))}"
                    if entry.is_dir(follow_symlinks=False):
                        pending.append((path, entry.path))
                    elif self._add(path, entry, found):
                        found.names[posixpath.basename(path)] = None
            except PermissionError:
                found.closed = found.closed or folder
        return found

    def _add(self, path: str, entry: os.DirEntry[str], installation: _Installation) -> bool:
        """Whether the loader could take it."""
        if entry.is_symlink():
            self._contents.links[path] = as_name(os.readlink(os.fsencode(entry.path)))
            return True
        if path.endswith(f"/{recorded_environment.FILE}"):
            self._contents.files[path] = _FILES[False]
        if not entry.is_file():
            return False
        if not (file := open_regular(Path(entry.path))):
            if ".so" in entry.name or entry.stat().st_mode & stat.S_IXUSR:  # a closed licence file is none
                installation.closed = installation.closed or path
            return False
        with file:
            facts = elf.read(file) if os.pread(file.fileno(), len(elf.MAGIC), 0) == elf.MAGIC else None
        if facts:
            facts.rpath = sys.intern(facts.rpath)  # it is long, and an installation's files share it
            self.elves[path] = facts
            self._contents.files[path] = _FILES[bool(entry.stat().st_mode & stat.S_IXUSR)]
            installation.elves.append(path)
        return bool(facts)

    def _keep_usual_architecture(self) -> str:
        """That of most installations: one vendor's package may have thousands of files for another."""
        votes = Counter(
            arch for each in self._installations.values() for arch in {self.elves[p].arch for p in each.elves}
        )
        host = machine.architecture()
        arch = max([host, *votes], key=votes.__getitem__)
        self.foreign = [path for path, facts in self.elves.items() if facts.arch != arch]
        for path in self.foreign:
            del self.elves[path]
        for each in self._installations.values():
            each.elves = [path for path in each.elves if path in self.elves]
        return arch

    def _obstacle(self, module: SiteModule) -> str | None:
        if not os.access(module.files[0], os.R_OK):
            return "this user cannot read its module file"
        if module.installation:
            closed = self._installations[self._as_built(module.installation)].closed
            return closed and f"this user cannot read {closed}"
        return module.facts.root and f"{module.facts.root} is outside the tree, or behind a link"

    def _module(self, module: SiteModule) -> Module:
        file = self._as_built(module.files[0]).removesuffix(modulefiles.LUA)
        for path in module.files if self._has(module) else ():
            self._contents.files[self._relative(path)] = _FILES[False]
        described = _module(module.name, file.removesuffix(f"/{module.load_as}"), module.load_as)
        place = module.installation if self._has(module) else None
        described.installation = self._as_built(place) if place else module.facts.root
        # A name without a version stands for several, of which only one can be loaded.
        described.dependencies = list({each.software: each.name for each in module.dependencies}.values())
        described.library_path = module.facts.library_path
        return described

    def _software(self, module: SiteModule, is_requested: bool) -> Software:
        described = self._module(module)
        checks = self._installation_of(described).checks or Checks()
        copies = sorted(module.installation.glob("easybuild/*.eb")) if module.installation else []
        described.easyconfig = copies[0].name if copies else module.name
        own = checks.model_dump(include=set(Software.model_fields))
        wrapped = self._contents.links.get(
            f"{self._relative(module.installation or self.folder)}/bin/openssl", ""
        )
        if wrapped.startswith(("/usr/", "/bin/")) and ["openssl"] not in checks.os_packages:
            own["os_packages"].append(["openssl"])  # EasyBuild's wrapper stands for it without declaring it
        own["group"] = next(iter(_GROUP.findall(modulefiles.text_at(module.files[0]))), None)
        return Software.model_construct(**dict(described), **own, requested=is_requested, sha256=None)

    def _manifest_of(self, modules: dict[str, Module], arch: str, unchecked: dict[str, str]) -> Manifest:
        everything = _module("", "", "")
        everything.dependencies = list(modules)
        ordered = closure(everything, modules)[:-1]
        if not (software := [each for each in ordered if isinstance(each, Software)]):
            evidence = at_most(_MOST_NAMED, [f"{name}: {why}" for name, why in unchecked.items()])
            remedy = "Give the folder that holds both the modules and their software."
            raise UsageError(f"{self.name} has no module that can be checked.", remedy, evidence)
        groups = sorted({tuple(group) for each in software for group in each.os_packages})
        needs = Needs.model_construct(
            prefix=self._prefix,
            arch=arch,
            os_packages=list(map(list, groups)),
            cpu=Cpu(target=None, flags=None, native=False),
            cuda_capabilities=[],
            glibc=None,
            libstdcxx=None,
            os_libraries=[],
            libraries=[],
        )
        return Manifest.model_construct(
            **dict(self._contents),
            origin=Origin(os=None, recipe_sha256=None, glibc=None, easybuild=None, easybuild_sha256=None),
            software=software,
            left_out=[each for each in ordered if not isinstance(each, Software)],
            needs=needs,
        )

    def _limits(self, unchecked: dict[str, str]) -> Iterator[Finding]:
        if unchecked:
            yield Finding(
                kind="not-checked",
                message=f"{counted(len(unchecked), 'module was', 'modules were')} not checked.",
                evidence=at_most(_MOST_NAMED, [f"{name}: {why}" for name, why in unchecked.items()]),
            )
        software = [each for each in self.manifest.software if each.installation and not self.lacks(each)]
        if unknown := [each.module for each in software if not self._installation_of(each).checks]:
            yield Finding(
                kind="not-checked",
                message=f"No record or log names the sanity commands of {counted(len(unknown), 'module')}.",
                evidence=at_most(_MOST_NAMED, unknown),
                advice="If an earlier ebrig installed one, install its bundle again to complete the record.",
            )

    def _mounts(self, prefixes: list[str], stacks: list[Path], installations: Iterable[Path]) -> list[Mount]:
        """A read-only mount leaves the filesystems below it writable, so each of those gets its own."""
        below = {folder for each in installations for folder in (each, *each.parents)}
        parts = sorted(each for each in below if self.folder in each.parents and os.path.ismount(each))
        sources = {
            posixpath.normpath(f"{prefix}/{self._relative(part)}"): part
            for prefix in prefixes
            for part in [self.folder, *parts]
            if is_free_in_container(PurePosixPath("/", prefix))
        }
        # A stack may have been built under the name that its links lead to.
        places = (place for stack in stacks for place in (stack, stack.resolve()))
        sources |= {str(place): place for place in places if not lies_in(str(place), prefixes)}
        return [Mount(source, target) for target, source in sources.items()]


def _module(name: str, module_path: str, load_as: str) -> Module:
    """A tree's names are not held to the rules of a bundle."""
    return Module.model_construct(
        module=name, easyconfig="", module_path=module_path, load_as=load_as, installation=None
    )


def _may_come_from_the_system(name: str, on_host: bool, options: Options) -> bool:
    """A site's own image may have modules, and loading shows whether it has this one."""
    if not on_host:
        return bool(options.image or options.recipe)
    places = [Path(folder, name) for folder in os.environ.get("MODULEPATH", "").split(":") if folder]
    return any(has_module(place) or place.is_dir() for place in places)
