"""An image travels with its entries. One that is built anew has newer packages, and so other keys."""

from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from ebrig.cache.remote.faults import RemoteFault
from ebrig.cache.remote.remotes import Offer, RemoteCaches
from ebrig.cache.remote.statement import ImageDescription
from ebrig.core.container import DerivedImage, Image
from ebrig.core.errors import HostError
from ebrig.core.files.publishing import locked, scratch_folder
from ebrig.core.process import Watch
from ebrig.core.progress import Progress
from ebrig.engines import Engine
from ebrig.images import inventory, transfer
from ebrig.images.matching import Matcher
from ebrig.images.pinned import aliases_of

_FILE = "image"
_TITLE = "the image"


def describe(name: str, image: Image, pins: str = "") -> ImageDescription:
    """With `pins`, it was chosen for a lock, however it was once built."""
    labels = {label: value for label, value in image.labels.items() if label.startswith("ebrig.")}
    labels |= {inventory.PINS: pins} if pins else {}
    image_id = inventory.id_of(image)
    return ImageDescription(
        name=name, id=image_id, reference=image.reference, labels=labels | {inventory.ID: image_id}
    )


def offered(remotes: RemoteCaches, engine: Engine, name: str) -> DerivedImage | None:
    """None if it must be pulled at once: a push to another remote cache takes the image along."""
    offer = next(remotes.offers([_stored_as(name, form) for form in _formats(engine)], _TITLE), None)
    if not offer or not (described := offer.statement.image) or described.name != name:
        return None
    if not offer.statement.packages or remotes.destination not in (None, offer.remote):
        return None
    if inventory.with_id(engine, described.id):
        return None
    reference = inventory.name_when_pulled(described.reference, described.id)
    image = Image(reference, "", described.labels, datetime.now(UTC), 0)
    return DerivedImage(image, offer.statement.packages, is_only_offered=True)


@dataclass(frozen=True)
class ImageTransfer:
    remotes: RemoteCaches
    engine: Engine
    cache: Path
    watch: Watch

    def pull(
        self, name: str, wanted_id: str | None, progress: Progress, matcher: Matcher | None = None
    ) -> Image | None:
        """The image with that id, or else the one that was last pushed under that name.

        With a `matcher`, only one that has the packages of its lock, under whichever name.
        """
        remotes, engine = self.remotes, self.engine
        wanted = [name, wanted_id, *matcher.source.aliases()] if matcher else [wanted_id, name]
        names = [_stored_as(each, form) for each in wanted if each for form in _formats(engine)]
        for offer in remotes.offers(names, _TITLE):
            if not (described := offer.statement.image):
                continue
            if not (_may_fit(offer, described, matcher) if matcher else described.name == name):
                continue
            if matcher and not offer.statement.name.endswith(name):
                # Apptainer dates an image by its arrival, so an old one would pass for the newest.
                described = described.replace(labels={inventory.PINS: matcher.source.pins} | described.labels)
            with (
                remotes.pull_faults.noting(offer.remote.url, _TITLE),
                locked(self.cache / "images" / f"{engine.name}-{described.id}", self.watch.tick),
            ):
                if not (image := inventory.with_id(engine, described.id)):
                    progress.phase(f"Pulling the image from {offer.remote.url}")
                    image = self._load(offer, described)
                if not matcher or matcher.fits(image):
                    return image
        return None

    def push(self, described: ImageDescription, replaces: bool) -> bool:
        """Returns False if the remote cache has it. Another one there stays current unless `replaces`."""
        remotes, engine, formats = self.remotes, self.engine, _formats(self.engine)

        def pushed(name: str) -> ImageDescription | None:
            statements = filter(None, (remotes.pushed(_stored_as(name, form)) for form in formats))
            return next((statement.image for statement in statements), None)

        current = pushed(described.name)
        is_due = not current or (replaces and current.id != described.id)
        becomes_current = is_due and inventory.PINS not in described.labels
        if not becomes_current and (current == described or pushed(described.id)):
            return False
        if not (image := inventory.with_id(engine, described.id)):
            if current:
                return False
            raise RemoteFault(f"{engine.name} no longer has it")
        packages = inventory.known_packages(image, self.cache) or {}
        aliases = aliases_of(described.name, image.labels, packages) if packages else []
        chosen = [described.id, *aliases, *[described.name] * becomes_current]
        names = [_stored_as(name, formats[0]) for name in chosen]
        with scratch_folder(self.cache / "work") as scratch:
            try:
                engine.save(image, scratch / _FILE, self.watch)
            except HostError as error:
                raise RemoteFault(error.message.removesuffix(".")) from None
            remotes.push(names, scratch, [_FILE], image=describe(described.name, image), packages=packages)
        return True

    def _load(self, offer: Offer, described: ImageDescription) -> Image:
        reference, labels = inventory.name_when_pulled(described.reference, described.id), described.labels
        try:
            with scratch_folder(self.cache / "work") as scratch:
                self.remotes.pull(offer, scratch)
                transfer.rename_in(scratch / _FILE, described.reference, reference)
                self.engine.restore(scratch / _FILE, reference, labels[inventory.ARCH], labels, self.watch)
            if not (image := self.engine.find_image(reference)):
                raise RemoteFault("it is damaged")
        except (RemoteFault, HostError) as error:
            self.remotes.note_unusable(offer)
            raise RemoteFault(str(error).removesuffix(".")) from None
        return image


def _may_fit(offer: Offer, described: ImageDescription, matcher: Matcher) -> bool:
    """Earlier releases listed the packages of derived images only."""
    packages, source = offer.statement.packages, matcher.source
    return source.admits(described.labels) and (not packages or source.is_met_by(packages))


def _formats(engine: Engine) -> list[str]:
    """Those that it can load. It saves the first."""
    return list(dict.fromkeys([engine.recipe_format, "docker"]))


def _stored_as(name: str, form: str) -> str:
    return f"image-{form}-{name}"
