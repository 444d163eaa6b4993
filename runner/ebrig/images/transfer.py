"""Taking an image to another machine, which may have another engine."""

import json
import re
import tarfile
from contextlib import suppress
from pathlib import Path
from typing import Any

from ebrig.core.container import Image, is_sif
from ebrig.core.errors import UsageError
from ebrig.core.files.hashing import file_digest
from ebrig.core.files.publishing import scratch_folder
from ebrig.core.files.reading import missing
from ebrig.core.process import Watch
from ebrig.engines import Engine
from ebrig.images import inventory

_REMEDY = "Give a file that ebrig image save wrote. Any other image can be given to --image."


def check_free(destination: Path) -> None:
    if destination.exists():
        raise UsageError(f"{destination} exists already.", "Choose another name.")
    if not destination.parent.is_dir():
        raise missing("folder", destination.parent)


def save(engine: Engine, image: Image, destination: Path, watch: Watch) -> None:
    with scratch_folder(destination.parent) as scratch:
        engine.save(image, scratch / "image", watch)
        (scratch / "image").rename(destination)


def load(engine: Engine, path: Path, cache: Path, watch: Watch) -> Image:
    if is_sif(path):
        labels, reference = engine.labels_of_sif(path), None
    else:
        labels, reference = _described_by(path)
    ours = {name: str(labels.get(name, "")) for name in inventory.LABELS}
    name = f"{ours[inventory.OS]}-{ours[inventory.ARCH]}"
    if not all(ours.values()) or not re.fullmatch(r"[a-z0-9][\w.-]*", name):
        raise UsageError(f"{path} is not an image that ebrig built.", _REMEDY)
    reference = reference or f"{inventory.OUR_NAMES}{name}:{file_digest(path)[:12]}"
    ours |= {label: str(labels[label]) for label in inventory.OPTIONAL_LABELS if label in labels}
    engine.restore(path, reference, ours[inventory.ARCH], ours, watch)
    image = engine.find_image(reference)
    if image is None:
        raise engine.failure(f"find {reference}, which it has just loaded")
    inventory.note_loaded(image, cache)
    return image


def rename_in(archive: Path, old: str, new: str) -> None:
    """A saved image is loaded under the tag in its file. The new one is as long, so nothing moves."""
    old_tag, new_tag = (name.rpartition(":")[2].encode() for name in (old, new))
    with suppress(tarfile.TarError), tarfile.open(archive) as tar, archive.open("r+b") as file:  # or a SIF
        for member in (each for each in tar if each.name in ("manifest.json", "index.json", "repositories")):
            file.seek(member.offset_data)
            text = file.read(member.size)
            file.seek(member.offset_data)
            file.write(re.sub(rb'(?<=[:"])%b(?=")' % re.escape(old_tag), new_tag, text))


def _described_by(archive: Path) -> tuple[dict[str, str], str]:
    """The labels and the name in a file in the format of `docker save`."""

    def read(tar: tarfile.TarFile, name: str) -> Any:
        return json.loads((tar.extractfile(name) or {}).read(1 << 24))  # type: ignore[union-attr]

    try:
        with tarfile.open(archive) as tar:
            [manifest] = read(tar, "manifest.json")
            [reference] = manifest["RepoTags"]
            labels = dict(read(tar, manifest["Config"])["config"]["Labels"] or {})
            return labels if reference.startswith(inventory.OUR_NAMES) else {}, reference
    except (tarfile.TarError, EOFError, KeyError, ValueError, TypeError, AttributeError):
        raise UsageError(f"{archive} is not a saved image, or is truncated.", _REMEDY) from None
