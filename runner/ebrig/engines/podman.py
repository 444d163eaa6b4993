"""Podman, as root or rootless, through its command: its socket drops options that we need."""

import json
import os
import shutil
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from uuid import uuid4

from ebrig.core.container import ContainerExit, ContainerSpec, GpuRequest, Image, ImageSpec
from ebrig.core.errors import EngineError
from ebrig.core.host import gpus
from ebrig.core.process import Watch, attend, capture, on_terminal, stream
from ebrig.engines import identity, mounts, oci
from ebrig.engines.interface import Engine


class Podman(Engine):
    name = "podman"

    def __init__(self) -> None:
        if not shutil.which("podman"):
            raise EngineError("Podman is not installed.", "Run: sudo apt-get install podman (or dnf install)")
        # crun, the usual default, refuses a host that mixes both versions of cgroups.
        hybrid_cgroups = os.path.isdir("/sys/fs/cgroup/unified")
        self._podman = ["podman", *(["--runtime", "runc"] if hybrid_cgroups and shutil.which("runc") else [])]
        self.version = self._ask("start", "version", "--format", "{{.Client.Version}}").strip()

    def check_works(self) -> None:
        self._ask("set up its storage and runtime", "info")

    def find_image(self, reference: str) -> Image | None:
        answer = capture([*self._podman, "image", "inspect", "--", reference])
        return None if answer.returncode else oci.image_from(reference, json.loads(answer.stdout)[0])

    def images(self, label: str) -> list[Image]:
        ids = self._ask("list its images", "images", "--quiet", "--filter", f"label={label}").split()
        details = json.loads(self._ask("list its images", "image", "inspect", *set(ids))) if ids else []
        return [oci.image_from(None, entry) for entry in details]

    def pull(self, reference: str, arch: str, watch: Watch) -> None:
        self._do(f"pull {reference}", ["pull", f"--platform={oci.platform(arch)}", "--", reference], watch)

    def load(self, archive: Path, reference: str, watch: Watch) -> None:
        # Podman reads a colon in the path as the start of an image name.
        self._do(f"load {reference}", ["load", "--input", archive.name], watch, cwd=archive.parent)

    def build(self, spec: ImageSpec, watch: Watch) -> None:
        arguments = ["build", "--tag", spec.reference, f"--platform={oci.platform(spec.arch)}", *_ulimits()]
        arguments += ["--pull-never", "--layers=false", "--force-rm", "--format=docker"]
        arguments += [f"--label={name}={value}" for name, value in spec.labels.items()]
        arguments += ["--network=host"] if spec.host_network else []
        (spec.context / oci.RECIPE_FILE).write_text(spec.recipe)
        arguments += ["--file", oci.RECIPE_FILE, "."]
        self._do("build the image", arguments, watch, env={**os.environ, **spec.proxies}, cwd=spec.context)

    def save(self, image: Image, destination: Path, watch: Watch) -> None:
        arguments = ["save", "--format=docker-archive", "--output", destination.name, image.reference]
        self._do(f"save {image.reference}", arguments, watch, cwd=destination.parent)

    def remove(self, image: Image) -> None:
        self._ask(f"remove {image.reference}", "rmi", image.reference)

    def run(self, spec: ContainerSpec, watch: Watch) -> ContainerExit:
        with self._running(spec) as command:
            return self.ending(stream(command, watch, stop_signal=signal.SIGKILL))

    def attach(self, spec: ContainerSpec, tick: Callable[[], None]) -> int:
        with self._running(spec, "--interactive", *(["--tty"] if on_terminal() else [])) as command:
            return attend(command, tick)

    def remove_orphans(self) -> None:
        listing = self._ask(
            "list its containers", "ps", "--all", f"--filter=label={oci.own_label()}", "--format=json"
        )
        if orphans := oci.orphans_among(json.loads(listing)):
            self._remove_containers(*orphans)

    def _remove_containers(self, *names: str) -> None:
        capture([*self._podman, "rm", "--force", "--ignore", "--volumes", "--time=0", *names])

    @contextmanager
    def _running(self, spec: ContainerSpec, *options: str) -> Iterator[list[str]]:
        name = f"ebrig-{uuid4().hex[:12]}"
        with identity.user_for(spec, mounts.prepare(spec.mounts)) as user:
            command = [*self._podman, "run", "--rm", "--name", name, *options, *self._run_options(spec, user)]
            try:
                yield [*command, spec.image.digest, *oci.INIT[1:], *spec.command]
            except BaseException:
                self._remove_containers(name)
                raise

    def _run_options(self, spec: ContainerSpec, user: identity.User) -> list[str]:
        options = [f"--user={user.uid}:{user.gid}", *(["--userns=keep-id"] if os.getuid() else [])]
        options += [f"--group-add={group}" for group in _groups(spec, user)]
        options += ["--pull=never", "--cap-drop=all", "--http-proxy=false", "--log-driver=none"]
        options += [f"--security-opt={option}" for option in oci.security_options()]
        options += [*_ulimits(), "--pids-limit=-1", f"--shm-size={oci.shared_memory_mib()}m"]
        options += [f"--label={name}={value}" for name, value in oci.labels(spec).items()]
        options += [f"--workdir={spec.workdir}", f"--entrypoint={oci.INIT[0]}"]
        options += [] if spec.network == "default" else [f"--network={oci.network(spec)}"]
        options += _gpu_options(spec.gpus)
        options += [f"--hostname={spec.hostname}"] if spec.hostname else []
        for mount in mounts.prepare([*spec.mounts, *mounts.accounts(spec, user)]):
            options.append(f"--mount={mounts.as_option(mount)}")
        for name, value in oci.environment(spec, user).items():
            # By name alone where possible: other users can read a command line.
            options.append(f"--env={name}" if os.environ.get(name) == value else f"--env={name}={value}")
        return options

    def _ask(self, action: str, *arguments: str) -> str:
        answer = capture([*self._podman, *arguments])
        if answer.returncode:
            raise self.failure(action, answer.stderr)
        return answer.stdout

    def _do(self, action: str, arguments: list[str], watch: Watch, **options: Any) -> None:
        if stream([*self._podman, *arguments], watch, **options):
            raise self.failure(action)


def _gpu_options(request: GpuRequest | None) -> list[str]:
    if not request:
        return []
    if request.vendor == "nvidia":
        uuids = gpus.by_uuid(request.ids)  # older specs name GPUs by number only
        names = uuids if all(map(gpus.in_cdi_specs, uuids)) else request.ids
        return [f"--device=nvidia.com/gpu={each}" for each in names or ["all"]]
    return [f"--device={device}" for device in gpus.AMD_DEVICES]


def _groups(spec: ContainerSpec, user: identity.User) -> list[object]:
    """Without them, a group's cache or stack cannot be read."""
    others = user.groups - {user.gid}
    if os.getuid():
        return ["keep-groups"] if others else []  # a rootless container cannot name them
    return [*others, *(gpus.amd_groups() if oci.has_amd_gpus(spec) else [])]


def _ulimits() -> list[str]:
    return [f"--ulimit={name}={limit}:{limit}" for name, limit in oci.limits().items()]
