"""Deciding what an image starts from."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ebrig.core.container import Image, archive_name, is_sif
from ebrig.core.errors import UsageError
from ebrig.core.files.contents import content_digest
from ebrig.core.files.hashing import text_digest
from ebrig.core.files.reading import missing
from ebrig.core.request import HostOptions, ImageOptions
from ebrig.core.settings import cache_directory
from ebrig.images import rootfs
from ebrig.images.catalog import OperatingSystem

BOOTSTRAP = "--bootstrap"
_REFERENCE = r"[A-Za-z0-9][\w.:/@+-]*"
_APPTAINER_SOURCE = r"(docker-daemon|docker-archive|oci-archive|oci|oras|library):(?://)?(.+)"
_FILE_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.xz", ".tar.bz2", ".sif")


@dataclass(frozen=True)
class Base:
    kind: Literal["registry", "tarball", "bootstrap", "sif", "apptainer"]  # a sandbox counts as a SIF
    given: str  # as the user or the catalogue names it
    reference: str  # as the recipe names it
    digest: str = ""  # of a file's content
    bootstrap: rootfs.Bootstrap | None = None
    stands_for: str = ""  # the reference of the usual base, if this is an earlier state of that

    @property
    def is_made_here(self) -> bool:
        return self.kind in ("tarball", "bootstrap")

    @property
    def needs_apptainer(self) -> bool:
        return self.kind in ("sif", "apptainer")

    @property
    def apptainer_source(self) -> tuple[str, str]:
        """The Bootstrap and From lines of a definition."""
        if self.is_made_here:
            return "docker-archive", archive_name(self.reference)
        if source := re.fullmatch(_APPTAINER_SOURCE, self.reference):
            return source[1], source[2]
        if re.search(r"[\n#]|\{\{", self.reference):
            raise UsageError(
                f"A definition file cannot name {self.reference}.",
                "Move it to a path without special characters.",
            )
        return "localimage" if self.kind == "sif" else "docker", self.reference

    def exact_digest(self, held: Image | None) -> str | None:
        """Of a file's content, or of the manifest in a registry. `held` is the engine's copy."""
        if self.digest:
            return f"sha256:{self.digest}"
        pulled = held.manifest_digest if held and self.kind == "registry" else None
        return self.reference.partition("@")[2] or pulled

    def check_usable(self, recipe_format: str) -> None:
        if self.needs_apptainer and recipe_format != "apptainer":
            raise UsageError(f"Only Apptainer can use {self.given}.", "Use --engine apptainer.")


def choose_base(
    system: OperatingSystem, arch: str, options: ImageOptions, mirror: str | None, is_old: bool
) -> Base:
    if not options.bootstrap:
        return given_base(options.base_image or system.base_image, arch, options)
    if not system.suite:
        raise UsageError(f"--bootstrap cannot make {system.title}.", "Give --base-image instead.")
    reference = f"localhost/ebrig/bootstrap:{system.suite}-{arch}"
    bootstrap = rootfs.Bootstrap(system, arch, mirror, is_old)
    # A base keeps its mirror, and other images must not get their packages from an old one.
    own = f"{reference}-{text_digest(mirror)[:12]}" if mirror and is_old else reference
    return Base("bootstrap", BOOTSTRAP, own, bootstrap=bootstrap, stands_for=reference)


def given_base(given: str, arch: str, options: HostOptions) -> Base:
    if not given.startswith("/") and not (given.endswith(_FILE_SUFFIXES) and ":" not in given):
        return named_base(given)
    path = Path(given).absolute()
    if not path.exists():
        raise missing("image", path)
    cache = cache_directory(options)
    if (path / ".singularity.d").is_dir() or is_sif(path):
        return Base("sif", str(path), str(path), content_digest(path, cache))
    rootfs.check_is_tarball(path)
    digest = content_digest(path, cache)
    return Base("tarball", str(path), f"localhost/ebrig/base:{digest[:16]}-{arch}", digest)


def named_base(given: str) -> Base:
    reference = given.removeprefix("docker://")
    if not re.fullmatch(_REFERENCE, reference, re.ASCII):
        raise UsageError(
            f"'{given}' is neither a file nor an image name.",
            "Give a root-filesystem tarball, or a name such as registry.example/debian:12.",
        )
    return Base("apptainer" if re.fullmatch(_APPTAINER_SOURCE, reference) else "registry", given, reference)
