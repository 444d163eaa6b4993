"""Having the engine hold the image of a recipe, building it only if the recipe or the base changed."""

from dataclasses import dataclass
from pathlib import Path

from ebrig.engines import Engine
from ebrig.errors import HostError
from ebrig.host import machine
from ebrig.images import inventory, rootfs
from ebrig.images.recipe import Recipe
from ebrig.model.container import Image, ImageSpec
from ebrig.model.progress import Progress
from ebrig.process import Watch
from ebrig.runs.log import Log
from ebrig.store.hashing import text_digest
from ebrig.store.publishing import locked, scratch_folder

_NO_NETWORK_SIGNS = ("Temporary failure resolving", "Could not resolve", "Network is unreachable")


@dataclass(frozen=True)
class ImageBuilder:
    engine: Engine
    recipe: Recipe
    cache: Path
    host_network: bool
    progress: Progress
    log: Log
    watch: Watch

    def ensure(self, rebuild: bool = False) -> Image:
        text = self.recipe.render(self.engine.recipe_format)
        if not rebuild and (image := self._existing(text)):
            return image
        with locked(self.cache / "images" / f"{self.engine.name}-{text_digest(text)[:16]}", self.watch.tick):
            if not rebuild and (image := self._existing(text)):
                return image  # another run has just built it
            if rebuild or self._base_digest() is None:
                self._obtain_base()
            return self._build(text)

    def _base_digest(self) -> str | None:
        base = self.recipe.base
        held = None if base.digest else self.engine.find_image(base.reference)
        return held.digest if held else base.digest or None

    def _reference(self, text: str, base_digest: str | None) -> str:
        tag = text_digest(text, base_digest or "")[:12]
        return f"localhost/ebrig/{self.recipe.system.id}-{self.recipe.arch}:{tag}"

    def _existing(self, text: str) -> Image | None:
        if base_digest := self._base_digest():
            return self.engine.find_image(self._reference(text, base_digest))
        # With no base at hand to compare, there is no sign that it changed.
        images = inventory.newest_first(self.engine)
        return next((image for image in images if image.labels[inventory.RECIPE] == text_digest(text)), None)

    def _obtain_base(self) -> None:
        base, arch = self.recipe.base, self.recipe.arch
        if base.kind == "registry":
            self.progress.phase(f"Pulling {base.reference}")
            try:
                self.engine.pull(base.reference, arch, self.watch)
            except HostError as error:
                remedy = "Without a registry, give --base-image a tarball, or use --bootstrap."
                raise self._explained(error, remedy) from None
        elif base.is_made_here:
            with scratch_folder(self.cache / "work") as scratch:
                try:
                    self._load_root_filesystem(scratch)
                except HostError as error:
                    raise self._explained(error, error.remedy) from None

    def _load_root_filesystem(self, scratch: Path) -> None:
        base, arch = self.recipe.base, self.recipe.arch
        tarball = Path(base.given)
        if base.kind == "bootstrap":
            self.progress.phase(f"Making a {self.recipe.system.title} base from the package mirror")
            tarball = scratch / "root.tar"
            rootfs.bootstrap(self.recipe.system, arch, tarball, self.watch)
        self.progress.phase("Loading the base")
        rootfs.wrap_as_image(tarball, base.reference, arch, scratch / "image.tar")
        self.engine.load(scratch / "image.tar", base.reference, self.watch)

    def _build(self, text: str) -> Image:
        recipe = self.recipe
        self.progress.phase(f"Building the {recipe.system.id} image")
        labels = {
            inventory.OS: recipe.system.id,
            inventory.ARCH: recipe.arch,
            inventory.BASE: recipe.base.given,
            inventory.BASE_REFERENCE: recipe.base.reference if recipe.base.is_made_here else "",
            inventory.RECIPE: text_digest(text),
        }
        reference = self._reference(text, self._base_digest())
        spec = ImageSpec(reference, text, recipe.arch, labels, self.host_network, machine.proxies())
        try:
            self.engine.build(spec, self.watch)
        except HostError as error:
            raise self._explained(error, "") from None
        image = self.engine.find_image(reference)
        if image is None:
            raise self.engine.failure(f"find {reference}, which it has just built")
        return image

    def _explained(self, error: HostError, remedy: str) -> HostError:
        lines = self.log.tail(200)
        message = error.message
        if failed_check := next((line for line in lines if line.startswith("ebrig: ")), None):
            message = f"The image was not built: {failed_check.removeprefix('ebrig: ')}."
            remedy = "Check that --os, --arch and the base image agree."
        elif not remedy and any(sign in line for line in lines for sign in _NO_NETWORK_SIGNS):
            remedy = "It reached no package mirror." + ("" if self.host_network else " Try --network host.")
        evidence = [line[:300] for line in lines[-12:]]
        return HostError(message, f"{remedy} The log is {self.log.path}.".strip(), evidence, kind="image")
