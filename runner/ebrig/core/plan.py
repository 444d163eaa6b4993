"""The dependency graph. A node's type says which steps of the pipeline it has been through."""

import re
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from functools import cached_property
from pathlib import PurePosixPath
from typing import Annotated, Generic, Literal, TypeVar

from pydantic import AfterValidator, BaseModel, Field, InstanceOf

from ebrig.core.container import DerivedImage
from ebrig.core.model import Model
from ebrig.core.report import Finding


def _stays_inside(path: str) -> str:
    parts = PurePosixPath(path).parts
    if not parts or path.startswith("/") or ".." in parts or "\0" in path:
        raise ValueError(f"'{path}' must be a relative path that stays inside its folder")
    return path


# The plan comes out of a container that ran easyconfigs, and the host joins these to its own paths.
RelativePath = Annotated[str, AfterValidator(_stays_inside)]
Sha256 = Annotated[str, Field(pattern=r"^[0-9a-f]{64}$")]


class NamedFile(BaseModel, frozen=True):
    """A source, patch or test script that a build will look for."""

    name: str
    software: str
    is_patch: bool
    is_certain: bool = True  # False if the build may do without it
    is_guess: bool = False  # an easyblock or a hook seems to ask for it in the middle of a build
    is_of_extension: bool = False
    is_from_git: bool = False
    is_named_by_url: bool = False
    checksums: tuple[str, ...] = ()  # those that this EasyBuild would accept
    commit: str | None = None
    urls: tuple[str, ...] = ()
    instructions: str | None = None  # for a download by hand

    @property
    def pin(self) -> str | None:
        """What fixes its content before it is at hand."""
        return next(iter(self.checksums), self.commit)


InputKind = Literal[
    "easyconfig", "patch", "source", "easyblock", "hooks", "option file", "file", "mount", "stack"
]
Shortcut = Literal["cache", "reuse", "keep-deps", "stack", "resume", "earlier run", "changed"]
Difference = Literal["hooks", "easybuild", "image", "mounts"]
UNKNOWN = "unknown"  # the digest of a file that has no checksum and is not at hand


class Input(Model, frozen=True):
    """A file or folder that a build sees."""

    kind: InputKind
    name: str
    digest: str
    source: str | None = None  # where planning sees it; a download with a checksum has none yet
    sha256: str | None = None  # as it was read, if the user can still edit it
    downloaded: datetime | None = None  # if it has no checksum, and an earlier run has kept it

    @property
    def title(self) -> str:
        kind = "hooks file" if self.kind == "hooks" else self.kind
        return "the easyconfig" if kind == "easyconfig" else f"the {kind} {self.name}"


class Decision(Model, frozen=True):
    """Whether work is done or left out, and why. Nothing is left out without one."""

    runs: bool
    reason: str
    shortcut: Shortcut | None = None  # that leaves it out, or still may if another run is first
    differs: tuple[Difference, ...] = ()  # in an entry that --keep-deps has kept


class Lineage(Model, frozen=True):
    """The digest of an action, and the same taken apart, each part with those of all its dependencies."""

    digest: str
    own: str  # all but what the builds of a run share
    shared: dict[Difference, str]


class Installed(Model, frozen=True):
    """The installation of which a build gets a copy, for an option such as --module-only."""

    options: list[str]
    digest: str
    key: str | None = None  # of an entry in the cache, unless it is in a stack
    stack: str | None = None
    folder: str | None = None
    module_file: str | None = None
    differs: list[str] = []  # what has changed since it was built
    is_moved: bool = False  # the copy lies at another path than it was built for

    @property
    def is_only_checked(self) -> bool:
        return "--sanity-check-only" in self.options

    @property
    def has_other_sources(self) -> bool:
        """Whether a source or a patch that it was built from now has other content."""
        return any(re.fullmatch(r"the (source|patch) .* changed", each) for each in self.differs)

    @property
    def gets_only_a_module(self) -> bool:
        return "--module-only" in self.options and not self.is_only_checked


class Problem(BaseModel, frozen=True):
    """Why an easyconfig cannot be built at all."""

    kind: str | None = None
    message: str
    missing: list[str] = []  # the file names of easyconfigs that were not found
    external: list[str] = []  # the external modules that were not


class ResolvedNode(Model, frozen=True):
    """One easyconfig, as the container reported it. One that does not parse has a problem and no module."""

    id: str
    path: str
    requested: bool = False
    software: str = ""
    version: str = ""
    usual_name: RelativePath | None = None  # of its file, as EasyBuild searches for it
    toolchain: str = ""
    cuda_capabilities: list[str] = []
    needs_cuda_capabilities: bool = False
    mentions_gpus: bool = False
    module: str | None = None
    module_file: RelativePath | None = None
    module_folder: str = ""  # within a hierarchy
    install_dir: RelativePath | None = None
    hidden: bool = False
    stack_module: str | None = None  # the file that gives its module, if a stack has it
    dependencies: list[str] = []
    build_dependencies: list[str] = []  # those of them that only its build needs
    source_dependencies: list[str] = []  # those of them that it needs to fetch its sources
    files: list[NamedFile] = []
    checksums: list[Sha256] = []
    external_modules: list[RelativePath] = []
    easyblocks: list[str] = []  # names of classes that it may use
    os_packages: list[list[str]] = []  # the image lacks these; one of each list will do
    declared_os_packages: list[list[str]] = []  # those that it has, too
    eulas: list[str] = []  # not accepted
    licence_signs: list[str] = []  # "eula", and the parameters that suggest that it is not free to pass on
    absent_licences: list[str] = []  # the paths in its license_file, if the container has none of them
    names_home: bool = False
    group: str | None = None  # that alone may use its installation
    problem: Problem | None = None


class PlannedNode(ResolvedNode, frozen=True):
    """After the plan step: where its files are, and how EasyBuild is to be called for it."""

    easyconfig: str = ""
    name: str = ""  # unique in the run and safe as a file name
    sha256: Sha256 | None = None
    origin: str | None = Field(default=None, exclude=True)  # the user's own file; not for plan.json
    commit: str | None = None  # at which the git repository of that file was
    edited: bool = False  # the file or one of its patches was not as in that commit
    asked_with: list[str] = []  # the arguments that a replay would give
    arguments: list[str] = []
    robot_paths: list[str] = []
    stack: str | None = None
    uses_gpus: bool = False
    uses_ccache: bool = False
    own_files: dict[RelativePath, Input] = {}  # by their paths below layout.FILES
    withheld_easyblocks: list[str] = []  # included ones that it is not expected to use
    installed: Installed | None = None
    has_robot: bool = True  # without it, no dependency is built for this one
    is_goal: bool = False  # the job that makes one part of the graph is to make this one
    is_for_another_job: bool = False  # and that job needs this one

    def is_named(self, name: str) -> bool:
        """As a user would type it."""
        return name == self.module or PurePosixPath(name).name in (self.easyconfig, self.name, self.software)


class KeyedNode(PlannedNode, frozen=True):
    """After the actions step: its image, its cache key, and whether it is built or blocked."""

    added_packages: list[list[str]] = []  # to its image, for itself or for a dependency
    derived_image: InstanceOf[DerivedImage] | None = Field(default=None, exclude=True)
    needs: dict[str, str] = {}  # for each dependency, the digest of the action that made it
    sees_stacks: bool = False
    module_folders: list[str] = []  # of its dependencies, in a hierarchy
    inputs: dict[str, str] = {}  # the parts of its action, by name
    key: str = ""
    lineage: Lineage | None = None
    # Entries that would serve as well, if this CPU can run them: each key, with the CPU of its builder.
    other_keys: dict[str, str] = Field(default={}, exclude=True)
    decision: Decision = Decision(runs=True, reason="requested")
    pull_from: str | None = None
    pull_bytes: int = 0
    missing_files: list[NamedFile] = []
    blockers: list[Finding] = []

    @property
    def keys_in_use(self) -> list[str]:
        copied = [self.installed.key] if self.installed and self.installed.key else []
        return [self.key, *self.other_keys, *copied]

    @property
    def cached(self) -> bool:
        """Here, or in the remote cache that it is pulled from."""
        return not (self.decision.runs or self.stack)


def groups_of(nodes: Iterable[ResolvedNode]) -> list[str]:
    """Their modules load only for members of these."""
    return list(dict.fromkeys(node.group for node in nodes if node.group))


Node = TypeVar("Node", bound=PlannedNode, covariant=True)


class Graph(Model, Generic[Node], frozen=True):
    schema_version: Literal[1] = 1
    nodes: Sequence[Node] = []  # each after its dependencies

    @cached_property
    def positions(self) -> dict[str, int]:
        """Of each node's id, counted from 0."""
        return {node.id: position for position, node in enumerate(self.nodes)}

    def with_dependants(self, is_chosen: Callable[[Node], object]) -> set[str]:
        """The ids of the chosen nodes, and of all that need one of them."""
        ids: set[str] = set()
        for node in self.nodes:
            if is_chosen(node) or not ids.isdisjoint(node.dependencies):
                ids.add(node.id)
        return ids

    def needed_to_run(self) -> set[str]:
        """The ids of the requested nodes, and of all that their modules load."""
        ids = {node.id for node in self.nodes if node.requested}
        for node in reversed(self.nodes):
            if node.id in ids:
                ids.update(set(node.dependencies) - set(node.build_dependencies))
        return ids

    def dependencies_of(self, nodes: Iterable[PlannedNode]) -> list[Node]:
        """All that these need, directly or not, in build order."""
        needed = {dependency for node in nodes for dependency in node.dependencies}
        for node in reversed(self.nodes):
            if node.id in needed:
                needed.update(node.dependencies)
        return [node for node in self.nodes if node.id in needed]

    def needed_to_fetch(self, nodes: Iterable[PlannedNode]) -> list[Node]:
        """The source dependencies of these, with all that those need, in build order."""
        tools = [
            self.nodes[self.positions[name]]
            for node in nodes
            for name in node.source_dependencies
            if name in node.dependencies
        ]
        needed = {node.id for node in [*tools, *self.dependencies_of(tools)]}
        return [node for node in self.nodes if node.id in needed]


class BuildPlan(Graph[PlannedNode], frozen=True):
    """A node that does not parse or resolve has a `problem`."""


class KeyedPlan(Graph[KeyedNode], frozen=True):
    """A run directory keeps it as plan.json."""

    def worth_building(self) -> set[str]:
        """Hours are not spent on the dependencies of something that is known to be blocked."""
        blocked = self.with_dependants(lambda node: node.blockers)
        goals = [node for node in self.nodes if node.is_goal] or [n for n in self.nodes if n.requested]
        possible = [node for node in goals if node.id not in blocked]
        return {node.id for node in [*possible, *self.dependencies_of(possible)]}
