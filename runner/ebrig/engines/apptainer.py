"""Apptainer, through its command. It has no image store, so ebrig keeps one in its cache."""

import os
import shutil
import signal
from pathlib import Path

from ebrig.engines import mounts
from ebrig.engines.image_store import ImageStore
from ebrig.engines.interface import Engine
from ebrig.errors import HostError
from ebrig.host import machine
from ebrig.model.container import ContainerExit, ContainerSpec, Image, ImageSpec, Mount
from ebrig.process import Watch, capture, stream
from ebrig.store.publishing import scratch_folder

# Any other APPTAINER_* variable acts as a flag, and could mount the caller's files.
_KEPT_SETTINGS = ("CACHEDIR", "TMPDIR", "CONFIGDIR", "AUTH_FILE", "DOCKER_USERNAME", "DOCKER_PASSWORD")


class Apptainer(Engine):
    name = "apptainer"
    recipe_format = "apptainer"

    def __init__(self, store: Path, image_format: str) -> None:
        program = shutil.which("apptainer")
        if not program:
            raise HostError("Apptainer is not on PATH.", "Install it, or load its module.", kind="engine")
        self._program = program
        self._store = ImageStore(store)
        self._can_mount_sif = os.access("/dev/fuse", os.R_OK | os.W_OK)
        self._packs_sif = self._can_mount_sif if image_format == "auto" else image_format == "sif"
        answer = capture([program, "--version"], env=self._environment())
        if answer.returncode:
            raise self.failure("start", answer.stderr)
        self.version = answer.stdout.split()[-1]

    def find_image(self, reference: str) -> Image | None:
        return self._store.find(reference)

    def images(self, label: str) -> list[Image]:
        return [image for image in self._store.images() if label in image.labels]

    def pull(self, reference: str, arch: str, watch: Watch) -> None:
        """Nothing to do: a build pulls its base, into Apptainer's own cache."""

    def load(self, archive: Path, reference: str, watch: Watch) -> None:
        with self._store.adding(reference, {}) as content:
            shutil.move(archive, content)

    def build(self, spec: ImageSpec, watch: Watch) -> None:
        with (
            scratch_folder(self._store.folder) as scratch,
            self._store.adding(spec.reference, spec.labels) as content,
        ):
            (scratch / "recipe.def").write_text(spec.recipe)
            self._store.link_archives(scratch)
            environment = self._environment() | dict(spec.proxies)
            options = [] if self._packs_sif else ["--sandbox", "--fix-perms"]
            options += ["--fakeroot"] if os.getuid() else []
            command = [self._program, "build", *options, str(content), "recipe.def"]
            if stream(command, watch, env=environment, cwd=scratch):
                raise self.failure("build the image")
            if not self._packs_sif and os.getuid():
                self._hand_over(content, watch)

    def _hand_over(self, sandbox: Path, watch: Watch) -> None:
        """Packages give files to other ids, which the caller could then neither read nor remove."""
        # A second view of it, as the container's own root has files of the host mounted over it.
        view = mounts.as_option(Mount(sandbox, "/mnt", writable=True))
        command = [self._program, "exec", "--fakeroot", "--containall", "--no-home", "--no-mount=hostfs,cwd"]
        command += [f"--mount={view}", "--pwd=/", str(sandbox), "chown", "-hR", "0:0", "/mnt"]
        if stream(command, watch, env=self._environment()):
            raise self.failure("give the image's files to this user")

    def remove(self, image: Image) -> None:
        self._store.remove(image.reference)

    def run(self, spec: ContainerSpec, watch: Watch) -> ContainerExit:
        image = self._store.content(spec.image.reference)
        command = [self._program, "--silent", "exec", "--containall", "--no-eval", "--no-umask", "--no-home"]
        command += [
            "--no-privs",
            "--no-mount=hostfs,cwd",
            f"--workdir={spec.scratch}",
            f"--pwd={spec.workdir}",
        ]
        command += [] if os.getuid() else ["--userns"]
        command += ["--unsquash"] if image.is_file() and not self._can_mount_sif else []
        command += ["--net", "--network=none"] if spec.network == "none" else []
        command += [f"--mount={mounts.as_option(mount)}" for mount in mounts.prepare(spec.mounts)]
        # Apptainer refuses to set HOME, and its --home cannot take every path.
        variables = dict(spec.environment)
        command += [str(image), "env", f"HOME={variables.pop('HOME', '/')}", *spec.command]
        environment = self._environment() | {
            f"APPTAINERENV_{name}": value for name, value in variables.items()
        }
        return ContainerExit(stream(command, watch, env=environment, stop_signal=signal.SIGKILL))

    def _environment(self) -> dict[str, str]:
        def kept(name: str) -> bool:
            if name.startswith(("APPTAINER", "SINGULARITY")):
                return name.partition("_")[2] in _KEPT_SETTINGS and "ENV_" not in name
            return name not in machine.proxies()  # these would reach the container

        environment = {name: value for name, value in os.environ.items() if kept(name)}
        # An installation outside /usr keeps its helpers, such as mksquashfs, beside the program.
        helpers = str(Path(self._program).resolve().parent)
        return environment | {"PATH": os.pathsep.join([os.environ.get("PATH", os.defpath), helpers])}
