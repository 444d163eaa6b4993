"""Apptainer, through its command. It has no image store, so ebrig keeps one in its cache."""

import json
import os
import re
import shutil
import signal
import tempfile
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Self

from ebrig.core.choices import EMULATED_CPUS, OCI_ARCHITECTURES
from ebrig.core.container import ContainerExit, ContainerSpec, GpuRequest, Image, ImageSpec, Mount, is_sif
from ebrig.core.errors import EngineError, HostError
from ebrig.core.files.publishing import scratch_folder
from ebrig.core.files.trees import remove_tree
from ebrig.core.host import machine
from ebrig.core.process import Watch, attend, capture, stream
from ebrig.core.request import EngineOptions
from ebrig.core.text import version_numbers
from ebrig.engines import identity, mounts
from ebrig.engines.image_store import ImageStore
from ebrig.engines.interface import Engine

# Any other APPTAINER_* variable acts as a flag, and could mount the caller's files.
_FOR_REGISTRIES = ("AUTH_FILE", "DOCKER_USERNAME", "DOCKER_PASSWORD", "NO_HTTPS")
_KEPT_SETTINGS = ("CACHEDIR", "TMPDIR", "CONFIGDIR", *_FOR_REGISTRIES)
# gzip's default level takes four times as long, and saves only 4%. Apptainer before 1.4 ignores this.
_QUICK_PACKING = {"APPTAINER_MKSQUASHFS_ARGS": "-Xcompression-level 4"}
_ISOLATED = ("--containall", "--no-home", "--no-mount=hostfs,cwd")
_NO_NETWORK = ("--net", "--network=none")
_MAY_NOT_HAVE_STARTED = (1, 255)
_OLDEST_SINGULARITY = (3, 10)  # with --mount and --no-eval
_FIRST_WITH_ARCH = (1, 4)
_BRING_ONE = (
    "This user has no entry in /etc/subuid, which some packages need. Ask for one, or copy the image from a "
    "machine that can build it: there, run 'ebrig image save -o FILE' with the same --os and --arch; here, "
    "run 'ebrig image load FILE'."
)


class Apptainer(Engine):
    name = "apptainer"
    recipe_format = "apptainer"

    def __init__(self, store: Path, image_format: str) -> None:
        program = shutil.which("apptainer") or shutil.which("singularity")
        if not program:
            remedy = "Load its module, or run: micromamba install -c conda-forge apptainer"
            raise EngineError("Apptainer is not on PATH, nor is SingularityCE.", remedy)
        self._program = program
        self._store = ImageStore(store)
        self._can_mount_sif = os.access("/dev/fuse", os.R_OK | os.W_OK)
        self._packs_sif = self._can_mount_sif if image_format == "auto" else image_format == "sif"
        said = self._ask("start", "--version").strip()
        self._is_singularity = not said.startswith("apptainer")
        # Nobody should take SingularityCE 4 for a release of Apptainer.
        self.version = said.replace(" version", "") if self._is_singularity else said.split()[-1]
        self._variable_prefix = "SINGULARITYENV_" if self._is_singularity else "APPTAINERENV_"
        if self._is_singularity and version_numbers(self.version) < _OLDEST_SINGULARITY:
            remedy = "Use SingularityCE 3.10 or later, or Apptainer."
            raise EngineError(f"{self.version} is too old.", remedy)

    @classmethod
    def for_options(cls, options: EngineOptions, cache: Path) -> Self:
        return cls(cache / "images", options.apptainer_format)

    def check_works(self) -> None:
        self._try_container()

    def check_can_go_offline(self) -> None:
        if not self._can_go_offline:
            raise EngineError(
                "Apptainer cannot cut a container off from the network: this host has no network namespaces.",
                "Leave out --offline; local sources are still used first. "
                "An administrator can allow them with: sysctl -w user.max_net_namespaces=15000",
            )

    @cached_property
    def _can_go_offline(self) -> bool:
        # If no container starts at all, the network is not to blame.
        return self._starts_with(*_NO_NETWORK) or not self._starts_with()

    def _starts_with(self, *options: str) -> bool:
        try:
            self._try_container(*options)
        except HostError:
            return False
        return True

    def _try_container(self, *more: str) -> None:
        # An empty folder with the host's own programs mounted in serves as an image.
        system = [f"--bind={path}" for path in ("/usr", "/bin", "/lib", "/lib64") if os.path.exists(path)]
        with tempfile.TemporaryDirectory() as image:
            for folder in ("dev", "proc", "sys", "tmp", "var/tmp", "etc"):
                Path(image, folder).mkdir(parents=True)
            options = [*_ISOLATED, *_as_root(), *system, "--pwd=/", *more]
            self._ask("run a container", "--silent", "exec", *options, image, "/bin/true")

    def find_image(self, reference: str) -> Image | None:
        return self._store.find(reference)

    def images(self, label: str) -> list[Image]:
        return [image for image in self._store.images() if label in image.labels]

    def pull(self, reference: str, arch: str, watch: Watch) -> None:
        """Nothing to do: a build pulls its base, into Apptainer's own cache."""

    def load(self, archive: Path, reference: str, watch: Watch) -> None:
        with self._store.adding(reference, {}) as content:
            shutil.move(archive, content)

    def save(self, image: Image, destination: Path, watch: Watch) -> None:
        content = self.file_of(image)
        if content.is_file():
            shutil.copyfile(content, destination)
        elif stream([self._program, "build", str(destination), str(content)], watch, env=self._environment()):
            raise self.failure(f"pack {image.reference}")

    def labels_of_sif(self, path: Path) -> dict[str, str]:
        described = json.loads(self._ask(f"read {path}", "inspect", "--json", "--labels", str(path)))
        return dict(described["data"]["attributes"].get("labels") or {})

    def restore(self, path: Path, reference: str, arch: str, labels: Mapping[str, str], watch: Watch) -> None:
        kind = "localimage" if is_sif(path) else "docker-archive"
        with scratch_folder(self._store.folder) as context:
            (context / "saved").symlink_to(path)
            self.build(
                ImageSpec(reference, f"Bootstrap: {kind}\nFrom: saved\n", context, arch, labels), watch
            )

    def build(self, spec: ImageSpec, watch: Watch) -> None:
        store = self._store
        with scratch_folder(store.folder) as scratch, store.adding(spec.reference, spec.labels) as content:
            # In the image too, so that they travel with a saved one.
            labels = "".join(
                f"    {name} {re.sub(r'[^ -z~]', '_', value)}\n" for name, value in spec.labels.items()
            )
            (scratch / "recipe.def").write_text(f"{spec.recipe}\n%labels\n{labels}")
            if stored_base := re.search(
                r"^Bootstrap: docker-archive\nFrom: (\S+)$", spec.recipe, re.MULTILINE
            ):
                store.link_archive(stored_base[1], spec.context)
            environment = self._environment() | dict(spec.proxies)
            options = [] if self._packs_sif else ["--sandbox", "--fix-perms"]
            # Its cache would keep one more copy of a local archive.
            options += [] if "Bootstrap: docker\n" in spec.recipe else ["--disable-cache"]
            if spec.arch != machine.architecture():
                options += self._architecture_options(spec)
                environment[f"{self._variable_prefix}QEMU_CPU"] = EMULATED_CPUS.get(spec.arch, "max")
            runs_commands = re.search(r"^\s*%(post|setup|test)", spec.recipe, re.MULTILINE)
            ways = _ways_to_be_root(self._is_singularity) if runs_commands else [[]]
            for way in ways:
                remove_tree(content)
                command = [self._program, "build", *options, *way, str(content), str(scratch / "recipe.def")]
                if not stream(command, watch, env=environment, cwd=spec.context):
                    break
            else:
                remedy = _BRING_ONE if ways[0] and not machine.has_subordinate_ids() else ""
                raise EngineError("Apptainer could not build the image.", remedy)
            if way and not self._packs_sif and machine.has_subordinate_ids():
                self._hand_over(content, watch)

    def _architecture_options(self, spec: ImageSpec) -> list[str]:
        if not self._is_singularity and version_numbers(self.version) >= _FIRST_WITH_ARCH:
            return [f"--arch={OCI_ARCHITECTURES[spec.arch]}"]
        if "Bootstrap: docker\n" not in spec.recipe:
            return []  # a local base has only one
        raise EngineError(
            f"Pulling a base for {spec.arch} needs Apptainer 1.4.0 or later, and this is {self.version}.",
            "Give --base-image a tarball of that architecture, or bring the image with ebrig image load.",
        )

    def _hand_over(self, sandbox: Path, watch: Watch) -> None:
        """Packages give files to other ids, which the caller could then neither read nor remove."""
        # A second view of it, as the container's own root has files of the host mounted over it.
        view = mounts.as_option(Mount(sandbox, "/mnt", writable=True))
        command = [
            self._program,
            "exec",
            "--fakeroot",
            *_ISOLATED,
            f"--mount={view}",
            "--pwd=/",
            str(sandbox),
        ]
        if stream([*command, "chown", "-hR", "0:0", "/mnt"], watch, env=self._environment()):
            raise self.failure("give the image's files to this user")

    def remove(self, image: Image) -> None:
        self._store.remove(image.reference)

    def run(self, spec: ContainerSpec, watch: Watch) -> ContainerExit:
        command, environment = self._exec(spec)
        code = stream(command, watch, env=environment, stop_signal=signal.SIGKILL)
        if code in _MAY_NOT_HAVE_STARTED and spec.network == "none":
            self.check_can_go_offline()
        return self.ending(code)

    def attach(self, spec: ContainerSpec, tick: Callable[[], None]) -> int:
        command, environment = self._exec(spec)
        return attend(command, tick, environment)

    def file_of(self, image: Image) -> Path:
        is_outside_store = image.reference.startswith("/")
        return Path(image.reference) if is_outside_store else self._store.content(image.reference)

    def _exec(self, spec: ContainerSpec) -> tuple[list[str], dict[str, str]]:
        image = self.file_of(spec.image)
        command = [self._program, "--silent", "exec", *_ISOLATED, *_as_root(), "--no-privs", "--no-eval"]
        command += ["--no-umask", f"--workdir={spec.scratch}", f"--pwd={spec.workdir}"]
        command += (
            ["--unsquash"] if image.is_file() and not (self._can_mount_sif or self._is_singularity) else []
        )
        if spec.network == "none" or (spec.network == "unneeded" and self._can_go_offline):
            command += _NO_NETWORK
        command += ["--nv" if spec.gpus.vendor == "nvidia" else "--rocm"] if spec.gpus else []
        command += [f"--hostname={spec.hostname}"] if spec.hostname else []
        user = identity.caller()
        bound = [*spec.mounts, *([] if spec.is_in_a_job and not spec.groups else mounts.accounts(spec, user))]
        command += [f"--mount={mounts.as_option(mount)}" for mount in mounts.prepare(bound)]
        # Apptainer refuses to set HOME, and its --home cannot take every path.
        variables = user.variables(spec) | _gpu_selection(spec.gpus) | dict(spec.environment)
        command += [str(image), "env", f"HOME={variables.pop('HOME', '/')}", *spec.command]
        environment = self._environment() | {
            self._variable_prefix + name: value for name, value in variables.items()
        }
        if spec.gpus and spec.gpus.vendor == "nvidia":
            # With nvidia-container-cli, a contained run gets only these. Numbers would shift in a subset.
            are_uuids = spec.gpus.ids and all(each.startswith(("GPU-", "MIG-")) for each in spec.gpus.ids)
            environment["NVIDIA_VISIBLE_DEVICES"] = ",".join(spec.gpus.ids) if are_uuids else "all"
        return command, environment

    def _ask(self, action: str, *arguments: str) -> str:
        answer = capture([self._program, *arguments], env=self._environment())
        if answer.returncode:
            raise self.failure(action, answer.stderr)
        return answer.stdout

    def _environment(self) -> dict[str, str]:
        def kept(name: str) -> bool:
            if name.startswith(("APPTAINER", "SINGULARITY")):
                return name.partition("_")[2] in _KEPT_SETTINGS and "ENV_" not in name
            return name not in machine.proxies()  # these would reach the container

        environment = {name: value for name, value in os.environ.items() if kept(name)} | _QUICK_PACKING
        # An installation outside /usr keeps its helpers, such as mksquashfs, beside the program.
        helpers = str(Path(self._program).resolve().parent)
        return environment | {"PATH": os.pathsep.join([os.environ.get("PATH", os.defpath), helpers])}


def _as_root() -> list[str]:
    """Root may lack a capability that Apptainer otherwise asks for."""
    return [] if os.getuid() else ["--userns"]


def _ways_to_be_root(is_singularity: bool) -> list[list[str]]:
    if not os.getuid():
        return [[]]
    if machine.has_subordinate_ids() or is_singularity:
        return [["--fakeroot"]]
    # One mapped id does for most of Debian. The host's fakeroot fakes others, if the image can run it.
    return [
        ["--fakeroot", "--ignore-fakeroot-command"],
        *([["--fakeroot"]] if shutil.which("fakeroot") else []),
    ]


def _gpu_selection(gpus: GpuRequest | None) -> dict[str, str]:
    """Apptainer passes every device through, so only the variable can choose among them."""
    if not gpus or not gpus.ids:
        return {}
    return {gpus.variable: ",".join(gpus.ids), "CUDA_DEVICE_ORDER": "PCI_BUS_ID"}
