"""Clearing what a killed ebrig left in the cache directory, in --work-dir and in the engines."""

from contextlib import suppress
from pathlib import Path

from ebrig import engines
from ebrig.core.errors import HostError
from ebrig.core.files.ownership import clear_abandoned, scratch_prefix
from ebrig.core.request import EngineOptions
from ebrig.core.settings import cache_directory

_ELSEWHERE = "work-dir"


def note_elsewhere(scratch: Path, folder: Path) -> None:
    """So that a later command finds that scratch folder without being given its --work-dir."""
    (scratch / _ELSEWHERE).symlink_to(folder)


def clear(options: EngineOptions) -> None:
    cache = cache_directory(options)
    for scratch in cache.glob(f"work/{scratch_prefix()}*"):
        with suppress(OSError):
            clear_abandoned((scratch / _ELSEWHERE).readlink().parent)
    cleared = [clear_abandoned(folder) for folder in cache.glob("*/")]
    # The killed run may have used another engine than this command does.
    for name in ("docker", "podman") if any(cleared) else ():
        with suppress(HostError):
            engines.connect(options.replace(engine=name), cache).remove_orphans()
