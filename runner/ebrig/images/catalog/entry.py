"""One catalogue entry. Sites write these too, and the values end up in scripts, so each is checked."""

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict

from ebrig.core.request import Architecture, PackageName, matching

Word = Annotated[str, matching(r"[a-z0-9][a-z0-9._-]*", "a name of lower-case letters, digits and ._-")]
Version = Annotated[str, matching(r"\d+(\.\d+)*", "a version such as 8.6")]
Line = Annotated[str, matching(r"[^\x00-\x1f\\{}]+", "one line of plain text")]
Address = Annotated[str, matching(r"[\w{}:/.~%+=-]+", "an address with no password")]


class Repository(BaseModel):
    """An RPM repository. Addresses may hold {arch}, {altarch}, {tree} and the name of an archive."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    urls: tuple[Address, ...]
    architecture_urls: dict[Architecture, Address] = {}  # tried after the others
    keys: tuple[Address, ...] = ()  # in place of the entry's
    only: tuple[Annotated[str, matching(r"[\w.+*-]+", "a package name")], ...] = ()


class OperatingSystem(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    id: Word
    title: Line
    note: Line | None = None  # how the image differs from the real thing
    distribution: Word  # ID in os-release
    stands_in_for: Word | None = None  # a site's own image of that distribution is accepted too
    release: Version  # with a minor number, it is held at that
    glibc: Version
    gcc: Version | None = None  # the major release of its own compiler
    base_image: str
    architectures: tuple[Architecture, ...]
    built_on: tuple[Architecture, ...] = ()  # where the recipe has really been built

    package_manager: Literal["apt", "yum", "dnf", "zypper"]
    family_packages: tuple[PackageName, ...]
    release_packages: tuple[PackageName, ...] = ()
    python: Version | None = None  # of its python3
    python2: PackageName | None = None
    modules_tool: Literal["Lmod", "EnvironmentModules"]
    easybuild_4_only_on: tuple[Architecture, ...] = ()  # where its modules tool is too old for 5

    suite: Word | None = None  # for --bootstrap
    tree: Version | None = None  # the release's folder in its archive
    repositories: dict[Word, Repository] = {}  # none: the image's own are used
    keep_repositories: bool = False  # the image's own, beside those above
    keys: tuple[Address, ...] = ()
    architecture_keys: dict[Architecture, Address] = {}

    @property
    def uses_rpm(self) -> bool:
        return self.package_manager != "apt"

    @property
    def modules_packages(self) -> set[str]:
        lmod = {"apt": "lmod", "zypper": "lua-lmod"}.get(self.package_manager, "Lmod")
        # EasyBuild runs tclsh, which Debian's Environment Modules does not pull in.
        return {lmod} if self.modules_tool == "Lmod" else {"environment-modules", "tcl"}

    @property
    def packages(self) -> set[str]:
        python2 = filter(None, [self.python2])
        return {*self.family_packages, *self.release_packages, *self.modules_packages, *python2}
