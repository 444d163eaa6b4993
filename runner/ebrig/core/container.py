"""What an engine is asked to do, in terms that say nothing of EasyBuild."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from ebrig.core.text import plain_name

USER_NAME = "builder"  # in every build, as software records it, and of root's stand-in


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
    arch: str | None = None  # where the engine records it
    manifest_digest: str | None = None  # with which a registry serves it again


@dataclass(frozen=True)
class DerivedImage:
    """A catalogued image with added OS packages."""

    image: Image
    packages: Mapping[str, str]  # all that it has, with their versions
    is_only_offered: bool = False  # by a remote cache; it is pulled if something is built in it


@dataclass(frozen=True)
class ImageSpec:
    reference: str
    recipe: str
    context: Path  # where the recipe's relative paths start
    arch: str
    labels: Mapping[str, str]
    host_network: bool = False
    proxies: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class GpuRequest:
    vendor: str  # nvidia or amd
    ids: tuple[str, ...] = ()  # none means all

    @property
    def variable(self) -> str:
        """What schedulers and users narrow the choice with."""
        return "CUDA_VISIBLE_DEVICES" if self.vendor == "nvidia" else "ROCR_VISIBLE_DEVICES"


@dataclass(frozen=True)
class ContainerSpec:
    image: Image
    command: Sequence[str]
    mounts: Sequence[Mount]
    workdir: str
    network: str  # default, host or none; or unneeded, which is none where the host allows that
    scratch: Path  # an empty folder for the engine's own files
    environment: Mapping[str, str] = field(default_factory=dict)
    gpus: GpuRequest | None = None
    needs_root: bool = False  # to use what root mounted
    hostname: str | None = None  # None leaves it to the engine
    user_name: str | None = None  # None leaves it the name that it has on this host
    is_in_a_job: bool = False  # the scheduler's commands may need the image's own accounts
    groups: Sequence[str] = ()  # it is in these besides the caller's, and its own group takes the first name


@dataclass(frozen=True)
class ContainerExit:
    code: int
    out_of_memory: bool = False


def archive_name(reference: str) -> str:
    """The file name by which an Apptainer definition asks for a base that is in no registry."""
    return plain_name(reference.rpartition("/")[2]) + ".tar"


def repository_of(reference: str) -> str:
    return re.sub(r"(:[\w.-]+)?(@.*)?$", "", reference)


def is_sif(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return b"SIF_MAGIC" in file.read(64)
