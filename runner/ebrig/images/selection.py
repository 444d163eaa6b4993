"""Choosing the OS and the architecture, and what the image is made from."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ebrig.core.host import machine
from ebrig.core.request import ImageOptions, Options
from ebrig.core.settings import load_settings
from ebrig.images.base import given_base
from ebrig.images.catalog import Catalogue
from ebrig.images.recipe import Recipe
from ebrig.images.source import ImageSource, ReadyImage


def catalogue(matrix_file: Path | None = None) -> Catalogue:
    """With the entries that the settings add."""
    return Catalogue(load_settings({}, matrix_file).catalogue_tables())


def options_with_system(flags: Mapping[str, Any]) -> Options:
    """The options with an architecture and an OS filled in, and that OS's own settings applied."""
    settings, systems = load_settings(flags), catalogue()
    options = settings.options()
    name = None
    # An image or a recipe is whatever OS it is, on a host that may not be in the catalogue.
    if options.os or not (options.image or options.recipe):
        name = (systems.get(options.os) if options.os else systems.host()).id
        options = settings.options(name)
    arch = options.arch or machine.architecture()
    if name and not (options.image or options.recipe):
        systems.check_exists(systems.get(name), arch)
    return options.replace(os=name, arch=arch)


def image_source(options: ImageOptions) -> ImageSource:
    arch = str(options.arch)
    if options.image:
        return ReadyImage(given_base(options.image, arch, options), arch)
    if options.recipe:
        from ebrig.images import site_recipe  # its parsers are slow to load

        return site_recipe.read(options.recipe, arch)
    return Recipe(catalogue(options.settings_file).get(str(options.os)), arch, options)
