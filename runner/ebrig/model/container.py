"""What an engine is asked to do, in terms that say nothing of EasyBuild."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from ebrig.model.text import plain_name


@dataclass(frozen=True)
class Mount:
    source: Path
    target: str
    writable: bool = False


@dataclass(frozen=True)
class Image:
    reference: str
    digest: str
    labels: Mapping[str, str]
    created: datetime
    size: int


@dataclass(frozen=True)
class ImageSpec:
    reference: str
    recipe: str
    arch: str
    labels: Mapping[str, str]
    host_network: bool
    proxies: Mapping[str, str]


@dataclass(frozen=True)
class ContainerSpec:
    image: Image
    command: Sequence[str]
    mounts: Sequence[Mount]
    workdir: str
    network: str  # default, host or none
    scratch: Path  # an empty folder for the engine's own files
    environment: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class ContainerExit:
    code: int
    out_of_memory: bool = False


def archive_name(reference: str) -> str:
    """The file name by which an Apptainer definition asks for a base that is in no registry."""
    return plain_name(reference.rpartition("/")[2]) + ".tar"
