"""This host's GPUs, and which of them a run may use."""

import os
import shutil
from contextlib import suppress
from pathlib import Path

from ebrig.core.container import GpuRequest
from ebrig.core.errors import HostError, UsageError
from ebrig.core.host import machine
from ebrig.core.process import capture

AMD_DEVICES = ("/dev/kfd", "/dev/dri")
_CDI_FOLDERS = ("/etc/cdi", "/var/run/cdi")


def in_cdi_specs(name: str = "nvidia.com/gpu") -> bool:
    specs = (path for folder in _CDI_FOLDERS for path in Path(folder).glob("*") if os.access(path, os.R_OK))
    return any(name.encode() in path.read_bytes() for path in specs if path.is_file())


def vendor() -> str | None:
    if shutil.which("nvidia-smi") or os.path.exists("/dev/nvidiactl") or in_cdi_specs():
        return "nvidia"
    return "amd" if os.path.exists(AMD_DEVICES[0]) else None


def query(fields: str, timeout: float | None = None) -> list[str]:
    """A row for each NVIDIA GPU that this process may use."""
    if not shutil.which("nvidia-smi"):
        return []
    answer = capture(["nvidia-smi", f"--query-gpu={fields}", "--format=csv,noheader"], timeout=timeout)
    return [] if answer.returncode else answer.stdout.splitlines()


def has_any(maker: str) -> bool:
    if vendor() != maker.lower():
        return False
    return can_open_amd() if vendor() == "amd" else bool(query("gpu_name,driver_version"))


def request(choice: str | None) -> GpuRequest | None:
    """For `--gpus`, within what a scheduler has allotted."""
    if not choice:
        return None
    maker = vendor() or "nvidia"  # the engine may know better than this process
    ids = () if choice == "all" else tuple(choice.split(","))
    variable = GpuRequest(maker).variable
    if variable not in os.environ:
        return GpuRequest(maker, ids)
    allotted = tuple(each.strip() for each in os.environ[variable].split(","))
    if allotted[0] in ("", "-1", "NoDevFiles"):
        raise HostError(
            f"{variable} allows no GPU.", f"Ask the scheduler for one, or unset {variable}.", kind="gpu"
        )
    if others := [each for each in ids if each not in allotted]:
        raise UsageError(
            f"--gpus {','.join(others)} is not within {variable}={os.environ[variable]}.",
            "Use --gpus all for those that were allotted.",
        )
    return GpuRequest(maker, ids or allotted)


def at_hand() -> GpuRequest | None:
    """For `--gpus auto`. A job that was allotted none gets none, although an engine could reach them."""
    if not (maker := vendor()) or not (in_cdi_specs() or has_any(maker)):
        return None
    if machine.is_in_a_job() and GpuRequest(maker).variable not in os.environ:
        return None
    with suppress(HostError):
        return request("all")
    return None


def by_uuid(ids: tuple[str, ...]) -> list[str]:
    """In a job, GPUs are numbered from 0 among those allotted; an engine numbers all of the host's."""
    uuids = {str(number): row for number, row in enumerate(query("uuid")) if row.startswith("GPU-")}
    return [uuids.get(each, each) for each in ids]


def amd_groups() -> list[int]:
    """By number: the names of these groups mean nothing in an image."""
    return sorted(
        {path.stat().st_gid for path in [Path(AMD_DEVICES[0]), *Path(AMD_DEVICES[1]).glob("render*")]}
    )


def can_open_amd() -> bool:
    return os.access(AMD_DEVICES[0], os.R_OK | os.W_OK)


def remedy(maker: str, engine: str) -> str:
    if maker == "amd":
        return "Check that this user can open /dev/kfd and /dev/dri: sudo usermod -aG render,video $USER"
    toolkit = "Check that nvidia-smi works, install the NVIDIA Container Toolkit, and run: sudo nvidia-ctk"
    return {
        "docker": f"{toolkit} runtime configure --runtime=docker && sudo systemctl restart docker",
        "podman": f"{toolkit} cdi generate --output=/etc/cdi/nvidia.yaml",
        "apptainer": "Check that nvidia-smi is on PATH and works; in a job, ask the scheduler for a GPU.",
    }[engine]
