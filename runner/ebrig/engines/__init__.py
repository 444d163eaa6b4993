"""Docker, Podman and Apptainer behind one interface. Nothing here knows of EasyBuild."""

from pathlib import Path

from ebrig.engines.interface import Engine
from ebrig.errors import HostError
from ebrig.model.choices import ENGINES
from ebrig.model.options import Options

__all__ = ["Engine", "connect"]


def connect(options: Options, cache: Path) -> Engine:
    """The engine that the options name, or the first that works."""
    if options.engine != "auto":
        return _connect(options.engine, options, cache)
    reasons = []
    for name in ENGINES[1:]:
        try:
            return _connect(name, options, cache)
        except HostError as error:
            reasons.append(str(error))
    raise HostError(
        "No container engine works on this host.",
        "Install Podman or Apptainer, or start Docker; ebrig doctor says more.",
        reasons,
        kind="engine",
    )


def _connect(name: str, options: Options, cache: Path) -> Engine:
    # Imported here, since the Docker SDK is slow to load.
    if name == "docker":
        from ebrig.engines.docker import Docker

        return Docker()
    if name == "podman":
        from ebrig.engines.podman import Podman

        return Podman()
    from ebrig.engines.apptainer import Apptainer

    return Apptainer(cache / "images", options.apptainer_format)
