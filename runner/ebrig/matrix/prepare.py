"""Gathering into the cache, on a connected host, what cells need in order to run with no network."""

from collections.abc import Iterator, Sequence

from ebrig.builds import prepare as builds
from ebrig.core.host import machine
from ebrig.core.process import Watchdog
from ebrig.core.progress import Progress
from ebrig.core.report import Finding
from ebrig.core.request import BuildRequest
from ebrig.matrix.cell import Cell


def prepare(cells: Sequence[Cell], progress: Progress, watchdog: Watchdog) -> Iterator[Finding]:
    """Yields what could not be gathered."""
    settings = [cell.request.options for cell in cells]
    native = {options.os: options for options in settings if options.arch == machine.architecture()}
    done: set[BuildRequest] = set()
    for cell in cells:
        request = builds.what_shapes_the_needs(cell.request)
        if not cell.obstacle and request not in done:
            done.add(request)
            progress.phase(f"Preparing {cell.name}")
            options = native.get(request.options.os, request.options)
            for finding in builds.prepare(request, options, progress, watchdog):
                yield finding.replace(message=f"{cell.name}: {finding.message}")
