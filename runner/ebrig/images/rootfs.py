"""Root filesystems: making one from a package mirror, and wrapping one as an image."""

import hashlib
import io
import json
import os
import shutil
import tarfile
from pathlib import Path
from typing import IO

from ebrig.catalog import OperatingSystem
from ebrig.errors import HostError, UsageError
from ebrig.host import apt
from ebrig.model.choices import DPKG_ARCHITECTURES, OCI_ARCHITECTURES
from ebrig.process import Watch, stream

_TARBALL_REMEDY = (
    "Give a root filesystem as .tar, .tar.gz, .tar.bz2 or .tar.xz, as mmdebstrap or docker export make."
)
_PATH = "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"


def check_is_tarball(path: Path) -> None:
    try:
        with tarfile.open(path) as tarball:
            if any(
                os.path.normpath(member.name).lstrip("/").split("/")[0] in ("etc", "usr")
                for member in tarball
            ):
                return
    except (tarfile.TarError, OSError, EOFError) as error:
        reason = error.strerror if isinstance(error, OSError) else "not a whole tar archive"
        raise UsageError(f"Cannot read the base image {path}: {reason}.", _TARBALL_REMEDY) from None
    raise UsageError(f"The base image {path} has no /etc or /usr.", _TARBALL_REMEDY)


def bootstrap(system: OperatingSystem, arch: str, tarball: Path, watch: Watch) -> None:
    if not shutil.which("mmdebstrap"):
        raise HostError("--bootstrap needs mmdebstrap.", "Install the mmdebstrap package.", kind="image")
    command = [
        "mmdebstrap",
        "--variant=minbase",
        f"--architectures={DPKG_ARCHITECTURES[arch]}",
        "--format=tar",
    ]
    mirror = apt.mirror(system.distribution)
    if mirror and mirror.startswith("https:"):
        command.append("--include=ca-certificates")
    command += [str(system.suite), str(tarball), *([mirror] if mirror else [])]
    if stream(command, watch):
        raise HostError(f"mmdebstrap could not make a {system.title} base.", kind="image")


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
