"""What a bundle says of itself. It may come from anyone, so every path in it is checked."""

import json
import os
import re
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Annotated, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, PlainSerializer, model_validator

from ebrig.core.lock import LOCK
from ebrig.core.model import Model, load_stored, parse_json
from ebrig.core.plan import Sha256
from ebrig.core.report import FileHash
from ebrig.core.request import Architecture, Options, matching

FORMAT_VERSION = 1
MANIFEST = "manifest.json"
CHECKSUMS = "SHA256SUMS"
OWN_NAMES = ".ebrig"  # how the names of an installation's lock and drafts begin

KEPT_MODES = 0o775  # never setuid, and never writable by all

LARGEST_MANIFEST = 256 << 20
LARGEST_CONTENT = 500 << 30
LARGEST_MODULES = 64 << 20
MOST_ENTRIES = 1_000_000

_UNSAFE_PATH = re.compile(rf"/(?:\.?\.?/|{re.escape(OWN_NAMES)}[.-])|\0")


def on_disk(name: str) -> str:
    """Names in a bundle are the same bytes in every locale."""
    return name if name.isascii() else os.fsdecode(as_bytes(name))


def as_bytes(name: str) -> bytes:
    return name.encode(errors="surrogateescape")


def as_name(raw: bytes) -> str:
    return raw.decode(errors="surrogateescape")


def lies_in(path: str, folders: Iterable[str]) -> bool:
    return f"{path}/".startswith(tuple(f"{folder}/" for folder in folders))


def enclosing(path: str, folders: Container[str]) -> str | None:
    """The outermost of many folders that is this path, or holds it."""
    end = 0
    while end >= 0:
        end = path.find("/", end + 1)
        if (folder := path if end < 0 else path[:end]) in folders:
            return folder
    return None


def _text(text: str) -> str:
    if b"\0" in as_bytes(text):
        raise ValueError("it holds a NUL")
    return text


def _absolute(path: str) -> str:
    if not path.startswith("/") or _UNSAFE_PATH.search(f"{path}/"):
        raise ValueError(f"'{path}' is not a plain absolute path")
    return path


Text = Annotated[str, AfterValidator(_text)]
Absolute = Annotated[Text, AfterValidator(_absolute)]
ModuleName = Annotated[Text, matching(r"[^\s-]\S*", "the name of a module")]
GroupName = Annotated[Text, matching(r"[^:,\x00-\x1f]+", "the name of a group")]
Mode = Annotated[
    int,
    BeforeValidator(lambda octal: int(str(octal), 8) & KEPT_MODES),
    PlainSerializer(lambda mode: f"{mode:03o}"),
]


@dataclass(slots=True)
class File:
    sha256: Sha256
    size: Annotated[int, Field(ge=0)]
    executable: bool


class Module(BaseModel):
    """One easyconfig's software, whether it is packed or left out."""

    module: ModuleName
    easyconfig: Text
    module_path: Absolute  # what `module use` is given
    load_as: ModuleName  # shorter than `module` in a hierarchy
    installation: Absolute | None
    dependencies: list[ModuleName] = []
    library_path: list[Text] = []  # what its module adds to LD_LIBRARY_PATH
    stack: Absolute | None = None

    @property
    def module_file(self) -> str:
        """Of the Tcl form; the Lua form adds .lua."""
        return f"{self.module_path}/{self.load_as}"


class Software(Module):
    requested: bool
    sha256: Sha256 | None  # of the easyconfig
    commit: Text | None = None  # of the git repository that held the easyconfig
    edited: bool = False  # the easyconfig or a patch was not as in that commit
    group: GroupName | None = None  # of its installation and its module file
    sources: list[FileHash] = []
    patches: list[FileHash] = []
    sanity_commands: list[Text] = []
    sanity_commands_left_out: list[Text] = []  # they use the build's files, or the internet
    os_packages: list[list[Text]] = []  # one of each list will do
    only_in_lua: list[Text] = []  # what a Tcl module lacks that an earlier release translated


class Origin(BaseModel):
    os: Text | None
    recipe_sha256: Text | None
    glibc: Text | None
    easybuild: Text | None
    easybuild_commits: list[Text] = []
    easybuild_sha256: Text | None
    arguments: list[Text] = []  # EasyBuild's options that shaped it
    reductions: list[Text] = []

    @property
    def makes_only_modules(self) -> bool:
        return any(re.search(r"^--module-only|^skipped steps:.* install\b", each) for each in self.reductions)


class Cpu(BaseModel):
    target: Text | None  # archspec's name
    flags: Text | None
    native: bool


class LibraryUse(Model):
    """A shared library that some ELF files need, and that the bundle does not give them."""

    library: Text  # a name to search for, or a path
    versions: list[Text]
    files: list[Text]
    places: list[Text] = []  # where they look before the OS's own folders
    packed_as: Text | None = None  # a copy in the bundle that comes first, but lacks these versions
    may_be_loaded_already: bool = False  # the bundle has one by that name, off their search path


class Needs(BaseModel):
    prefix: Annotated[str, AfterValidator(lambda prefix: _absolute(Options(prefix=prefix).prefix))]
    arch: Architecture
    glibc: Text | None
    libstdcxx: Text | None
    os_libraries: list[Text]
    os_packages: list[list[Text]]
    cpu: Cpu
    cuda_capabilities: list[Text]
    libraries: list[LibraryUse]


class Contents(BaseModel):
    """Paths are relative to the prefix."""

    folders: list[str] = []
    links: dict[str, Text] = {}
    files: dict[str, File] = {}
    modes: dict[str, Mode] = {}  # of what has neither 644 nor 755


class Manifest(Contents):
    format_version: int = FORMAT_VERSION
    origin: Origin
    software: Annotated[list[Software], Field(min_length=1)]  # each after its dependencies
    left_out: list[Module] = []
    needs: Needs
    lock_sha256: Sha256 | None = None

    @model_validator(mode="after")
    def _stays_in_the_prefix(self) -> Self:
        # Since each parent must be a folder of the bundle, nothing can be written through one of its links.
        folders = {"", *self.folders}
        paths = [*self.folders, *self.links, *self.files]
        own = (MANIFEST, CHECKSUMS, *[LOCK] * bool(self.lock_sha256))
        for path in paths:
            if _UNSAFE_PATH.search(f"/{_text(path)}/") or path in own:
                raise ValueError(f"the path '{path}' is not a plain one below the prefix")
            if (parent := path.rpartition("/")[0]) not in folders:
                raise ValueError(f"'{path}' lies in '{parent}', which is not one of its folders")
        if len(set(paths)) < len(paths) or not all(self.links.values()):
            raise ValueError("a path is listed twice, or a link has no target")
        for each in self.software:
            for path in filter(None, [each.installation, each.module_path]):
                if not path.startswith(f"{self.needs.prefix}/") or self.relative(path) not in folders:
                    raise ValueError(f"'{path}' is not one of its folders")
        if sum(file.size for path, file in self.files.items() if self.is_of_modules(path)) > LARGEST_MODULES:
            raise ValueError(f"its module files are over the limit of {LARGEST_MODULES >> 20} MiB")
        return self

    def relative(self, path: str) -> str:
        return path.removeprefix(f"{self.needs.prefix}/")

    def place_of(self, module: Module) -> str:
        """Its installation, relative to the prefix. Empty if it has none."""
        return self.relative(module.installation or "")

    @cached_property
    def installations(self) -> set[str]:
        return {self.place_of(each) for each in self.software if each.installation}

    @cached_property
    def hollow_installations(self) -> set[str]:
        """Those that hold no software, because their run made only the modules."""
        return self.installations - self._with_software if self.origin.makes_only_modules else set()

    def is_hollow(self, software: Software) -> bool:
        return self.origin.makes_only_modules and self.place_of(software) not in self._with_software

    @cached_property
    def _with_software(self) -> set[str]:
        owners = ((self.installation_of(path), path) for path in [*self.files, *self.links])
        return {each for each, path in owners if each and not path.startswith(f"{each}/easybuild/")}

    @cached_property
    def _module_trees(self) -> tuple[str, ...]:
        return tuple({self.relative(each.module_path).partition("/")[0] + "/" for each in self.software})

    def is_of_modules(self, path: str) -> bool:
        return f"{path}/".startswith(self._module_trees) and not self.installation_of(path)

    def installation_of(self, path: str) -> str | None:
        around = self._installation_around(path.rpartition("/")[0])
        return around or (path if path in self.installations else None)

    @cached_property
    def _installation_around(self) -> Callable[[str], str | None]:
        """A folder has many files, and each is asked for several times."""
        return cache(partial(enclosing, folders=self.installations))

    @cached_property
    def groups(self) -> dict[str, str]:
        """For each installation and module file that has one."""
        places = (
            (place, each.group)
            for each in self.software
            for place in (
                self.place_of(each),
                *(self.relative(each.module_file) + end for end in ("", ".lua")),
            )
        )
        return {place: group for place, group in places if place and group}

    def group_of(self, path: str) -> str | None:
        return self.groups.get(enclosing(path, self.groups) or "") if self.groups else None

    def closure(self, module: Module) -> list[Module]:
        return closure(module, self._by_name)

    @cached_property
    def _by_name(self) -> dict[str, Module]:
        return {each.module: each for each in [*self.left_out, *self.software]}

    def encode(self) -> bytes:
        """With one line for each file, which keeps it quick to write and fit for grep and diff."""
        first = ["format_version", "origin", "software", "left_out", "needs", "folders", "links"]
        first += [name for name in ("modes", "lock_sha256") if getattr(self, name)]
        described = self.model_dump(include=set(first))
        head = json.dumps({name: described[name] for name in first}, indent=1).removesuffix("\n}")
        rows = ",\n".join(
            f'  {json.dumps(path)}: {{"sha256": "{file.sha256}", "size": {file.size}, '
            f'"executable": {str(file.executable).lower()}}}'
            for path, file in self.files.items()
        )
        return f'{head},\n "files": {{\n{rows}\n }}\n}}\n'.encode()

    def checksums(self) -> bytes:
        """As `sha256sum` writes them."""
        lines = [f"{self.lock_sha256}  {LOCK}\n"] if self.lock_sha256 else []
        for path, file in self.files.items():
            escaped = path.replace("\\", "\\\\").replace("\n", "\\n").replace("\r", "\\r")
            lines.append(("" if escaped == path else "\\") + f"{file.sha256}  {escaped}\n")
        return as_bytes("".join(lines))


def closure(module: Module, by_name: Mapping[str, Module]) -> list[Module]:
    """All that it loads, each after its own dependencies, and last itself."""
    ordered: list[Module] = []
    pending, seen = [(module, iter(module.dependencies))], {module.module}
    while pending:
        if name := next((name for name in pending[-1][1] if name in by_name and name not in seen), None):
            seen.add(name)
            pending.append((by_name[name], iter(by_name[name].dependencies)))
        else:
            ordered.append(pending.pop()[0])
    return ordered


def uses_of_the_os(uses: Iterable[LibraryUse], left_out: Iterable[Module]) -> list[LibraryUse]:
    elsewhere = [each.installation for each in left_out if each.installation]
    return [
        use for use in uses if not use.packed_as and not (use.places and lies_in(use.places[0], elsewhere))
    ]


def decode(data: bytes, origin: str) -> Manifest:
    origin, remedy = f"The manifest of {origin}", "Get a complete copy of the bundle, or export it again."
    return load_stored(Manifest, parse_json(data, origin, remedy), origin, remedy, "format_version")
