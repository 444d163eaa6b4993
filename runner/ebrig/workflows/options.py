"""From flags to checked options and a recipe."""

import os
from collections.abc import Mapping
from typing import Any

from ebrig.catalog import Catalogue
from ebrig.config import cache_directory, load_settings
from ebrig.config.files import missing
from ebrig.errors import UsageError
from ebrig.host import machine
from ebrig.images.base import choose_base
from ebrig.images.recipe import Recipe
from ebrig.model.options import Options


def resolve(flags: Mapping[str, Any]) -> Options:
    """The options with an OS and an architecture filled in, and that OS's own settings applied."""
    settings, catalogue = load_settings(flags), Catalogue()
    for name, origin in settings.named_systems().items():
        catalogue.get(name, origin)
    chosen = settings.options().os
    system = catalogue.get(chosen) if chosen else catalogue.host()
    options = settings.options(system.id)
    arch = options.arch or machine.architecture()
    if arch not in system.architectures:
        raise UsageError(
            f"There is no {system.title} for {arch}.", f"It exists for: {', '.join(system.architectures)}."
        )
    return options.model_copy(update={"os": system.id, "arch": arch})


def without_system(flags: Mapping[str, Any]) -> Options:
    """For commands that are about no one OS, and so must work on a host that is not in the catalogue."""
    return load_settings(flags).options()


def recipe_for(options: Options) -> Recipe:
    system, arch = Catalogue().get(str(options.os)), str(options.arch)
    return Recipe(system, arch, choose_base(system, arch, options), options.packages)


def check_paths(options: Options) -> None:
    for what, folders in (("--sources folder", options.sources), ("--robot-path folder", options.robot_path)):
        for folder in folders:
            if not os.path.exists(folder):
                raise missing(what, folder)
            if not os.path.isdir(folder) or not os.access(folder, os.R_OK | os.X_OK):
                raise UsageError(f"The {what} {folder} is not a folder that this user can read.")
    targets = [options.prefix]
    for mount in options.mount:
        if not os.path.exists(mount.source):
            raise missing("--mount source", mount.source)
        if mount.target in targets or options.prefix.startswith(mount.target + "/"):
            raise UsageError(
                f"--mount {mount} would cover the prefix or another mount.", "Mount it at another path."
            )
        targets.append(mount.target)
    if os.path.isfile(cache := cache_directory(options)):
        raise UsageError(f"The cache directory {cache} is a file.", "Choose another with --cache-dir.")


def variables(options: Options) -> dict[str, str]:
    """The values of --env."""
    values = {}
    for entry in options.env:
        name, equals, value = entry.partition("=")
        if not equals and name not in os.environ:
            raise UsageError(
                f"--env {name}: this variable is not set.", f"Export it, or write --env {name}=VALUE."
            )
        values[name] = value if equals else os.environ[name]
    return values
