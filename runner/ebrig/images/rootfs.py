"""Root filesystems: making one from a package mirror, and wrapping one as an image."""

import hashlib
import io
import json
import os
import shutil
import tarfile
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from ebrig.core.choices import DPKG_ARCHITECTURES, OCI_ARCHITECTURES
from ebrig.core.errors import ImageError, UsageError
from ebrig.core.host import machine
from ebrig.core.process import Watch, capture, stream
from ebrig.images.catalog import OperatingSystem

_TARBALL_REMEDY = (
    "Give a root filesystem as .tar, .tar.gz, .tar.bz2 or .tar.xz, as mmdebstrap or docker export make."
)
_PATH = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def check_is_tarball(path: Path) -> None:
    try:
        with tarfile.open(path) as tarball:
            tops = (os.path.normpath(member.name).lstrip("/").split("/")[0] for member in tarball)
            if any(top in ("etc", "usr") for top in tops):
                return
    except (tarfile.TarError, OSError, EOFError) as error:
        reason = error.strerror if isinstance(error, OSError) else "not a whole tar archive"
        raise UsageError(f"Cannot read the image {path}: {reason}.", _TARBALL_REMEDY) from None
    raise UsageError(f"The base image {path} has no /etc or /usr.", _TARBALL_REMEDY)


@dataclass(frozen=True)
class Bootstrap:
    system: OperatingSystem
    arch: str
    mirror: str | None  # from the settings
    may_have_expired: bool = False  # the mirror's Release file

    def make(self, tarball: Path, proxies: Mapping[str, str], watch: Watch) -> None:
        if not shutil.which("mmdebstrap"):
            raise ImageError("--bootstrap needs mmdebstrap.", "Run: sudo apt-get install mmdebstrap")
        system, is_ubuntu = self.system, self.system.distribution == "ubuntu"
        command = ["mmdebstrap", "--variant=minbase", "--format=tar"]
        command.append(f"--architectures={DPKG_ARCHITECTURES[self.arch]}")
        command += ["--components=main,universe"] if is_ubuntu else []
        # Ubuntu keeps x86_64 in one archive and the others in a second.
        hosts_will_do = not is_ubuntu or self.arch == machine.architecture()
        mirror = self.mirror or (host_mirror(system.distribution) if hosts_will_do else None)
        if mirror and mirror.startswith("https:"):
            command.append("--include=ca-certificates")
        if self.mirror and self.may_have_expired:
            command.append('--aptopt=Acquire::Check-Valid-Until "false"')
        command += [str(system.suite), str(tarball), *([mirror] if mirror else [])]
        if stream(command, watch, env={**os.environ, **proxies}):
            remedy = "It needs Ubuntu's keyring, and its archive or a --mirror." if is_ubuntu else ""
            raise ImageError(f"mmdebstrap could not make a {system.title} base.", remedy)


def host_mirror(distribution: str) -> str | None:
    """The main archive of the host's own apt, if the host runs this distribution."""
    release = machine.os_release()
    if release.get("ID") != distribution or not shutil.which("apt-get"):
        return None
    wanted = [f"Release: {release.get('VERSION_CODENAME')}", "Component: main", "Identifier: Packages"]
    listing = capture(["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)", *wanted])
    addresses = [line for line in listing.stdout.split() if line.startswith(("http://", "https://"))]
    # Vendors' repositories use the same suite names; the distribution's is named after it.
    addresses.sort(key=lambda address: not address.rstrip("/").endswith((f"/{distribution}", "-ports")))
    return addresses[0].rstrip("/") if addresses else None


def wrap_as_image(tarball: Path, reference: str, arch: str, archive: Path) -> None:
    """Write the format of `docker save`, which every engine reads; `docker import` ignores the platform."""
    with tarfile.open(tarball) as source, tarfile.open(archive, "w") as image:
        layer = source.fileobj  # decompressed as it is read
        assert isinstance(layer, io.BufferedIOBase)
        layer.seek(0)
        digest = hashlib.file_digest(layer, "sha256").hexdigest()
        _add(image, f"{digest}.tar", layer)  # type: ignore[arg-type]
        config = {
            "architecture": OCI_ARCHITECTURES[arch],
            "os": "linux",
            "created": "1970-01-01T00:00:00Z",  # the same tarball is then the same image
            "config": {"Env": [_PATH], "Cmd": ["/bin/sh"]},
            "rootfs": {"type": "layers", "diff_ids": [f"sha256:{digest}"]},
            "history": [{"created": "1970-01-01T00:00:00Z", "comment": "root filesystem"}],
        }
        manifest = [{"Config": "config.json", "RepoTags": [reference], "Layers": [f"{digest}.tar"]}]
        _add(image, "config.json", io.BytesIO(json.dumps(config).encode()))
        _add(image, "manifest.json", io.BytesIO(json.dumps(manifest).encode()))


def _add(image: tarfile.TarFile, name: str, content: IO[bytes]) -> None:
    member = tarfile.TarInfo(name)
    member.size = content.seek(0, os.SEEK_END)
    content.seek(0)
    image.addfile(member, content)
