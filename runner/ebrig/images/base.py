"""Deciding what an image starts from."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from ebrig.catalog import OperatingSystem
from ebrig.config import cache_directory
from ebrig.config.files import missing
from ebrig.errors import UsageError
from ebrig.images import rootfs
from ebrig.model.container import archive_name
from ebrig.model.options import Options
from ebrig.store.hashing import remembered_digest

_REFERENCE = r"[A-Za-z0-9][\w.:/@+-]*"
_APPTAINER_SOURCE = r"(docker-daemon|docker-archive|oci-archive|oci|oras|library):(?://)?(.+)"
_FILE_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.xz", ".tar.bz2", ".sif")


@dataclass(frozen=True)
class Base:
    kind: Literal["registry", "tarball", "bootstrap", "sif", "apptainer"]
    given: str  # as the user or the catalogue names it
    reference: str  # as the recipe names it
    digest: str = ""  # of a file that the engine does not keep

    @property
    def is_made_here(self) -> bool:
        return self.kind in ("tarball", "bootstrap")

    @property
    def apptainer_source(self) -> tuple[str, str]:
        """The Bootstrap and From lines of a definition."""
        if self.is_made_here:
            return "docker-archive", archive_name(self.reference)
        if source := re.fullmatch(_APPTAINER_SOURCE, self.reference):
            return source[1], source[2]
        return "localimage" if self.kind == "sif" else "docker", self.reference

    def check_usable(self, recipe_format: str) -> None:
        if self.kind in ("sif", "apptainer") and recipe_format != "apptainer":
            raise UsageError(f"Only Apptainer can start from {self.given}.", "Use --engine apptainer.")


def choose_base(system: OperatingSystem, arch: str, options: Options) -> Base:
    if options.bootstrap:
        if not system.suite:
            raise UsageError(f"--bootstrap cannot make {system.title}.", "Give --base-image instead.")
        return Base("bootstrap", "--bootstrap", f"localhost/ebrig/bootstrap:{system.suite}-{arch}")
    given = options.base_image or system.base
    if given.startswith("/") or (given.endswith(_FILE_SUFFIXES) and ":" not in given):
        return _from_file(Path(given).absolute(), arch, cache_directory(options))
    reference = given.removeprefix("docker://")
    if not re.fullmatch(_REFERENCE, reference, re.ASCII):
        raise UsageError(
            f"The base image '{given}' is neither a file nor an image name.",
            "Give a root-filesystem tarball, or a name such as registry.example/debian:12.",
        )
    return Base("apptainer" if re.fullmatch(_APPTAINER_SOURCE, reference) else "registry", given, reference)


def _from_file(path: Path, arch: str, cache: Path) -> Base:
    if not path.exists():
        raise missing("base image", path)
    if path.suffix != ".sif":
        rootfs.check_is_tarball(path)
    elif re.search(r"[\n#]|\{\{", str(path)):
        raise UsageError(f"A definition file cannot name {path}.", "Move it to a plainer path.")
    digest = remembered_digest(path, cache / "digests")
    if path.suffix == ".sif":
        return Base("sif", str(path), str(path), digest)
    return Base("tarball", str(path), f"localhost/ebrig/base:{digest[:16]}-{arch}")
