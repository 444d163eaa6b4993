"""Finding the image of a lock among those that an engine holds."""

from dataclasses import dataclass
from pathlib import Path

from ebrig.core.container import ContainerSpec, Image
from ebrig.core.files.publishing import scratch_folder
from ebrig.core.process import Watch
from ebrig.engines import Engine
from ebrig.images import inventory
from ebrig.images.pinned import Pinned

# The same listing as the agent's, which cannot start before EasyBuild is prepared for the image.
_LISTING = (
    "dpkg-query --show --showformat='${db:Status-Status} ${Package} ${Version}\\n';"
    "rpm --query --all --queryformat 'installed %{NAME} %{EVR}\\n'; true"
)


@dataclass(frozen=True)
class Matcher:
    source: Pinned
    engine: Engine
    cache: Path
    watch: Watch

    def held(self) -> Image | None:
        source = self.source
        images = [
            image
            for image in inventory.newest_first(self.engine)
            if (image.labels[inventory.OS], image.labels[inventory.ARCH]) == (source.name, source.arch)
        ]
        return next(filter(self.fits, sorted(images, key=source.likeness, reverse=True)), None)

    def fits(self, image: Image) -> bool:
        if not self.source.admits(image.labels):
            return False
        return self.source.is_met_by(packages_in(image, self.engine, self.cache, self.watch))


def packages_in(image: Image, engine: Engine, cache: Path, watch: Watch) -> dict[str, str]:
    """Empty if the image does not run."""
    if (known := inventory.known_packages(image, cache)) is not None:
        return known
    output = bytearray()
    with scratch_folder(cache / "work") as scratch:
        spec = ContainerSpec(image, ["/bin/sh", "-c", _LISTING], [], "/", "unneeded", scratch)
        if engine.run(spec, Watch(output.extend, watch.tick)).code:
            return {}
    rows = map(str.split, output.decode(errors="replace").splitlines())
    if packages := {row[1]: row[2] for row in rows if len(row) == 3 and row[0] == "installed"}:
        inventory.note_packages(image, packages, cache)
    return packages
