"""Downloaded sources. They are kept by content, so one easyconfig's download cannot spoil another's."""

from pathlib import Path

from ebrig.model.plan import Node
from ebrig.store.hashing import file_digest
from ebrig.store.publishing import scratch_folder
from ebrig.store.trees import link_or_copy, regular_files


class KeptSources:
    def __init__(self, cache: Path) -> None:
        self._folder = cache / "sources"

    def lend(self, node: Node, destination: Path) -> None:
        """Lay out, as EasyBuild expects them, the files that this easyconfig can use."""
        destination.mkdir()
        for shelf in self._shelves(node):
            for path in regular_files(shelf):
                link_or_copy(path, destination / path.relative_to(shelf))

    def names(self, node: Node) -> set[str]:
        return {path.name for shelf in self._shelves(node) for path in regular_files(shelf)}

    def keep(self, node: Node, downloads: Path, build_passed: bool) -> None:
        """A file with no SHA-256 to match is kept only if the build passed, and for that easyconfig alone."""
        for path in regular_files(downloads):
            checksum = file_digest(path)
            if checksum in node.checksums:
                self._publish(path, self._by_checksum(checksum) / path.relative_to(downloads))
            elif build_passed:
                self._publish(path, self._by_easyconfig(node) / path.relative_to(downloads))

    def _shelves(self, node: Node) -> list[Path]:
        return [*map(self._by_checksum, node.checksums), self._by_easyconfig(node)]

    def _publish(self, path: Path, destination: Path) -> None:
        with scratch_folder(self._folder) as scratch:
            link_or_copy(path, scratch / "file")
            destination.parent.mkdir(parents=True, exist_ok=True)
            (scratch / "file").rename(destination)

    def _by_checksum(self, checksum: str) -> Path:
        return self._folder / "by-checksum" / checksum

    def _by_easyconfig(self, node: Node) -> Path:
        return self._folder / "by-easyconfig" / str(node.sha256)
