"""Rendering a catalogue entry. Both formats hold the same scripts."""

from dataclasses import dataclass

from ebrig import templating
from ebrig.catalog import OperatingSystem
from ebrig.images.base import Base

_TEMPLATES = {"docker": "image/Dockerfile.j2", "apptainer": "image/apptainer.def.j2"}


@dataclass(frozen=True)
class Recipe:
    system: OperatingSystem
    arch: str
    base: Base
    extra_packages: tuple[str, ...] = ()

    def scripts(self) -> list[str]:
        system = self.system
        packages = sorted({*system.packages, *system.release_packages, *self.extra_packages})
        names = ["check-base", f"install-{system.package_manager}", "check-tools"]
        context = {"system": system, "arch": self.arch, "packages": packages}
        return [templating.render(f"image/{name}.sh.j2", **context) for name in names]

    def render(self, recipe_format: str) -> str:
        self.base.check_usable(recipe_format)
        text = templating.render(
            _TEMPLATES[recipe_format],
            system=self.system,
            arch=self.arch,
            base=self.base,
            scripts=self.scripts(),
        )
        return text.rstrip() + "\n"
