"""Clearing what a killed ebrig left in the cache directory and in the engines."""

from contextlib import suppress

from ebrig import engines
from ebrig.core.errors import HostError
from ebrig.core.files.ownership import clear_abandoned
from ebrig.core.request import Options
from ebrig.core.settings import cache_directory


def clear(options: Options) -> None:
    cache = cache_directory(options)
    cleared = [clear_abandoned(folder) for folder in cache.glob("*/")]
    # The killed run may have used another engine than this command does.
    for name in ("docker", "podman") if any(cleared) else ():
        with suppress(HostError):
            engines.connect(options.replace(engine=name), cache).remove_orphans()
