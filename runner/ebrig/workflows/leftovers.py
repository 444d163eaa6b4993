"""Clearing what a killed ebrig left in the cache directory and in the engines."""

from contextlib import suppress

from ebrig import engines
from ebrig.config import cache_directory
from ebrig.errors import HostError
from ebrig.model.options import Options
from ebrig.store.ownership import clear_abandoned


def clear(options: Options) -> None:
    cache = cache_directory(options)
    cleared = [clear_abandoned(folder) for folder in cache.glob("*/")]
    # The killed run may have used another engine than this command does.
    for name in ("docker", "podman") if any(cleared) else ():
        with suppress(HostError):
            engines.connect(options.model_copy(update={"engine": name}), cache).remove_orphans()
