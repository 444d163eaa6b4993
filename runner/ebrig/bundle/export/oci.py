"""An image with software in it, written as one archive that is both an OCI layout and what Docker loads."""

import hashlib
import io
import json
import os
import re
import shlex
import tarfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from ebrig.bundle.verify.subject import Mountable
from ebrig.core.archive import members
from ebrig.core.archive.compression import CHUNK
from ebrig.core.choices import OCI_ARCHITECTURES
from ebrig.core.files.hashing import file_digest
from ebrig.core.secrets import is_secret
from ebrig.easybuild import mpi
from ebrig.easybuild.layout import SOURCE_DATE_EPOCH

_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_APPTAINERS_OWN = (".singularity.d", ".exec", ".run", ".shell", ".test", "singularity", "environment")
# Apptainer lets the caller's variables beat an image's; it reads this file after both.
_APPTAINER_ENVIRONMENT = ".singularity.d/env/91-modules.sh"
_MEDIA = "application/vnd.oci.image"
_COMPRESSIONS = {b"\x1f\x8b": "+gzip", b"\x28\xb5": "+zstd"}

Tick = Callable[[], None]


@dataclass(frozen=True)
class Layers:
    files: Sequence[Path]
    digests: Sequence[str]  # of their uncompressed content
    environment: Mapping[str, str]


def of_saved_image(archive: Path, scratch: Path, tick: Tick) -> Layers:
    """From the format of `docker save`."""
    with tarfile.open(archive) as saved:
        [manifest] = json.load(_member(saved, "manifest.json"))
        config = json.load(_member(saved, manifest["Config"]))
        files = [scratch / f"base-{number}.tar" for number in range(len(manifest["Layers"]))]
        for name, path in zip(manifest["Layers"], files, strict=True):
            with path.open("wb") as file:
                _copy(_member(saved, name), file, tick)
    variables = dict(entry.split("=", 1) for entry in config["config"].get("Env") or [])
    return Layers(
        files, config["rootfs"]["diff_ids"], {n: v for n, v in variables.items() if not is_secret(n, v)}
    )


def of_sandbox(sandbox: Path, scratch: Path, tick: Tick) -> Layers:
    with tarfile.open(scratch / "base.tar", "w") as layer:
        for path in sorted(sandbox.iterdir()):
            if path.name not in _APPTAINERS_OWN:
                _add_tree(layer, path, path.name, tick)
    return Layers([scratch / "base.tar"], [_digest(scratch / "base.tar", tick)], {})


def with_software(
    base: Layers, unpacked: Mountable, variables: Mapping[str, str], scratch: Path, tick: Tick
) -> Layers:
    exported = [f"export {name}={shlex.quote(text)}\n" for name, text in variables.items() if _is_name(name)]
    script = "".join(exported).encode(errors="surrogateescape")
    with tarfile.open(path := scratch / "software.tar", "w") as layer:
        _add_tree(layer, unpacked.folder, unpacked.manifest.needs.prefix.lstrip("/"), tick)
        layer.addfile(_header(_APPTAINER_ENVIRONMENT, len(script), 0o755), io.BytesIO(script))
    environment = {"PATH": _PATH, **mpi.FOR_ANY_CONTAINER, **base.environment, **variables}
    return Layers([*base.files, path], [*base.digests, _digest(path, tick)], environment)


def write(layers: Layers, reference: str, arch: str, stream: IO[bytes], tick: Tick) -> None:
    def announce(member: tarfile.TarInfo) -> None:
        member.uid, member.gid = os.getuid(), os.getgid()  # Apptainer insists on giving them to their owner
        stream.write(members.header(member))

    def put(name: str, size: int, content: IO[bytes]) -> None:
        announce(_header(name, size))
        _copy(content, stream, tick)
        stream.write(members.padding(size))

    def put_json(document: object, name: str | None = None) -> dict[str, Any]:
        data = json.dumps(document).encode()
        digest = f"sha256:{hashlib.sha256(data).hexdigest()}"
        put(name or _blob(digest), len(data), io.BytesIO(data))
        return {"digest": digest, "size": len(data)}

    for name in ("blobs", "blobs/sha256"):
        folder = _header(name, 0, 0o755)
        folder.type = tarfile.DIRTYPE
        announce(folder)
    described: list[dict[str, Any]] = []
    for path in layers.files:
        digest, size = _digest(path, tick), path.stat().st_size
        with path.open("rb") as file:
            kind = f"{_MEDIA}.layer.v1.tar{_COMPRESSIONS.get(file.peek()[:2], '')}"
            if all(each["digest"] != digest for each in described):
                put(_blob(digest), size, file)
        described.append({"mediaType": kind, "digest": digest, "size": size})
    config = {
        "architecture": OCI_ARCHITECTURES[arch],
        "os": "linux",
        "created": "1980-01-02T00:00:00Z",
        "config": {"Env": [f"{name}={text}" for name, text in layers.environment.items()], "Cmd": ["bash"]},
        "rootfs": {"type": "layers", "diff_ids": layers.digests},
    }
    config_blob = put_json(config) | {"mediaType": f"{_MEDIA}.config.v1+json"}
    kind = f"{_MEDIA}.manifest.v1+json"
    manifest = put_json({"schemaVersion": 2, "mediaType": kind, "config": config_blob, "layers": described})
    names = {"io.containerd.image.name": reference, "org.opencontainers.image.ref.name": reference}
    put_json(
        {"schemaVersion": 2, "manifests": [manifest | {"mediaType": kind, "annotations": names}]},
        "index.json",
    )
    put_json({"imageLayoutVersion": "1.0.0"}, "oci-layout")
    paths = [_blob(str(each["digest"])) for each in described]
    put_json(
        [{"Config": _blob(config_blob["digest"]), "RepoTags": [reference], "Layers": paths}], "manifest.json"
    )
    stream.write(members.END)


def reference_for(module: str) -> str:
    """hello/1.0 gives localhost/hello:1.0."""
    name, _, version = module.rpartition("/")
    repository = "-".join(re.findall(r"[a-z0-9]+", name.lower())) or "software"
    return f"localhost/{repository}:{re.sub(r'[^A-Za-z0-9_.-]', '_', version).lstrip('.-')[:128] or 'latest'}"


def _is_name(name: str) -> bool:
    return name.isascii() and name.isidentifier()


def _blob(digest: str) -> str:
    return f"blobs/{digest.replace(':', '/')}"


def _header(name: str, size: int, mode: int = 0o644) -> tarfile.TarInfo:
    member = tarfile.TarInfo(name)
    member.size, member.mode, member.mtime = size, mode, SOURCE_DATE_EPOCH
    return member


def _add_tree(layer: tarfile.TarFile, path: Path, name: str, tick: Tick) -> None:
    def as_roots(member: tarfile.TarInfo) -> tarfile.TarInfo:
        tick()
        member.uid, member.gid, member.uname, member.gname, member.mtime = 0, 0, "", "", SOURCE_DATE_EPOCH
        return member

    layer.add(path, name, filter=as_roots)


def _member(archive: tarfile.TarFile, name: str) -> IO[bytes]:
    content = archive.extractfile(name)
    assert content
    return content


def _digest(path: Path, tick: Tick) -> str:
    return f"sha256:{file_digest(path, tick)}"


def _copy(source: IO[bytes], destination: IO[bytes], tick: Tick) -> None:
    while data := source.read(CHUNK):
        tick()
        destination.write(data)
