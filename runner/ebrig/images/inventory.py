"""The images that ebrig has built. It knows them by their labels, and touches no other."""

from ebrig.engines import Engine
from ebrig.model.container import Image

OS = "ebrig.os"
ARCH = "ebrig.arch"
BASE = "ebrig.base"
BASE_REFERENCE = "ebrig.base-reference"  # set if ebrig made the base too
RECIPE = "ebrig.recipe"


def newest_first(engine: Engine) -> list[Image]:
    # An image that someone built on top of one of ours inherits the labels, but not the name.
    ours = [image for image in engine.images(RECIPE) if image.reference.startswith("localhost/ebrig/")]
    return sorted(ours, key=lambda image: image.created, reverse=True)


def superseded(images: list[Image]) -> list[Image]:
    """Of a list with the newest first, all but the newest for each OS, architecture and base."""
    newest = {_purpose(image): image for image in reversed(images)}
    return [image for image in images if newest[_purpose(image)] is not image]


def unused_bases(engine: Engine, removed: list[Image]) -> list[Image]:
    """The bases that ebrig made for the removed images, and that no remaining image started from."""
    references = {image.labels[BASE_REFERENCE] for image in removed}
    references -= {"", *(image.labels[BASE_REFERENCE] for image in newest_first(engine))}
    return [base for reference in sorted(references) if (base := engine.find_image(reference))]


def _purpose(image: Image) -> tuple[str, ...]:
    return tuple(image.labels[label] for label in (OS, ARCH, BASE))
