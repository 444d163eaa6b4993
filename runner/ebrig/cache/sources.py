"""Downloaded sources. They are kept by content, so one easyconfig's download cannot spoil another's."""

import hashlib
from collections.abc import Callable, Iterator
from pathlib import Path

from ebrig.core.files.hashing import file_digest
from ebrig.core.files.publishing import open_to_group, scratch_folder
from ebrig.core.files.trees import link_or_copy, regular_files
from ebrig.core.plan import PlannedNode


class SourceCache:
    def __init__(
        self, cache: Path, config_guess_sha256: str | None = None, only_pinned: bool = False
    ) -> None:
        """Every build may use that config.guess, though no easyconfig names it.

        With `only_pinned`, a file with no checksum is not lent: its address may give another by now.
        """
        self._cache, self._only_pinned = cache, only_pinned
        self._folder = cache / "sources"
        self._common = [config_guess_sha256] if config_guess_sha256 else []

    def copy_for(self, node: PlannedNode, destination: Path) -> None:
        """Lay out, as EasyBuild expects them, the files that this easyconfig can use."""
        destination.mkdir()
        for shelf, path in self._usable(node):
            link_or_copy(path, destination / path.relative_to(shelf))

    def names(self, node: PlannedNode) -> set[str]:
        return {path.name for _, path in self._usable(node)}

    def keep(self, node: PlannedNode, downloads: Path, was_accepted: Callable[[str], bool]) -> None:
        """A file that matches no SHA-256 is kept only if the build accepted it, and for it alone."""
        for path in regular_files(downloads):
            checksum = file_digest(path)
            if checksum in (*node.checksums, *self._common):
                self._publish(path, self._by_checksum(checksum) / path.relative_to(downloads))
            elif was_accepted(path.name):
                self._publish(path, self._by_easyconfig(node) / path.relative_to(downloads))

    def _usable(self, node: PlannedNode) -> Iterator[tuple[Path, Path]]:
        for shelf in map(self._by_checksum, [*node.checksums, *self._common]):
            yield from ((shelf, path) for path in regular_files(shelf))
        # Before Python 3.9, EasyBuild packs a repository into other bytes, and then verifies nothing.
        packed_anew = {file.name for file in node.files if file.is_from_git and file.has_checksum}
        shelf = self._by_easyconfig(node)
        for path in regular_files(shelf):
            if path.name not in packed_anew and (not self._only_pinned or _md5(path) in node.md5_checksums):
                yield shelf, path

    def _publish(self, path: Path, destination: Path) -> None:
        with scratch_folder(self._folder) as scratch:
            link_or_copy(path, scratch / "file")
            open_to_group(scratch / "file", self._cache)
            destination.parent.mkdir(parents=True, exist_ok=True)
            (scratch / "file").rename(destination)

    def _by_checksum(self, checksum: str) -> Path:
        return self._folder / "by-checksum" / checksum

    def _by_easyconfig(self, node: PlannedNode) -> Path:
        return self._folder / "by-easyconfig" / str(node.sha256)


def _md5(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()
