"""Downloaded sources. They are kept by content, so one easyconfig's download cannot spoil another's."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from pydantic import TypeAdapter

from ebrig.core.files.hashing import file_digest
from ebrig.core.files.publishing import open_to_group, scratch_folder, write_atomically
from ebrig.core.files.trees import link_or_copy, regular_files
from ebrig.core.plan import NamedFile, PlannedNode
from ebrig.core.text import plain_name

_FILES = TypeAdapter(list[NamedFile])


class SourceCache:
    def __init__(self, cache: Path, config_guess_sha256: str | None = None) -> None:
        """Every build may use that config.guess, though no easyconfig names it."""
        self._cache, self._folder = cache, cache / "sources"
        self._common = [config_guess_sha256] if config_guess_sha256 else []

    def copy_for(self, node: PlannedNode, destination: Path) -> None:
        """Lay out, as EasyBuild expects them, the files whose content this easyconfig fixes."""
        destination.mkdir()
        for shelf, path in self._usable(node):
            link_or_copy(path, destination / path.relative_to(shelf))

    def names(self, node: PlannedNode) -> set[str]:
        return {path.name for _, path in self._usable(node)}

    def without_checksum(self, node: PlannedNode, file: NamedFile) -> Path | None:
        """Its time of modification is when it was downloaded."""
        paths = (path for shelf in self._by_easyconfig(node) for path in regular_files(shelf))
        return next((path for path in paths if path.as_posix().endswith(f"/{file.name}")), None)

    def late_files(self, node: PlannedNode) -> list[NamedFile]:
        """Those that an earlier build of it has asked for unforeseen."""
        with suppress(OSError, ValueError):
            return _FILES.validate_json(self._late(node).read_bytes())
        return []

    def note_late_files(self, node: PlannedNode, files: Sequence[NamedFile]) -> None:
        if files:
            self._late(node).parent.mkdir(parents=True, exist_ok=True)
            write_atomically(self._late(node), _FILES.dump_json([*self.late_files(node), *files]).decode())

    def keep(self, node: PlannedNode, downloads: Path, was_accepted: Callable[[str], bool]) -> None:
        """A file that matches no SHA-256 is kept only if the build accepted it, and for it alone."""
        for path in regular_files(downloads):
            checksum = file_digest(path)
            if checksum in (*node.checksums, *self._common):
                self._publish(path, self._by_checksum(checksum) / path.relative_to(downloads))
            elif was_accepted(path.name):
                self._publish(path, self._by_easyconfig(node)[0] / path.relative_to(downloads))

    def _usable(self, node: PlannedNode) -> Iterator[tuple[Path, Path]]:
        for shelf in map(self._by_checksum, [*node.checksums, *self._common]):
            yield from ((shelf, path) for path in regular_files(shelf))
        # EasyBuild 4 packs a repository into other bytes than its checksum is for.
        pinned = {Path(f.name).name for f in node.files if f.pin and not (f.is_from_git and f.checksums)}
        for shelf in self._by_easyconfig(node):
            yield from ((shelf, path) for path in regular_files(shelf) if path.name in pinned)

    def _publish(self, path: Path, destination: Path) -> None:
        with scratch_folder(self._folder) as scratch:
            link_or_copy(path, scratch / "file")
            open_to_group(scratch / "file", self._cache)
            destination.parent.mkdir(parents=True, exist_ok=True)
            (scratch / "file").rename(destination)

    def _late(self, node: PlannedNode) -> Path:
        return self._folder / "asked-for" / plain_name(node.module or "")

    def _by_checksum(self, checksum: str) -> Path:
        return self._folder / "by-checksum" / checksum

    def _by_easyconfig(self, node: PlannedNode) -> list[Path]:
        """By its code, and then by its whole text, under which format 1 of the cache has them."""
        digests = [each.digest for each in node.own_files.values() if each.kind == "easyconfig"]
        return [self._folder / "by-easyconfig" / str(digest) for digest in [*digests, node.sha256]]
