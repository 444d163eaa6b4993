"""What `verify` and `export` to an image share: software, mounted in a run-time image."""

from collections.abc import Callable
from pathlib import Path

from ebrig.builds.resolve import mounts
from ebrig.builds.resolve.checks import given_variables
from ebrig.builds.resolve.gpus import gpus_missing
from ebrig.bundle.archive.reader import Bundle
from ebrig.bundle.verify import probing
from ebrig.bundle.verify.containers import Containers
from ebrig.bundle.verify.image_checks import ImageChecks
from ebrig.bundle.verify.results import Results
from ebrig.bundle.verify.subject import Mountable
from ebrig.bundle.verify.unpacked import UnpackedBundle
from ebrig.core import secrets
from ebrig.core.choices import EMULATED_CPUS
from ebrig.core.container import Image
from ebrig.core.errors import HostError
from ebrig.core.host import gpus, machine
from ebrig.core.log import Log
from ebrig.core.masking import Secrets
from ebrig.core.process import Watchdog
from ebrig.core.progress import Progress
from ebrig.core.request import Options
from ebrig.easybuild import mpi
from ebrig.engines import leftovers
from ebrig.images import commands
from ebrig.images.recipe import Derived, RuntimeRecipe
from ebrig.images.selection import catalogue, image_source
from ebrig.images.source import ImageSource


def runtime_source(options: Options) -> ImageSource:
    if options.image or options.recipe:
        return image_source(options)
    return RuntimeRecipe(catalogue().get(str(options.os)), str(options.arch), options)


def secrets_of(options: Options) -> Secrets:
    return secrets.secrets_of(options, machine.proxies() | given_variables(options))


class RuntimeImage:
    """Stands for the nodes that a bundle is meant for."""

    def __init__(
        self,
        source: ImageSource,
        options: Options,
        log_path: Callable[[str], Path],
        progress: Progress,
        watchdog: Watchdog,
    ) -> None:
        leftovers.clear(options)
        self.engine = commands.connect(options, source.needs_apptainer)
        self._source, self._options = source, options
        self._log_path, self._progress, self._watchdog = log_path, progress, watchdog

    def image_for(self, subject: Bundle | Mountable) -> Image:
        """With the OS packages that the software declares, as the nodes must have those too."""
        image, declared = self._ensure(self._source), subject.manifest.needs.os_packages
        if declared and isinstance(self._source, RuntimeRecipe):
            return self._ensure(Derived(self._source, image, self.engine, declared))
        return image

    def set_up(
        self, subject: Bundle | Mountable, image: Image, scratch: Path, results: Results
    ) -> ImageChecks:
        options, tick, arch = self._options, self._watchdog.check, self._source.arch
        request = gpus.request(options.demanded_gpus)
        trees = [*options.stack]
        if isinstance(subject, Bundle):
            self._progress.phase("Unpacking the bundle")
            subject = UnpackedBundle(subject, scratch / "prefix", options.stack, tick)
        else:
            trees.append(subject.folder)
        network = "none" if options.offline else "host" if options.network == "host" else "unneeded"
        containers = Containers(
            self.engine, image, scratch, network, request, self.log, self._progress, tick, subject.mounts
        )
        containers.needs_root = bool(mounts.reason_for_root_in(trees))
        containers.groups = list(dict.fromkeys(subject.manifest.groups.values()))
        containers.environment |= mpi.FOR_A_SHARED_HOST | given_variables(options)
        if arch != machine.architecture():
            containers.environment["QEMU_CPU"] = EMULATED_CPUS.get(arch, "max")
        try:
            probe = probing.probe(containers, sorted(set(subject.outside_links.values())))
        except HostError as error:
            if not request:
                raise
            raise gpus_missing(request, self.engine.name, [error.message, *error.evidence]) from None
        if request and not probe.gpus:
            raise gpus_missing(request, self.engine.name, self.log("probe").tail(5))
        containers.environment.setdefault("LANG", probe.facts.locale)
        return ImageChecks(subject, containers, probe, results)

    def _ensure(self, source: ImageSource) -> Image:
        with self.log("image") as log:
            return commands.ensure(self.engine, source, self._options, log, self._progress, self._watchdog)

    def log(self, name: str) -> Log:
        return Log(self._log_path(name), secrets_of(self._options), self._progress.log)
