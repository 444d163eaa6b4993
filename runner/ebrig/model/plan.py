"""The graph of builds, as EasyBuild resolved it."""

from collections.abc import Iterable
from pathlib import PurePosixPath
from typing import Annotated, Literal

from pydantic import AfterValidator, BaseModel, Field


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


class Problem(BaseModel, frozen=True):
    """Why an easyconfig cannot be built at all."""

    kind: str | None = None
    message: str


class Node(BaseModel):
    """One easyconfig. One that could not be parsed has a problem and no module."""

    id: str
    path: str
    sha256: Sha256 | None = None
    requested: bool = False
    software: str = ""
    version: str = ""
    cuda_capabilities: list[str] = []
    module: str | None = None
    module_file: RelativePath | None = None
    install_dir: RelativePath | None = None
    hidden: bool = False
    dependencies: list[str] = []
    files: list[NamedFile] = []
    checksums: list[Sha256] = []
    problem: Problem | None = None

    # Filled in by the host.
    easyconfig: str = ""
    name: str = ""  # unique in the run and safe as a file name
    arguments: list[str] = []
    robot_paths: list[str] = []


class BuildPlan(BaseModel):
    schema_version: Literal[1] = 1
    nodes: list[Node] = []  # each after its dependencies

    def dependencies_of(self, nodes: Iterable[Node]) -> list[Node]:
        """All that these need, directly or not, in build order."""
        needed = {dependency for node in nodes for dependency in node.dependencies}
        for node in reversed(self.nodes):
            if node.id in needed:
                needed.update(node.dependencies)
        return [node for node in self.nodes if node.id in needed]
