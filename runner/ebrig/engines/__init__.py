"""Docker, Podman and Apptainer behind one interface. Nothing here knows of EasyBuild."""

from pathlib import Path
from pkgutil import resolve_name

from ebrig.core.choices import ENGINE_CLASSES
from ebrig.core.errors import EngineError, HostError
from ebrig.core.request import EngineOptions
from ebrig.engines.interface import Engine

__all__ = ["Engine", "connect"]


def connect(options: EngineOptions, cache: Path) -> Engine:
    """The engine that the options name, or the first that works."""
    if options.engine != "auto":
        return _connect(options.engine, options, cache)
    reasons = []
    for name in ENGINE_CLASSES:
        try:
            return _connect(name, options, cache)
        except HostError as error:
            reasons.append(str(error))
    raise EngineError(
        "No container engine works on this host.",
        "Install Podman or Apptainer, or start Docker. ebrig doctor shows the details.",
        reasons,
    )


def _connect(name: str, options: EngineOptions, cache: Path) -> Engine:
    # Imported only now, since the Docker SDK is slow to load.
    kind: type[Engine] = resolve_name(ENGINE_CLASSES[name])
    return kind.for_options(options, cache)
