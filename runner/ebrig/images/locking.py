"""What a lock says of an image."""

import re

from ebrig.core.container import Image
from ebrig.core.lock import LockedImage
from ebrig.images import inventory
from ebrig.images.base import BOOTSTRAP
from ebrig.images.pinned import recipe_digest
from ebrig.images.recipe import Recipe
from ebrig.images.source import ImageSource, ReadyImage


def locked(source: ImageSource, image: Image, packages: dict[str, str]) -> LockedImage:
    """It holds nothing of this host, nor of this one build of the image."""
    name, packages = _without_folder(source.origin), dict(sorted(packages.items()))
    if isinstance(source, ReadyImage):
        digest = source.base.exact_digest(image)
        return LockedImage(made_from="image", base=name, base_digest=digest, packages=packages)
    recipe = recipe_digest(source, packages)
    described = LockedImage(made_from="recipe", base=name, recipe_sha256=recipe, packages=packages)
    if not isinstance(source, Recipe):
        return described
    [base], digest = source.bases, image.labels.get(inventory.BASE_DIGEST) or None
    if image.labels.get(inventory.BASE_REFERENCE) == base.reference:
        digest = digest or base.exact_digest(None)
    else:  # another image stands in for the one that was asked for
        name = _without_folder(image.labels.get(inventory.BASE, source.origin))
    made_from = {BOOTSTRAP: "bootstrap", source.system.base_image: "catalogue"}.get(name, "base_image")
    return described.replace(made_from=made_from, base=name, base_digest=digest)


def _without_folder(given: str) -> str:
    is_file = re.match(r"/|(docker-archive|oci-archive|oci):", given)
    return given.rstrip("/").rpartition("/")[2] if is_file else given.removeprefix("docker://")
