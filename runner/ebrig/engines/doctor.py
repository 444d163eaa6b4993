"""`ebrig doctor`: what this host can do, and how to mend what it cannot."""

import fcntl
import os
import shutil
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Literal

from ebrig import engines
from ebrig.core.choices import ARCHITECTURES, ENGINE_CLASSES, ENGINES
from ebrig.core.errors import HostError
from ebrig.core.files import locks
from ebrig.core.host import emulation, gpus, machine
from ebrig.core.process import capture
from ebrig.core.request import EngineOptions, Options
from ebrig.core.settings import cache_directory

_PATIENCE_SECONDS = 2.0
_ENOUGH_GIB = 20


@dataclass(frozen=True)
class Check:
    name: str
    status: Literal["ok", "absent", "problem"]  # what is absent may not be needed
    detail: str
    remedy: str = ""


def examine(options: Options) -> list[Check]:
    """All at once, and without waiting long for any: a daemon or a driver can hang."""
    cache = cache_directory(options)
    probes: dict[str, Callable[[str], Check]] = {
        **{name: partial(_engine, options, cache) for name in ENGINE_CLASSES},
        "user namespaces": _user_namespaces,
        "network namespaces": partial(_offline_builds, options, cache),
        "subuid entry": _subuid,
        **{f"{arch} emulation": _emulation for arch in ARCHITECTURES if arch != machine.architecture()},
        "GPUs": _gpus,
        "GPU toolkit": _toolkit,
        "disk: cache": partial(_disk, cache, "--cache-dir"),
        "disk: runs": partial(_disk, options.out or Path.cwd(), "--out"),
        "locks: cache": partial(_locks, cache),
    }
    late = f"no answer in {_PATIENCE_SECONDS:g} s"
    checks = {
        name: Check(name, "problem", late, "Run ebrig doctor again. If this repeats, the program hangs.")
        for name in probes
    }

    def attempt(name: str) -> None:
        try:
            checks[name] = probes[name](name)
        except HostError as error:
            checks[name] = Check(name, "problem", error.message, error.remedy)
        except OSError as error:
            checks[name] = Check(name, "problem", str(error))
        except subprocess.TimeoutExpired:
            return

    deadline = time.monotonic() + _PATIENCE_SECONDS
    threads = [threading.Thread(target=attempt, args=[name], daemon=True) for name in probes]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(0, deadline - time.monotonic()))
    return list(checks.values())


def can_build(checks: list[Check]) -> bool:
    return any(check.name in ENGINES and check.status == "ok" for check in checks)


def _engine(options: EngineOptions, cache: Path, name: str) -> Check:
    try:
        engine = engines.connect(options.replace(engine=name), cache)
    except HostError as error:
        return Check(name, "problem" if shutil.which(name) else "absent", error.message, error.remedy)
    engine.check_works()
    return Check(name, "ok", engine.version)


def _offline_builds(options: EngineOptions, cache: Path, name: str) -> Check:
    """Many clusters switch network namespaces off. Docker and Podman do not run there at all."""
    try:
        engine = engines.connect(options.replace(engine="apptainer"), cache)
        engine.check_works()
    except HostError:
        return Check(name, "absent", "needed only under Apptainer")
    engine.check_can_go_offline()
    return Check(name, "ok", "--offline works under Apptainer")


def _user_namespaces(name: str) -> Check:
    answer = capture(["unshare", "--user", "--map-root-user", "true"], timeout=_PATIENCE_SECONDS)
    if not answer.returncode:
        return Check(name, "ok", "this user can make them")
    apparmor = Path("/proc/sys/kernel/apparmor_restrict_unprivileged_userns")
    restricted = apparmor.exists() and apparmor.read_text().strip() == "1"
    setting = f"kernel.{apparmor.name}=0" if restricted else "user.max_user_namespaces=15000"
    return Check(name, "problem", "rootless Podman and Apptainer may not start", f"sudo sysctl -w {setting}")


def _subuid(name: str) -> Check:
    if machine.has_subordinate_ids():
        return Check(name, "ok", "images can be built without root")
    ids = "--add-subuids 1000000-1065535 --add-subgids 1000000-1065535"
    detail = "rootless Podman and Apptainer cannot build every image; use ebrig image load for those"
    return Check(name, "absent", detail, f"sudo usermod {ids} {machine.user_name()}")


def _emulation(name: str) -> Check:
    arch = name.split()[0]
    try:
        emulation.check(arch)
    except HostError as error:
        return Check(name, "absent", error.message, emulation.command_to_enable(arch))
    return Check(name, "ok", "a qemu handler is registered")


def _gpus(name: str) -> Check:
    vendor = gpus.vendor()
    if vendor == "amd":
        if gpus.can_open_amd():
            return Check(name, "ok", "AMD")
        return Check(name, "problem", "this user cannot open /dev/kfd", gpus.remedy(vendor, ""))
    if rows := gpus.query("gpu_name,driver_version", _PATIENCE_SECONDS):
        return Check(name, "ok", "; ".join(f"{rows.count(row)} x {row}" for row in dict.fromkeys(rows)))
    if vendor:
        return Check(
            name, "problem", "nvidia-smi lists no GPU", "sudo modprobe nvidia nvidia_uvm; nvidia-smi"
        )
    return Check(name, "absent", "none found")


def _toolkit(name: str) -> Check:
    if gpus.vendor() != "nvidia":
        return Check(name, "absent", "needed only for NVIDIA GPUs")
    ready = {"docker": bool(shutil.which("nvidia-container-runtime-hook")), "podman": gpus.in_cdi_specs()}
    lacking = [engine for engine, is_ready in ready.items() if shutil.which(engine) and not is_ready]
    if not lacking:
        return Check(name, "ok", "set up for the engines that need it")
    remedies = "\n".join(gpus.remedy("nvidia", engine) for engine in lacking)
    return Check(name, "problem", f"not set up for {' and '.join(lacking)}", remedies)


def _locks(cache: Path, name: str) -> Check:
    folder = _existing(cache)
    remedy = "Choose another --cache-dir, or have it mounted with flock (Lustre) or local_lock=none (NFS)."
    if os.access(folder, os.W_OK):
        with tempfile.TemporaryFile(dir=folder) as file:
            try:
                locks.take(file.fileno(), fcntl.F_WRLCK)
            except OSError as error:
                return Check(name, "problem", f"locking fails at {cache}: {error.strerror}", remedy)
    if reason := locks.why_only_local(folder):
        return Check(name, "problem", f"no lock at {cache} holds between hosts: {reason}", remedy)
    return Check(name, "ok", "no mount option keeps them from other hosts")


def _existing(path: Path) -> Path:
    return next(folder for folder in [path, *path.parents] if folder.exists())


def _disk(path: Path, option: str, name: str) -> Check:
    free = shutil.disk_usage(_existing(path)).free / 2**30
    detail = f"{free:.0f} GiB free at {path}"
    if free >= _ENOUGH_GIB:
        return Check(name, "ok", detail)
    return Check(
        name,
        "problem",
        f"{detail}; a toolchain needs {_ENOUGH_GIB}",
        f"Run ebrig image prune, or choose another {option}.",
    )
