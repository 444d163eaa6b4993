"""`ebrig render` and `ebrig image`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ebrig import engines
from ebrig.core.container import Image, is_sif
from ebrig.core.errors import HostError, UsageError
from ebrig.core.files.publishing import sharing
from ebrig.core.files.reading import missing
from ebrig.core.host import emulation, machine
from ebrig.core.log import Log
from ebrig.core.masking import Secrets
from ebrig.core.process import Watch, Watchdog
from ebrig.core.progress import Progress, Questions
from ebrig.core.request import EngineOptions, ImageOptions, Options
from ebrig.core.secrets import secrets_of
from ebrig.core.settings import cache_directory, proxies
from ebrig.engines import Engine, leftovers
from ebrig.images import inventory, transfer
from ebrig.images.builder import ImageBuilder
from ebrig.images.selection import catalogue, image_source
from ebrig.images.source import ImageSource


def render(options: ImageOptions, recipe_format: str) -> str:
    if options.image:
        raise UsageError(f"The settings name a ready image, {options.image}, which has no recipe.")
    return image_source(options).render(recipe_format)


def connect(options: EngineOptions, needs_apptainer: bool = False) -> Engine:
    if needs_apptainer and options.engine == "auto":
        options = options.replace(engine="apptainer")
    return engines.connect(options, cache_directory(options))


def proxy_secrets(options: Options) -> Secrets:
    return secrets_of(options, machine.proxies())


def ensure(
    engine: Engine,
    source: ImageSource,
    options: EngineOptions,
    log: Log,
    progress: Progress,
    watchdog: Watchdog,
    rebuild: bool = False,
) -> Image:
    source.render(engine.recipe_format)  # bad input is named before a fault of the host
    emulation.check(source.arch)
    network = options.network == "host", machine.proxies() | proxies(options)
    watch = Watch(log.write, watchdog.check)
    return ImageBuilder(engine, source, cache_directory(options), *network, progress, log, watch).ensure(
        rebuild
    )


def build(
    options: Options, progress: Progress, rebuild: bool = False, save_as: Path | None = None
) -> dict[str, Any]:
    source = image_source(options)
    if save_as:
        transfer.check_free(save_as)
    engine = connect(options, source.needs_apptainer)
    with _logged(options, f"image-{source.name}-{source.arch}-{engine.name}", progress) as (log, watchdog):
        image = ensure(engine, source, options, log, progress, watchdog, rebuild)
        if save_as:
            progress.phase(f"Saving {image.reference}")
            transfer.save(engine, image, save_as, Watch(log.write, watchdog.check))
    return _describe(image, engine)


def load(options: Options, path: Path, progress: Progress) -> dict[str, Any]:
    if not path.is_file():
        raise missing("image file", path)
    engine = connect(options, is_sif(path))
    with _logged(options, f"load-{engine.name}", progress) as (log, watchdog):
        progress.phase(f"Loading {path.name}")
        image = transfer.load(engine, path, cache_directory(options), Watch(log.write, watchdog.check))
    return _describe(image, engine)


def listing(options: EngineOptions) -> list[dict[str, Any]]:
    engine = connect(options)
    return [_describe(image, engine) for image in inventory.newest_first(engine)]


def prune(
    options: EngineOptions, everything: bool, only_os: str | None, questions: Questions
) -> dict[str, list[str]]:
    """Removes superseded images, or all. One that the engine will not give up is kept, with the reason."""
    system = catalogue().get(only_os).id if only_os else None
    engine = connect(options)
    images = [
        image
        for image in inventory.newest_first(engine)
        if system in (None, image.labels[inventory.OS].removesuffix("-runtime"))
    ]
    doomed = images if everything else inventory.superseded(images)
    result: dict[str, list[str]] = {"removed": [], "kept": []}

    def remove(image: Image) -> None:
        try:
            engine.remove(image)
            result["removed"].append(image.reference)
        except HostError as error:
            result["kept"].append(error.message)

    names = ", ".join(image.reference for image in doomed)
    if doomed and (not everything or questions.confirm(f"Remove {names}?")):
        for image in doomed:
            remove(image)
        for base in inventory.unused_bases(engine, doomed):
            remove(base)
    return result


@contextmanager
def _logged(options: Options, name: str, progress: Progress) -> Iterator[tuple[Log, Watchdog]]:
    """Outside a run, the log goes to the cache directory."""
    leftovers.clear(options)
    path = cache_directory(options) / "logs" / f"{name}.log"
    watchdog, secrets = Watchdog(options.timeout), proxy_secrets(options)
    with (
        sharing(cache_directory(options)),
        watchdog.catching_signals(),
        Log(path, secrets, progress.log) as log,
    ):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        try:
            yield log, watchdog
        except HostError as error:
            error.evidence = error.evidence or log.tail(5)
            raise


def _describe(image: Image, engine: Engine) -> dict[str, Any]:
    return {
        "reference": image.reference,
        "digest": image.digest,
        "engine": engine.name,
        "os": image.labels.get(inventory.OS),
        "arch": image.labels.get(inventory.ARCH, image.arch),
        "base": image.labels.get(inventory.BASE),
        "created": image.created.isoformat(timespec="seconds"),
        "bytes": image.size,
    }
