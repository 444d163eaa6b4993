"""lock.json: the actions of a run, written down, and the hashes of what they built. It may be anyone's."""

import base64
from collections import Counter
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Annotated, Literal, Self, TypeVar

from pydantic import AfterValidator, ConfigDict, Field
from pydantic_core import to_json

from ebrig.core.model import Model, load_stored, parse_json
from ebrig.core.plan import RelativePath
from ebrig.core.report import Build

LOCK = "lock.json"
_REMEDY = "Get a complete copy of the lock.json that ebrig wrote."


def _in_base64(text: str) -> str:
    base64.b64decode(text, validate=True)
    return text


class _Part(Model):
    model_config = ConfigDict(frozen=True)


class LockedImage(_Part):
    made_from: Literal["catalogue", "bootstrap", "base_image", "image", "recipe"]
    base: str  # a name in a registry, or the name of a file without its folder
    base_digest: str | None = None
    recipe_sha256: str | None = None
    packages: dict[str, str] = {}  # the version of each


class LockedSystem(_Part):
    os: str | None = None  # in the catalogue
    os_name: str | None = None
    os_version: str | None = None
    arch: str
    glibc: str | None = None
    gcc: str | None = None
    python: str | None = None


class LockedEasyBuild(_Part):
    version: str
    commits: list[str] = []
    sha256: str


class LockedHardware(_Part):
    optarch: str | None = None
    microarch: str | None = None  # only if the target is the native one
    gpus: str | None = None  # their vendor, if a build saw any


class LockedMount(_Part):
    digest: str
    writable: bool = False


class LockedFile(_Part):
    """Text is kept as its lines, so that it reads well in a diff."""

    lines: list[str] | None = None
    base64: Annotated[str, AfterValidator(_in_base64)] | None = None
    executable: bool = False
    masked: bool = False  # asterisks stand for a secret in it

    @classmethod
    def of(cls, content: bytes, **marks: bool) -> Self:
        with suppress(UnicodeDecodeError):
            return cls(lines=content.decode().split("\n")).replace(**marks)
        return cls(base64=base64.b64encode(content).decode()).replace(**marks)

    @property
    def content(self) -> bytes:
        if self.lines is None:
            return base64.b64decode(self.base64 or "")
        return "\n".join(self.lines).encode(errors="replace")


class LockedBuild(_Part):
    easyconfig: str
    module: str | None = None
    requested: bool = False
    file: str | None = None  # its easyconfig, among the files of the lock
    patches: list[str] = []  # likewise
    option_files: list[str] = []  # likewise: its hooks and easyblocks, and what those import
    arguments: list[str] = []  # those that name files name them as the lock does
    dependencies: list[str] = []
    sources: dict[str, str] = {}  # the checksum of each, by SOFTWARE/[extensions/]NAME
    os_packages: dict[str, str] = {}  # what its image has more, or in another version
    stack: str | None = None
    stack_digests: dict[str, str] = {}  # of itself if it is from a stack, and of its external modules
    installation: RelativePath | None = None
    result: Literal["passed", "failed", "stopped"] | None = None
    tree_sha256: str | None = None  # of all that it installed
    outputs: dict[str, str] | None = None  # of a requested build: each file's hash, and its size


class LockedSettings(_Part):
    """Under the names of ebrig's options."""

    prefix: str
    compile_for: str | None = None
    packages: list[str] = []
    env: list[str] = []  # a secret, or a value of the host, has only its name
    requested_env: list[str] = []
    not_secret: list[str] = []
    stack: list[str] = []
    stack_module_path: list[str] = []


class Pins(_Part):
    """What a run takes from a lock, beyond its request."""

    image: LockedImage | None = None
    os_packages: dict[str, str] = {}  # of the images that are derived from it
    sources: dict[str, dict[str, str]] = {}  # for each module

    def __hash__(self) -> int:
        """A request is hashed, and a dict cannot be."""
        return hash(tuple(self.sources))


class Lock(_Part):
    lock_version: int = Field(default=1, ge=1)
    system: LockedSystem
    easybuild: LockedEasyBuild
    hardware: LockedHardware = LockedHardware()
    settings: LockedSettings
    mounts: dict[str, LockedMount] = {}  # by their paths in the container
    image: LockedImage
    builds: list[LockedBuild]  # by their names
    files: dict[RelativePath, LockedFile] = {}

    def encode(self) -> str:
        document = {"lock_version": self.lock_version, **self.model_dump(exclude_defaults=True)}
        return to_json(document, indent=1).decode() + "\n"

    @classmethod
    def decode(cls, text: str | bytes, origin: str) -> Self:
        return load_stored(cls, parse_json(text, origin, _REMEDY), origin, _REMEDY, "lock_version")

    def narrowed_to(self, modules: Collection[str]) -> Self:
        """As if only these had been requested."""
        needed, below = set(modules), {each.module: each.dependencies for each in self.builds}
        for module in (pending := list(needed)):
            pending += set(below.get(module, ())) - needed
            needed.update(pending)
        kept = (each for each in self.builds if each.module in needed)
        builds = [each.replace(requested=each.module in modules) for each in kept]
        used = {name for each in builds for name in (each.file, *each.patches, *each.option_files)}
        return self.replace(
            builds=builds, files={name: self.files[name] for name in self.files if name in used}
        )


_Named = TypeVar("_Named", Build, LockedBuild)


def by_name(builds: Iterable[_Named]) -> dict[str, _Named]:
    """Under the same names for a report and a lock. Two requests for one module are told apart by order."""
    named, seen = {}, Counter[str]()
    for build in builds:
        name = build.module or build.easyconfig
        named[name + "'" * seen[name]] = build
        seen[name] += 1
    return named
