"""`ebrig render` and `ebrig image`."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from ebrig import engines
from ebrig.catalog import Catalogue
from ebrig.config import cache_directory
from ebrig.engines import Engine
from ebrig.errors import HostError
from ebrig.host import machine
from ebrig.images import inventory
from ebrig.images.builder import ImageBuilder
from ebrig.images.recipe import Recipe
from ebrig.model.container import Image
from ebrig.model.options import Options
from ebrig.model.progress import Progress
from ebrig.process import Watch, Watchdog
from ebrig.runs.log import Log
from ebrig.runs.secrets import Secrets
from ebrig.workflows.options import recipe_for


def render(options: Options, recipe_format: str) -> str:
    return recipe_for(options).render(recipe_format)


def ensure(
    engine: Engine,
    recipe: Recipe,
    options: Options,
    log_path: Path,
    secrets: Secrets,
    progress: Progress,
    watchdog: Watchdog,
    rebuild: bool = False,
) -> Image:
    with Log(log_path, secrets, progress.log) as log:
        watch = Watch(log.write, watchdog.check)
        host_network = options.network == "host"
        builder = ImageBuilder(engine, recipe, cache_directory(options), host_network, progress, log, watch)
        return builder.ensure(rebuild)


def build(options: Options, progress: Progress, rebuild: bool) -> dict[str, Any]:
    recipe, cache = recipe_for(options), cache_directory(options)
    engine = engines.connect(options, cache)
    log = cache / "logs" / f"image-{options.os}-{options.arch}-{engine.name}.log"
    log.parent.mkdir(parents=True, exist_ok=True)
    log.unlink(missing_ok=True)
    watchdog = Watchdog(options.timeout)
    with watchdog.catching_signals():
        image = ensure(engine, recipe, options, log, Secrets(machine.proxies()), progress, watchdog, rebuild)
    return _describe(image, engine)


def listing(options: Options) -> list[dict[str, Any]]:
    engine = engines.connect(options, cache_directory(options))
    return [_describe(image, engine) for image in inventory.newest_first(engine)]


def prune(
    options: Options, everything: bool, only_os: str | None, confirm: Callable[[list[str]], bool]
) -> dict[str, list[str]]:
    """Removes superseded images, or all. One that the engine will not give up is kept, with the reason."""
    system = Catalogue().get(only_os).id if only_os else None
    engine = engines.connect(options, cache_directory(options))
    images = [
        image for image in inventory.newest_first(engine) if system in (None, image.labels[inventory.OS])
    ]
    doomed = images if everything else inventory.superseded(images)
    result: dict[str, list[str]] = {"removed": [], "kept": []}

    def remove(image: Image) -> None:
        try:
            engine.remove(image)
            result["removed"].append(image.reference)
        except HostError as error:
            result["kept"].append(error.message)

    if doomed and (not everything or confirm([image.reference for image in doomed])):
        for image in doomed:
            remove(image)
        for base in inventory.unused_bases(engine, doomed):
            remove(base)
    return result


def _describe(image: Image, engine: Engine) -> dict[str, Any]:
    return {
        "reference": image.reference,
        "digest": image.digest,
        "engine": engine.name,
        "os": image.labels[inventory.OS],
        "arch": image.labels[inventory.ARCH],
        "base": image.labels[inventory.BASE],
        "created": image.created.isoformat(timespec="seconds"),
        "bytes": image.size,
    }
