"""Images as files: a folder for each, with its content and what is known of it."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path

from pydantic import TypeAdapter

from ebrig.core.container import Image, archive_name
from ebrig.core.files.hashing import file_digest, files_digest
from ebrig.core.files.publishing import publishing
from ebrig.core.files.trees import remove_tree, walk
from ebrig.core.text import plain_name

_IMAGE = TypeAdapter(Image)
_DESCRIPTION = "image.json"
_CONTENT = "content"  # a SIF, a sandbox, or the archive of a base


class ImageStore:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def content(self, reference: str) -> Path:
        return self._entry(reference) / _CONTENT

    def find(self, reference: str) -> Image | None:
        description = self._entry(reference) / _DESCRIPTION
        return _IMAGE.validate_json(description.read_bytes()) if description.is_file() else None

    def images(self) -> list[Image]:
        return [_IMAGE.validate_json(path.read_bytes()) for path in self.folder.glob(f"[!.]*/{_DESCRIPTION}")]

    @contextmanager
    def adding(self, reference: str, labels: Mapping[str, str]) -> Iterator[Path]:
        """Yields the path at which to make the content."""
        with publishing(self._entry(reference)) as draft:
            content = draft / _CONTENT
            yield content
            files = list(walk(content)) if content.is_dir() else [content]
            digest = files_digest(content, files) if content.is_dir() else file_digest(content)
            size = sum(os.lstat(file).st_size for file in files)
            image = Image(reference, f"sha256:{digest}", dict(labels), datetime.now(UTC), size)
            (draft / _DESCRIPTION).write_bytes(_IMAGE.dump_json(image))
            self.remove(reference)

    def remove(self, reference: str) -> None:
        # The description goes first, so that half an image is never found.
        (self._entry(reference) / _DESCRIPTION).unlink(missing_ok=True)
        remove_tree(self._entry(reference))

    def link_archive(self, name: str, folder: Path) -> None:
        """Put a stored base in a folder, if this is the name by which definitions ask for one."""
        for image in self.images():
            if archive_name(image.reference) == name and not (folder / name).exists():
                (folder / name).symlink_to(self.content(image.reference))

    def _entry(self, reference: str) -> Path:
        return self.folder / plain_name(reference)
