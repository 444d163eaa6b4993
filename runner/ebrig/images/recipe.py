"""Rendering a catalogue entry. Both formats hold the same scripts."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from ebrig.core import templating
from ebrig.core.choices import EMULATED_CPUS, OLDEST_MODULES_TOOLS
from ebrig.core.container import Image
from ebrig.core.errors import UsageError, unknown
from ebrig.core.files.hashing import text_digest
from ebrig.core.files.reading import read_text
from ebrig.core.request import ImageOptions
from ebrig.engines import Engine
from ebrig.images import inventory, mirrors
from ebrig.images.base import Base, choose_base
from ebrig.images.catalog import OperatingSystem, archives
from ebrig.images.catalog.entry import Repository
from ebrig.images.source import ImageSource

_TEMPLATES = {"docker": "image/Dockerfile.j2", "apptainer": "image/apptainer.def.j2"}
_INSTALL_SCRIPTS = {"apt": "apt", "yum": "rpm", "dnf": "rpm", "zypper": "zypper"}
_CERTIFICATE = r"-----BEGIN CERTIFICATE-----([A-Za-z0-9+/=\s]+)-----END CERTIFICATE-----"
# Docker passes a RUN to the shell as one argument, which may hold 128 kB.
_CERTIFICATES_A_SCRIPT = 25
# An easyconfig or a lock chose these names.
PACKAGE = re.compile(r"\w[\w.+-]*(?<!-)", re.ASCII)


class Recipe(ImageSource):
    _last_check = "check-tools"

    def __init__(
        self, system: OperatingSystem, arch: str, options: ImageOptions, takes_old_packages: bool = False
    ) -> None:
        self.system = system
        self.name = system.id
        self.arch = arch
        self.mirrors = mirrors.by_archive(system, arch, options.mirror)
        self.has_old_mirror = bool(self.mirrors) and (
            takes_old_packages or mirrors.has_snapshot(self.mirrors)
        )
        main = self.mirrors.get(mirrors.main_archive(system, arch))
        self.bases = [choose_base(system, arch, options, main, self.has_old_mirror)]
        self.has_stock_base = not options.base_image
        certificates = _certificates(options.ca_certificate) if options.ca_certificate else []
        starts = range(0, len(certificates), _CERTIFICATES_A_SCRIPT)
        major = 4 if arch in system.easybuild_4_only_on else 5
        self.scripts = [
            self.script("check-base"),
            *(
                self.script("trust", certificates=certificates[i : i + _CERTIFICATES_A_SCRIPT])
                for i in starts
            ),
            self.script(
                f"install-{_INSTALL_SCRIPTS[system.package_manager]}",
                packages=sorted({*self._packages(), *options.packages}),
                repositories=self.repositories(),
            ),
            self.script(self._last_check, oldest_tool=OLDEST_MODULES_TOOLS[major][system.modules_tool]),
        ]

    def script(self, name: str, **more: object) -> str:
        return templating.render(
            f"image/{name}.sh.j2",
            system=self.system,
            arch=self.arch,
            family=_INSTALL_SCRIPTS[self.system.package_manager],
            mirrors=self.mirrors,
            has_old_mirror=self.has_old_mirror,
            suites=mirrors.suites(self.system, self.arch, self.mirrors),
            stamp=mirrors.STAMP,
            **more,
        )

    def digest(self) -> str:
        return text_digest(*self.scripts)

    def render(self, recipe_format: str) -> str:
        [base] = self.bases
        base.check_usable(recipe_format)
        text = templating.render(
            _TEMPLATES[recipe_format],
            system=self.system,
            arch=self.arch,
            base=base,
            scripts=self.scripts,
            emulated_cpu=EMULATED_CPUS.get(self.arch),
        )
        return text.rstrip() + "\n"

    def _base_names(self) -> list[str]:
        """A bootstrapped base stands in for the catalogue's."""
        return [] if self.has_stock_base else super()._base_names()

    def _packages(self) -> set[str]:
        return self.system.packages

    def repositories(self) -> dict[str, Repository]:
        """Those of the catalogue entry, with their addresses and keys filled in."""
        system, arch = self.system, self.arch
        minors = mirrors.minor_releases(self.mirrors)
        # The folder of one release has no keys, so these still come from the archive.
        places = archives() | {name: url for name, url in self.mirrors.items() if name not in minors}
        places |= {"arch": arch, "altarch": "" if arch == "x86_64" else "/altarch", "tree": system.tree or ""}

        def place(match: re.Match[str]) -> str:
            if match[1] not in places:
                raise unknown("archive", match[1], places, f"the repositories of {system.id}")
            return places[match[1]]

        def filled(*addresses: str | None) -> list[str]:
            given = [address for address in addresses if address]
            for name, major in minors.items():
                release = rf"\{{{name}\}}/{major}(z|\.[\d.]+)?/"
                given = [re.sub(release, f"{self.mirrors[name]}/", address) for address in given]
            return [re.sub(r"\{+(.*?)\}+", place, address) for address in given]

        def with_fallbacks(*addresses: str | None) -> list[str]:
            given = [address for address in addresses if address]
            spare = [name for name in places if f"{name}-fallback" in places and name not in self.mirrors]
            others = [each.replace(f"{{{name}}}", f"{{{name}-fallback}}") for each in given for name in spare]
            return list(dict.fromkeys(filled(*given, *others)))

        own_keys = (*system.keys, system.architecture_keys.get(arch))
        repositories = {}
        for name, repository in system.repositories.items():
            urls = with_fallbacks(*repository.urls, repository.architecture_urls.get(arch))
            keys = filled(*repository.keys or own_keys)
            repositories[name] = repository.model_copy(update={"urls": urls, "keys": keys})
        return repositories


class RuntimeRecipe(Recipe):
    """What a node of a site has: the base and a modules tool, without compilers and their libraries."""

    _last_check = "check-runtime"

    def __init__(self, system: OperatingSystem, arch: str, options: ImageOptions) -> None:
        super().__init__(system, arch, options)
        self.name = f"{system.id}-runtime"  # so that it does not supersede the build image

    def _packages(self) -> set[str]:
        return self.system.modules_packages


def _certificates(path: Path) -> list[tuple[str, list[str]]]:
    """The certificates and nothing else: the file may hold a private key too."""
    bodies = re.findall(_CERTIFICATE, read_text("CA certificate", path))
    if not bodies:
        raise UsageError(f"{path} holds no certificate.", "Give one in PEM form, with BEGIN CERTIFICATE.")
    return [
        (f"site-{number}", ["-----BEGIN CERTIFICATE-----", *body.split(), "-----END CERTIFICATE-----"])
        for number, body in enumerate(bodies, 1)
    ]


class Derived(Recipe):
    def __init__(self, recipe: Recipe, image: Image, engine: Engine, groups: Iterable[Sequence[str]]) -> None:
        """Of each group of names, the first that this OS has is installed."""
        self.system, self.name, self.arch = recipe.system, recipe.name, recipe.arch
        self.mirrors, self.has_old_mirror = recipe.mirrors, recipe.has_old_mirror
        self.pins = image.labels.get(inventory.PINS, "")
        self._base_digest = image.labels.get(inventory.BASE_DIGEST, "")
        self._base_id = inventory.id_of(image)
        self.groups = wanted = sorted({tuple(filter(PACKAGE.fullmatch, group)) for group in groups} - {()})
        self.added = f" with {', '.join(group[0] for group in wanted)}"
        self.added_names = sorted({name for group in wanted for name in group})
        given = recipe.origin + self.added
        place = engine.file_of(image)
        self.bases = [
            Base("sif", given, str(place), image.digest)
            if place
            else Base("registry", given, image.reference)
        ]
        self.scripts = [self.script("install-any", groups=wanted)]

    def labels(self) -> dict[str, str]:
        return {inventory.ADDED: " ".join(self.added_names), inventory.BASE_DIGEST: self._base_digest}

    def _base_names(self) -> list[str]:
        return [self._base_id]
