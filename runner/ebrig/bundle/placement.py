"""Putting a bundle's files in place. Each installation appears whole, and the module files appear last."""

import hashlib
import os
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from ebrig.bundle import modulefiles
from ebrig.bundle.archive.reader import Bundle
from ebrig.bundle.manifest import LARGEST_MODULES, OWN_NAMES, on_disk
from ebrig.core.archive.compression import CHUNK
from ebrig.core.errors import UsageError
from ebrig.core.files.hashing import text_digest
from ebrig.core.files.trees import open_regular, read_regular, remove_tree
from ebrig.easybuild.layout import SOURCE_DATE_EPOCH

_TIMES = (SOURCE_DATE_EPOCH, SOURCE_DATE_EPOCH)


class Placement:
    """Making one only looks at what is there."""

    def __init__(self, bundle: Bundle, destination: Path, tick: Callable[[], None]) -> None:
        self._bundle = bundle
        self._manifest = manifest = bundle.manifest
        self._destination = destination
        self._tick = tick
        self._paths = [*sorted(manifest.folders), *manifest.links, *manifest.files]
        self.missing: set[str] = set()
        self.different: set[str] = set()
        self._left_over: list[Path] = []  # by an installation that was killed
        self._look()

    @property
    def is_needed(self) -> bool:
        return bool(self.missing or self.different or self._left_over)

    def carry_out(self) -> None:
        """What differs is replaced: within an installation, by replacing all of that."""
        manifest, changed = self._manifest, self.missing | self.different
        whole = {manifest.installation_of(path) for path in self.different} | (
            manifest.installations & changed
        )
        # A site may have its software and its modules in one folder.
        modules = {
            path for path in self._paths if manifest.is_of_modules(path) and not self._is_shared_folder(path)
        }
        # Each path that is to be written, under the topmost that will be moved into place with it.
        tops: dict[str, str] = {}
        for path in self._paths:
            if top := tops.get(path.rpartition("/")[0]):
                tops[path] = top
            elif path in whole or (
                path in changed and path not in modules and not self._is_shared_folder(path)
            ):
                tops[path] = path
        drafts = {top: self._draft(top) for top in dict.fromkeys(tops.values())}
        with self._drafting([*self._left_over, *drafts.values()]) as made:
            for path in sorted(changed.intersection(manifest.folders) - tops.keys() - modules):
                self._place(path).mkdir()
                made.append(self._place(path))
            texts = self._write_drafts(tops, drafts, modules)
            self._tick()
            # From here on it is quick, and is not stopped by a signal that can be caught.
            withdrawn = self._withdraw_modules(manifest.installations & drafts.keys(), modules)
            for top, draft in drafts.items():
                self._move_in(draft, self._place(top))
            self._write_modules((changed | withdrawn) & modules, texts)

    def _look(self) -> None:
        folders, unreachable = set(self._manifest.folders), set[str]()
        if not self._destination.exists():
            self.missing.update(self._paths)
            return
        for path in self._paths:
            if path.rpartition("/")[0] in unreachable or not os.path.lexists(place := self._place(path)):
                self.missing.add(path)
            elif path in folders and stat.S_ISDIR(place.lstat().st_mode):
                continue
            elif path in folders and not self._manifest.installation_of(path):
                what = f"a link, to {os.readlink(place)}" if place.is_symlink() else "not a folder"
                remedy = "ebrig does not follow links below the prefix. Move it away, or use --root."
                raise UsageError(f"{place} is {what}.", remedy)
            elif path in folders or not self._is_same(path, place):
                self.different.add(path)
            if path in folders:
                unreachable.add(path)
        self._look_at_shared_files()
        reachable = (
            path for path in self._manifest.installations if path.rpartition("/")[0] not in unreachable
        )
        drafts = map(self._draft, reachable)
        self._left_over = [
            draft for draft in drafts if os.path.lexists(draft) or os.path.lexists(_replaced(draft))
        ]

    def _look_at_shared_files(self) -> None:
        """Other versions have their lines in these too, so ours are added to them."""
        shared = {
            path
            for path in self.different.intersection(self._manifest.files)
            if modulefiles.is_shared(path) and self._manifest.is_of_modules(path) and self._text_at(path)
        }
        self.different -= shared
        for path, pieces in self._bundle.contents(shared) if shared else ():
            if modulefiles.joined(self._text_at(path), b"".join(pieces)) != self._text_at(path):
                self.missing.add(path)

    def _is_same(self, path: str, place: Path) -> bool:
        self._tick()
        if path in self._manifest.links:
            return place.is_symlink() and os.readlink(place) == on_disk(self._manifest.links[path])
        if not (file := open_regular(place)):
            return False
        with file:
            expected, status, digest = self._manifest.files[path], os.fstat(file.fileno()), hashlib.sha256()
            if (status.st_size, bool(status.st_mode & stat.S_IXUSR)) != (expected.size, expected.executable):
                return False
            while data := file.read(CHUNK):
                self._tick()
                digest.update(data)
        return digest.hexdigest() == expected.sha256

    def _is_shared_folder(self, path: str) -> bool:
        return any(installation.startswith(f"{path}/") for installation in self._manifest.installations) and (
            not self._manifest.installation_of(path)
        )

    def _write_drafts(
        self, tops: dict[str, str], drafts: dict[str, Path], modules: set[str]
    ) -> dict[str, bytes]:
        """Returns the module files, which wait in memory."""
        manifest, names = self._manifest, {top: str(draft) for top, draft in drafts.items()}

        def drafted(path: str) -> str:
            return names[tops[path]] + on_disk(path[len(tops[path]) :])

        for path in sorted(tops.keys() & manifest.folders):
            self._tick()
            os.mkdir(drafted(path))
        texts = {}
        for path, pieces in self._bundle.contents((tops.keys() | modules) & manifest.files.keys()):
            if path in modules:
                texts[path] = b"".join(pieces)
            else:
                _write_file(drafted(path), pieces, manifest.files[path].executable)
        for path in tops.keys() & manifest.links.keys():
            os.symlink(on_disk(manifest.links[path]), drafted(path))
        return texts

    def _withdraw_modules(self, installations: set[str], modules: set[str]) -> set[str]:
        """No module may point to an installation while that is being exchanged."""
        manifest = self._manifest
        withdrawn = {
            manifest.relative(each.module_file) + suffix
            for each in manifest.software
            if manifest.relative(each.installation or "") in installations
            for suffix in ("", ".lua")
        }
        withdrawn &= (modules & manifest.files.keys()) - self.missing
        for path in withdrawn:
            remove_tree(self._place(path))
        return withdrawn

    def _write_modules(self, paths: set[str], texts: dict[str, bytes]) -> None:
        manifest = self._manifest
        for path in sorted(paths.intersection(manifest.folders)):
            self._place(path).mkdir()
        ranks = {manifest.relative(each.module_file): n for n, each in enumerate(manifest.software)}
        # A module follows those that it loads; aliases and links follow all.
        for path in sorted(
            paths.difference(manifest.folders),
            key=lambda p: (ranks.get(p.removesuffix(".lua"), len(ranks)), p),
        ):
            with self._drafting([draft := self._draft(path)]):
                if path in manifest.links:
                    draft.symlink_to(on_disk(manifest.links[path]))
                else:
                    earlier = self._text_at(path) if modulefiles.is_shared(path) else b""
                    text = modulefiles.joined(earlier, texts[path])
                    _write_file(str(draft), [text], manifest.files[path].executable, keeps_time=False)
                self._move_in(draft, self._place(path))

    @staticmethod
    def _move_in(draft: Path, place: Path) -> None:
        if os.path.lexists(place) and (draft.is_dir() or place.is_dir()):
            place.rename(_replaced(draft))
        draft.rename(place)

    @contextmanager
    def _drafting(self, drafts: Sequence[Path]) -> Iterator[list[Path]]:
        """They are absent before and after. Yields a list for new folders, which go again if this fails."""
        made: list[Path] = []
        _clear(drafts)
        try:
            yield made
            made.clear()
        finally:
            _clear(drafts)
            for folder in reversed(made):
                with suppress(OSError):
                    folder.rmdir()

    def _text_at(self, path: str) -> bytes:
        return read_regular(self._place(path), LARGEST_MODULES)

    def _place(self, path: str) -> Path:
        return self._destination / on_disk(path)

    def _draft(self, path: str) -> Path:
        """Beside its place, and so on the same filesystem. The next installation finds it by its name."""
        return self._place(path).with_name(f"{OWN_NAMES}-{text_digest(path)[:16]}")


def _replaced(draft: Path) -> Path:
    return draft.with_name(f"{draft.name}-replaced")


def _clear(drafts: Iterable[Path]) -> None:
    for draft in drafts:
        remove_tree(draft)
        remove_tree(_replaced(draft))


def _write_file(
    path: str, pieces: Iterable[memoryview | bytes], executable: bool, keeps_time: bool = True
) -> None:
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o777 if executable else 0o666)
    try:
        for piece in pieces:
            while piece:
                piece = piece[os.write(descriptor, piece) :]
        if keeps_time:  # Python's bytecode is fresh only then
            os.utime(descriptor, _TIMES)
    finally:
        os.close(descriptor)


@contextmanager
def readable_by_all() -> Iterator[None]:
    """Software is for others to run, whatever the umask; one that lets the group write is kept."""
    previous = os.umask(0o022)
    os.umask(previous & 0o020 | 0o002)
    try:
        yield
    finally:
        os.umask(previous)
