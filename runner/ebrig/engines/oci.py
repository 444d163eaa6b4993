"""What Docker and Podman have in common."""

import os
import resource
from collections.abc import Iterable, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote_to_bytes

from ebrig.core.choices import OCI_ARCHITECTURES
from ebrig.core.container import ContainerSpec, Image, repository_of
from ebrig.core.files.ownership import owner
from ebrig.core.host import machine
from ebrig.engines.identity import User

_OWNER_LABEL = "ebrig.container"
_SCRATCH_LABEL = "ebrig.scratch"
RECIPE_FILE = ".ebrig.Dockerfile"
# A shell as process 1 reaps orphans, and needs no init program on the host.
INIT = ["/bin/sh", "-c", '"$@"; exit $?', "sh"]
# yum and rpm on older systems walk every possible descriptor.
_MOST_OPEN_FILES = 65536
_ARCHITECTURES = {theirs: ours for ours, theirs in OCI_ARCHITECTURES.items()}


def image_from(reference: str | None, details: Mapping[str, Any]) -> Image:
    """From the answer to `image inspect`."""
    digest = "sha256:" + details["Id"].removeprefix("sha256:")
    return Image(
        reference=reference or next(iter(details.get("RepoTags") or []), digest),
        digest=digest,
        labels=details["Config"].get("Labels") or {},
        created=datetime.fromisoformat(details["Created"]),
        size=details["Size"],
        arch=_ARCHITECTURES.get(details["Architecture"], details["Architecture"]),
        manifest_digest=details.get("Digest") or _pulled_as(reference or "", details),
    )


def _pulled_as(reference: str, details: Mapping[str, Any]) -> str | None:
    """Docker lists a digest for each repository, and shortens the names of its own registry."""
    repository = f"/{repository_of(reference)}"
    listed = (each.partition("@") for each in details.get("RepoDigests") or [])
    return min((digest for name, _, digest in listed if repository.endswith(f"/{name}")), default=None)


def labels(spec: ContainerSpec) -> dict[str, str]:
    return {_OWNER_LABEL: owner(), _SCRATCH_LABEL: quote(bytes(spec.scratch))}


def own_label() -> str:
    return f"{_OWNER_LABEL}={owner()}"


def orphans_among(containers: Iterable[Mapping[str, Any]]) -> list[str]:
    """The ids, from a listing of those that have `own_label`."""
    return [
        each["Id"]
        for each in containers
        if not os.path.exists(unquote_to_bytes(each["Labels"][_SCRATCH_LABEL]))
    ]


def security_options() -> list[str]:
    # The other way to let SELinux allow the mounts would relabel the user's files.
    return ["no-new-privileges", *(["label=disable"] if os.path.exists("/sys/fs/selinux/enforce") else [])]


def limits() -> dict[str, int]:
    """The highest that this process could grant. Podman's defaults are higher, and then nothing starts."""
    ceilings = {
        "nofile": (resource.RLIMIT_NOFILE, _MOST_OPEN_FILES),
        "nproc": (resource.RLIMIT_NPROC, int(Path("/proc/sys/kernel/pid_max").read_text())),
    }
    chosen = {}
    for name, (kind, ceiling) in ceilings.items():
        hard = resource.getrlimit(kind)[1]
        chosen[name] = ceiling if hard == resource.RLIM_INFINITY else min(hard, ceiling)
    return chosen


def shared_memory_mib() -> int:
    """Half the memory, as on a host. The engines' 64 MiB fails MPI's and PyTorch's tests."""
    return machine.memory_mib() // 2


def network(spec: ContainerSpec) -> str:
    return "none" if spec.network == "unneeded" else spec.network


def platform(arch: str) -> str:
    return f"linux/{OCI_ARCHITECTURES[arch]}"


def has_amd_gpus(spec: ContainerSpec) -> bool:
    return spec.gpus is not None and spec.gpus.vendor == "amd"


def environment(spec: ContainerSpec, user: User) -> dict[str, str]:
    """NVIDIA's GPUs are passed through one by one; AMD's all are, and a variable chooses among them."""
    gpus = spec.gpus
    chosen = {gpus.variable: ",".join(gpus.ids)} if gpus and gpus.ids and has_amd_gpus(spec) else {}
    return user.variables(spec) | chosen | dict(spec.environment)
