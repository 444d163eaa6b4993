"""The images that ebrig has built. It knows them by their labels, and touches no other."""

import json
from pathlib import Path

from ebrig.core.container import Image
from ebrig.core.files.hashing import text_digest
from ebrig.core.files.publishing import write_atomically
from ebrig.core.text import plain_name
from ebrig.engines import Engine

OS = "ebrig.os"
ARCH = "ebrig.arch"
BASE = "ebrig.base"
BASE_REFERENCE = "ebrig.base-reference"
RECIPE = "ebrig.recipe"
LABELS = (OS, ARCH, BASE, BASE_REFERENCE, RECIPE)
# An image that ebrig did not build lacks these, and an older one may lack some.
ID = "ebrig.id"  # of this one build of the image; it stays the same in another engine
BASE_CONTENT = "ebrig.base-content"  # what the list of packages does not tell of the base
BASE_DIGEST = "ebrig.base-digest"  # as a lock has it
ADDED = "ebrig.added"  # the names that a derived image was to add
PINS = "ebrig.pins"  # only on an image for a lock, which is never the current one
OPTIONAL_LABELS = (ID, BASE_CONTENT, BASE_DIGEST, ADDED, PINS)
_TAG_LENGTH = 12
OUR_NAMES = "localhost/ebrig/"


def newest_first(engine: Engine) -> list[Image]:
    # An image that someone built on top of one of ours inherits the labels, but not the name.
    ours = [image for image in engine.images(RECIPE) if image.reference.startswith(OUR_NAMES)]
    return sorted(ours, key=lambda image: image.created, reverse=True)


def id_of(image: Image) -> str:
    return image.labels.get(ID) or image.digest.removeprefix("sha256:")[:32]


def with_id(engine: Engine, image_id: str) -> Image | None:
    return next((image for image in newest_first(engine) if id_of(image) == image_id), None)


def name_when_pulled(reference: str, image_id: str) -> str:
    """An image from a remote cache must not take the name of the one that this host builds."""
    return reference[:-_TAG_LENGTH] + image_id[:_TAG_LENGTH]


def was_pulled(image: Image) -> bool:
    return ID in image.labels and image.reference == name_when_pulled(image.reference, id_of(image))


def superseded(images: list[Image]) -> list[Image]:
    """Of a list with the newest first, all but the newest for each OS, architecture, base and lock."""
    newest = {_purpose(image): image for image in reversed(images)}
    return [image for image in images if newest[_purpose(image)] is not image]


def unused_bases(engine: Engine, removed: list[Image]) -> list[Image]:
    """The bases that ebrig made for the removed images, and that no remaining image started from."""
    references = {image.labels[BASE_REFERENCE] for image in removed}
    references -= {image.labels[BASE_REFERENCE] for image in newest_first(engine)}
    ours = sorted(
        name for name in references if name.startswith((f"{OUR_NAMES}base:", f"{OUR_NAMES}bootstrap:"))
    )
    return [base for reference in ours if (base := engine.find_image(reference))]


def note_loaded(image: Image, cache: Path) -> None:
    _load_mark(image, cache).parent.mkdir(parents=True, exist_ok=True)
    _load_mark(image, cache).touch()


def was_loaded(image: Image, cache: Path) -> bool:
    return _load_mark(image, cache).exists()


def known_packages(image: Image, cache: Path) -> dict[str, str] | None:
    listing = _package_listing(image, cache)
    return dict(json.loads(listing.read_bytes())) if listing.is_file() else None


def note_packages(image: Image, packages: dict[str, str], cache: Path) -> None:
    (listing := _package_listing(image, cache)).parent.mkdir(parents=True, exist_ok=True)
    write_atomically(listing, json.dumps(packages))


def _package_listing(image: Image, cache: Path) -> Path:
    return cache / "runtimes" / f"packages-{text_digest(image.digest)[:24]}.json"


def _load_mark(image: Image, cache: Path) -> Path:
    return cache / "images" / ".loaded" / plain_name(image.digest)


def _purpose(image: Image) -> tuple[str, ...]:
    return tuple(image.labels.get(label, "") for label in (OS, ARCH, BASE, PINS))
