"""Having the engine hold an image, building it only if its recipe or its base changed."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from uuid import uuid4

from ebrig.core.container import Image, ImageSpec
from ebrig.core.errors import HostError, ImageError
from ebrig.core.files.hashing import short_digest, text_digest
from ebrig.core.files.publishing import locked, scratch_folder
from ebrig.core.log import Log
from ebrig.core.process import Watch
from ebrig.core.progress import Progress
from ebrig.engines import Engine
from ebrig.images import inventory, rootfs
from ebrig.images.base import BOOTSTRAP, Base
from ebrig.images.source import ImageSource, ReadyImage

# What the log of a failed build may show, and the remedy for it.
_REMEDIES = {
    ("Temporary failure resolving", "Could not resolve", "Network is unreachable", "Failed to connect"): (
        "No package mirror could be reached. Try --network host, --proxy or --mirror."
    ),
    ("certificate verify failed", "Certificate verification failed", "SSL certificate problem"): (
        "The image does not trust the mirror or the proxy. Add its certificate with --ca-certificate."
    ),
    (
        "Unable to locate package",
        "No match for argument",
        "No package ",
    ): "Check the names given to --packages.",
}


@dataclass(frozen=True)
class ImageBuilder:
    engine: Engine
    source: ImageSource
    cache: Path
    host_network: bool
    proxies: Mapping[str, str]
    progress: Progress
    log: Log
    watch: Watch

    def ensure(self, rebuild: bool = False) -> Image:
        try:
            return self._ensure(rebuild)
        except ImageError:
            # Apptainer holds no base, and pulls as a part of the build.
            if not (fallback := self.source.fallback) or all(map(self._held, self.source.bases)):
                raise
        self.progress.phase(f"Taking {fallback.origin} in place of {self._base_names()}")
        return replace(self, source=fallback).ensure(rebuild)

    def _ensure(self, rebuild: bool) -> Image:
        text = self.source.render(self.engine.recipe_format)
        if not rebuild and (image := self._existing(text)):
            return image
        with locked(self.cache / "images" / f"{self.engine.name}-{text_digest(text)[:16]}", self.watch.tick):
            if not rebuild and (image := self._existing(text)):
                return image  # another run has just built it
            for base in self.source.bases:
                if rebuild or not self._held(base):
                    self._obtain(base)
            return self._as_it_is() or self._build(text)

    def _held(self, base: Base) -> Image | None:
        if base.kind == "sif":
            return Image(base.reference, f"sha256:{base.digest}", {}, datetime.now(UTC), 0)
        image = self.engine.find_base(base.reference, self.source.arch)
        # In most stores a name stands for one architecture at a time, whichever was pulled last.
        return image if image and image.arch in (None, self.source.arch) else None

    def _as_it_is(self) -> Image | None:
        source = self.source
        if not isinstance(source, ReadyImage):
            return None
        return (
            None if source.base.is_made_here and self.engine.name == "apptainer" else self._held(source.base)
        )

    def _reference(self, text: str) -> str:
        bases = [held.digest if (held := self._held(base)) else "" for base in self.source.bases]
        tag = text_digest(text, self.source.digest(), *bases)[:12]
        return f"localhost/ebrig/{self.source.name}-{self.source.arch}:{tag}"

    def _existing(self, text: str) -> Image | None:
        source = self.source
        if image := self._as_it_is() or self.engine.find_image(self._reference(text)):
            return image
        if all(map(self._held, source.bases)):
            return None
        # With no base at hand to compare, there is no sign that it changed.
        digest = source.digest()
        alike = [
            image
            for image in inventory.newest_first(self.engine)
            if (image.labels[inventory.RECIPE], image.labels[inventory.ARCH]) == (digest, source.arch)
            and image.labels.get(inventory.PINS, "") == source.pins
            and not inventory.was_pulled(image)
        ]
        same_base = [
            image for image in alike if image.labels.get(inventory.BASE_REFERENCE) == self._base_names()
        ]
        return next(iter(same_base or filter(self._stands_in, alike)), None)

    def _stands_in(self, image: Image) -> bool:
        """A host with no registry uses what was bootstrapped on it or brought to it."""
        is_stock = inventory.was_loaded(image, self.cache) or image.labels[inventory.BASE] == BOOTSTRAP
        return self.source.has_stock_base and is_stock

    def _base_names(self) -> str:
        return " ".join(base.reference for base in self.source.bases) or "none"

    def _obtain(self, base: Base) -> None:
        arch = self.source.arch
        try:
            if base.kind == "registry":
                self.progress.phase(f"Pulling {base.reference}")
                self.engine.pull(base.reference, arch, self.watch)
            elif base.is_made_here:
                with scratch_folder(self.cache / "work") as scratch:
                    self._load_root_filesystem(base, scratch)
        except HostError as error:
            no_registry = "Without a registry, give a tarball to --base-image, or use --bootstrap."
            raise self._explained(error, no_registry if base.kind == "registry" else error.remedy) from None
        if (image := self.engine.find_image(base.reference)) and not self._held(base):
            raise ImageError(
                f"{base.reference} is for {image.arch}, and there is none for {arch}.", "Check --arch."
            )

    def _load_root_filesystem(self, base: Base, scratch: Path) -> None:
        tarball = Path(base.given)
        if base.bootstrap:
            self.progress.phase(f"Making a {base.bootstrap.system.title} base from the package mirror")
            tarball = scratch / "root.tar"
            base.bootstrap.make(tarball, self.proxies, self.watch)
        self.progress.phase("Loading the base")
        rootfs.wrap_as_image(tarball, base.reference, self.source.arch, scratch / "image.tar")
        self.engine.load(scratch / "image.tar", base.reference, self.watch)

    def _build(self, text: str) -> Image:
        source = self.source
        self.progress.phase(f"Building the {source.name} image{source.added}")
        labels = {
            inventory.OS: source.name,
            inventory.ARCH: source.arch,
            inventory.BASE: source.origin,
            inventory.BASE_REFERENCE: self._base_names(),
            inventory.RECIPE: source.digest(),
            inventory.ID: uuid4().hex,
            inventory.BASE_CONTENT: short_digest(*map(self._content_of, source.bases)),
        }
        if source.bases and (digest := source.bases[0].exact_digest(self._held(source.bases[0]))):
            labels[inventory.BASE_DIGEST] = digest
        labels |= {inventory.PINS: source.pins, **source.labels()}
        labels = {label: value for label, value in labels.items() if value}
        reference = self._reference(text)
        with scratch_folder(self.cache / "work") as scratch:
            context = source.context(scratch)
            spec = ImageSpec(reference, text, context, source.arch, labels, self.host_network, self.proxies)
            try:
                self.engine.build(spec, self.watch)
            except HostError as error:
                raise self._explained(error, error.remedy) from None
        image = self.engine.find_image(reference)
        if image is None:
            raise self.engine.failure(f"find {reference}, which it has just built")
        return image

    def _content_of(self, base: Base) -> str:
        """The same on two hosts only if their bases differ in nothing but packages."""
        usual = base.stands_for or base.reference
        if base.is_made_here:
            return usual
        if held := self._held(base):
            return held.digest
        # Apptainer does not tell what it pulled.
        return usual if self.source.has_stock_base else uuid4().hex

    def _explained(self, error: HostError, remedy: str) -> HostError:
        lines = self.log.tail(200)
        message, log = error.message, "\n".join(lines)
        if failed_check := next((line for line in lines if line.startswith("ebrig: ")), None):
            message = f"The image was not built: {failed_check.removeprefix('ebrig: ')}."
            remedy = "Check that --os, --arch and the base image agree."
        remedy = next((known for signs, known in _REMEDIES.items() if any(s in log for s in signs)), remedy)
        where = f" The log is {self.log.path}." if lines else ""
        return ImageError(message, (remedy + where).strip(), [line[:300] for line in lines[-12:]])
