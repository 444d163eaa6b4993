"""A catalogued image with the OS dependencies that a graph declares."""

import re
from collections.abc import Iterable, Sequence

from ebrig import templating
from ebrig.engines import Engine
from ebrig.images.base import Base
from ebrig.images.recipe import Recipe
from ebrig.model.container import Image

# An easyconfig chose these names.
_PACKAGE = re.compile(r"\w[\w.+-]*(?<!-)", re.ASCII)


class Derived(Recipe):
    def __init__(self, recipe: Recipe, image: Image, engine: Engine, groups: Iterable[Sequence[str]]) -> None:
        """Of each group of names, the first that this OS has is installed."""
        self.system, self.name, self.arch = recipe.system, recipe.name, recipe.arch
        self.has_stock_base = False
        wanted = sorted({tuple(filter(_PACKAGE.fullmatch, group)) for group in groups} - {()})
        given = f"{recipe.origin} with {', '.join(group[0] for group in wanted)}"
        place = engine.file_of(image)
        self.bases = [
            Base("sif", given, str(place), image.digest)
            if place
            else Base("registry", given, image.reference)
        ]
        self.scripts = [templating.render("image/install-any.sh.j2", system=self.system, groups=wanted)]
