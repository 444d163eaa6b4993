"""Docker, through its SDK."""

import io
import os
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any

import docker
from docker.errors import APIError, DockerException, NotFound
from docker.types import DeviceRequest, LogConfig, Mount, Ulimit
from dockerfile_parse import DockerfileParser
from requests import RequestException
from urllib3.exceptions import HTTPError

from ebrig.core.choices import OCI_ARCHITECTURES
from ebrig.core.container import ContainerExit, ContainerSpec, GpuRequest, Image, ImageSpec, repository_of
from ebrig.core.errors import EngineError, HostError
from ebrig.core.host import gpus
from ebrig.core.process import Watch, attend, on_terminal, pump
from ebrig.engines import identity, mounts, oci
from ebrig.engines.interface import Engine

# The SDK lets the errors of its transport through. Not any OSError: a full disk is not Docker's fault.
_SDK_ERRORS = (DockerException, RequestException, HTTPError, ConnectionError, TimeoutError)
_CANNOT_MOUNT = (
    "Docker's daemon mounts as root, so it cannot reach a private folder on NFS with root_squash, nor one on "
    "another host. Keep --cache-dir, --out and --work-dir on its own disk, or use --engine apptainer."
)


class Docker(Engine):
    name = "docker"

    def __init__(self) -> None:
        try:
            self._api = docker.from_env().api
            about = self._api.version()
            security = self._api.info().get("SecurityOptions") or []
        except _SDK_ERRORS as error:
            raise _unreachable(error) from None
        if any(part["Name"] == "Podman Engine" for part in about.get("Components") or []):
            raise EngineError("The Docker socket is served by Podman.", "Use --engine podman.")
        self.version = about["Version"]
        self._native = about["Arch"]
        self._rootless = "name=rootless" in security
        self._remapped = "name=userns" in security

    def find_image(self, reference: str) -> Image | None:
        with self._doing(f"look up {reference}"), suppress(NotFound):
            return oci.image_from(reference, self._api.inspect_image(reference))
        return None

    def find_base(self, reference: str, arch: str) -> Image | None:
        return self.find_image(self._own_name(reference, arch)) or self.find_image(reference)

    def _own_name(self, reference: str, arch: str) -> str:
        """The containerd store keeps all platforms under one name, and runs the host's if it has that."""
        if (wanted := OCI_ARCHITECTURES[arch]) == self._native:
            return reference
        with self._doing(f"look up {reference}"):
            # The SDK cannot ask for these. The older store answers without them.
            url = f"{self._api.base_url}/v{self._api.api_version}/images/{reference}/json"
            answer = self._api.get(url, params={"manifests": 1}, timeout=self._api.timeout)
            details = answer.json() if answer.ok else {}
        for manifest in details.get("Manifests") or []:
            platform = manifest["Descriptor"].get("platform") or {}
            is_wanted = (platform.get("os"), platform.get("architecture")) == ("linux", wanted)
            if is_wanted and manifest["ID"] != details["Id"]:
                return f"{repository_of(reference)}@{manifest['ID']}"
        return reference

    def images(self, label: str) -> list[Image]:
        with self._doing("list its images"):
            listed = self._api.images(filters={"label": label})
            return [oci.image_from(None, self._api.inspect_image(entry["Id"])) for entry in listed]

    def pull(self, reference: str, arch: str, watch: Watch) -> None:
        def fetch(name: str) -> None:
            with self._doing(f"pull {name}"):
                self._follow(
                    self._api.pull(name, platform=oci.platform(arch), stream=True, decode=True), watch
                )

        fetch(reference)
        if (own := self._own_name(reference, arch)) != reference:
            fetch(own)  # its layers are there by now

    def load(self, archive: Path, reference: str, watch: Watch) -> None:
        with self._doing(f"load {reference}"), archive.open("rb") as file:
            self._follow(self._api.load_image(file), watch)

    def save(self, image: Image, destination: Path, watch: Watch) -> None:
        with self._doing(f"save {image.reference}"), destination.open("wb") as file:
            pump(self._api.get_image(image.reference), Watch(file.write, watch.tick))

    def build(self, spec: ImageSpec, watch: Watch) -> None:
        recipe = DockerfileParser(fileobj=io.BytesIO(spec.recipe.encode()))
        # This builder starts each RUN with no platform, so FROM must leave it no choice.
        if (
            bases := [self._own_name(each, spec.arch) for each in recipe.parent_images]
        ) != recipe.parent_images:
            recipe.parent_images = bases
        (spec.context / oci.RECIPE_FILE).write_text(recipe.content)
        with self._doing("build the image"):
            messages = self._api.build(
                path=str(spec.context),
                dockerfile=oci.RECIPE_FILE,
                tag=spec.reference,
                labels=dict(spec.labels),
                buildargs=dict(spec.proxies),
                platform=oci.platform(spec.arch),
                network_mode="host" if spec.host_network else None,
                nocache=True,
                rm=True,
                forcerm=True,
                decode=True,
            )
            self._follow(messages, watch)

    def remove(self, image: Image) -> None:
        with self._doing(f"remove {image.reference}"):
            self._api.remove_image(image.reference)

    def run(self, spec: ContainerSpec, watch: Watch) -> ContainerExit:
        with self._running(spec) as container:
            output = self._api.attach(container, stream=True)
            self._api.start(container)
            try:
                pump(output, watch)
            finally:
                # The daemon cannot remove a container while its output waits for a reader.
                with suppress(OSError, *_SDK_ERRORS):
                    output.close()
            code = self._api.wait(container)["StatusCode"]
            killed = code != 0 and self._api.inspect_container(container)["State"]["OOMKilled"]
            return ContainerExit(code, out_of_memory=killed)

    def attach(self, spec: ContainerSpec, tick: Callable[[], None]) -> int:
        # The SDK has nothing that handles a terminal.
        if not shutil.which("docker"):
            raise EngineError("A shell needs the docker command.", "Install Docker's client.")
        with self._running(spec, stdin_open=True, tty=on_terminal()) as container:
            return attend(["docker", "start", "--attach", "--interactive", container], tick)

    def remove_orphans(self) -> None:
        with suppress(*_SDK_ERRORS):  # another run may be removing them too
            for orphan in oci.orphans_among(
                self._api.containers(all=True, filters={"label": oci.own_label()})
            ):
                self._api.remove_container(orphan, force=True, v=True)

    @contextmanager
    def _running(self, spec: ContainerSpec, stdin_open: bool = False, tty: bool = False) -> Iterator[str]:
        # A rootless daemon maps the container's root to the caller, and no other user.
        mapped = nullcontext(identity.User(0, 0, "root"))
        runs_as = mapped if self._rootless else identity.user_for(spec, mounts.prepare(spec.mounts))
        with self._doing("run the container"), runs_as as user:
            container = self._create(spec, user, stdin_open, tty)
            try:
                yield container
            finally:
                with suppress(*_SDK_ERRORS):  # the daemon may be what died
                    self._api.remove_container(container, force=True, v=True)

    def _create(self, spec: ContainerSpec, user: identity.User, stdin_open: bool, tty: bool) -> str:
        bound = mounts.prepare([*spec.mounts, *mounts.accounts(spec, user)])
        open_files = oci.limits()["nofile"]
        groups = {*user.groups, *(gpus.amd_groups() if oci.has_amd_gpus(spec) else [])}
        host_config = self._api.create_host_config(
            mounts=[Mount(m.target, str(m.source), type="bind", read_only=not m.writable) for m in bound],
            network_mode=oci.network(spec),
            cap_drop=["ALL"],
            security_opt=oci.security_options(),
            group_add=[] if self._rootless else list(map(str, groups)),
            devices=list(gpus.AMD_DEVICES) if oci.has_amd_gpus(spec) else [],
            device_requests=_nvidia_requests(spec.gpus),
            pids_limit=-1,
            ulimits=[Ulimit(name="nofile", soft=open_files, hard=open_files)],
            userns_mode="host" if self._remapped else None,
            shm_size=f"{oci.shared_memory_mib()}m",
            log_config=LogConfig(type="none"),
        )
        created = self._api.create_container(
            spec.image.digest,
            entrypoint=oci.INIT,
            command=list(spec.command),
            user=f"{user.uid}:{user.gid}",
            hostname=spec.hostname,
            working_dir=spec.workdir,
            environment=oci.environment(spec, user),
            labels=oci.labels(spec),
            host_config=host_config,
            use_config_proxy=False,
            stdin_open=stdin_open,
            tty=tty,
        )
        return str(created["Id"])

    def _follow(self, messages: Iterable[Mapping[str, Any]], watch: Watch) -> None:
        def lines() -> Iterator[bytes]:
            for message in messages:
                # A failure arrives as one more message, not as an exception.
                if "error" in message:
                    # It repeats the whole failed command, which the log has already.
                    raise DockerException(message["error"].rpartition("' returned ")[2])
                if "stream" in message:
                    yield message["stream"].encode()
                elif "status" in message and not message.get("progressDetail"):
                    yield f"{message.get('id', '')} {message['status']}\n".encode()

        pump(lines(), watch)

    @contextmanager
    def _doing(self, action: str) -> Iterator[None]:
        try:
            yield
        except _SDK_ERRORS as error:
            detail = error.explanation if isinstance(error, APIError) else None
            failure = self.failure(action, detail or str(error))
            if re.search(
                r"(mount|bind source).*(permission denied|does not exist)", failure.message, re.I | re.S
            ):
                failure.remedy = _CANNOT_MOUNT
            raise failure from None


def _nvidia_requests(request: GpuRequest | None) -> list[DeviceRequest]:
    if not request or request.vendor != "nvidia":
        return []
    if request.ids:
        return [DeviceRequest(device_ids=gpus.by_uuid(request.ids), capabilities=[["gpu"]])]
    return [DeviceRequest(count=-1, capabilities=[["gpu"]])]


def _unreachable(error: Exception) -> HostError:
    if "Permission denied" in str(error):
        remedy = "Use --engine podman or apptainer, or run: sudo usermod -aG docker $USER"
        return EngineError("This user may not open Docker's socket.", remedy)
    address = os.environ.get("DOCKER_HOST", "its default address")
    return EngineError(
        f"No Docker daemon answers at {address}.", "Set DOCKER_HOST, or run: sudo systemctl start docker"
    )
