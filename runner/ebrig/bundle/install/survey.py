"""What a tree has at a bundle's paths, and whose the other files in its installations are."""

import hashlib
import os
import posixpath
import stat
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property
from pathlib import Path

from ebrig.bundle import modulefiles
from ebrig.bundle.archive.reader import Bundle
from ebrig.bundle.install.grouping import Grouping
from ebrig.bundle.install.record import Record, link_end, records_of
from ebrig.bundle.manifest import LARGEST_MODULES, Contents, as_name, on_disk
from ebrig.core.archive.compression import CHUNK
from ebrig.core.errors import UsageError
from ebrig.core.files.trees import is_real_folder, open_regular, reached_without_links, read_regular
from ebrig.easybuild import bytecode


class Survey:
    """It only looks. All paths are relative to the prefix."""

    def __init__(self, bundle: Bundle, destination: Path, force: bool, tick: Callable[[], None]) -> None:
        self._bundle, self.destination, self._tick = bundle, destination, tick
        self._manifest = manifest = bundle.manifest
        self._folders = set(manifest.folders)
        self.grouping = Grouping(manifest)
        self._module_folders = list(filter(manifest.is_of_modules, manifest.folders))
        # The modules of an installation that holds no software are for the one that the tree has.
        self.installations = manifest.installations - manifest.hollow_installations
        self.paths = [
            path
            for path in [*sorted(manifest.folders), *manifest.links, *manifest.files]
            if manifest.installation_of(path) not in manifest.hollow_installations
        ]
        self.missing: set[str] = set()
        self.different: set[str] = set()  # with what an earlier bundle brought, and this one lacks
        self.dropped: set[str] = set()  # the module files and links among those
        # By installation:
        self.records: dict[str, Record] = {}
        self.the_sites: dict[str, list[str]] = defaultdict(list)  # these stay
        self.in_doubt: dict[str, list[str]] = defaultdict(list)  # these are set aside
        self._look_at_own_paths()
        self._look_at_shared_files()
        changed = {manifest.installation_of(path) for path in self.missing | self.different}
        for installation in sorted(manifest.installations):
            if record := Record.beside(self.place(installation)):
                self.records[installation] = record
            is_there = installation in self.installations and installation not in self.missing
            if is_there and (record or force or installation in changed):
                self._look_into(installation, record)
            self._look_for_dropped_modules(installation, record.modules if record else None)

    @cached_property
    def new_records(self) -> dict[str, Record]:
        return records_of(self._bundle)

    @cached_property
    def updated_records(self) -> dict[str, Record]:
        """Those that the bundle changes even if it writes no file there, as after a rebuild elsewhere."""
        updated = {
            place: record.brought_up_to(self.new_records[place], place not in self.installations)
            for place, record in self.records.items()
        }
        return {place: record for place, record in updated.items() if record != self.records[place]}

    def place(self, path: str) -> Path:
        return self.destination / on_disk(path)

    def text_at(self, path: str) -> bytes:
        return read_regular(self.place(path), LARGEST_MODULES)

    def _look_at_own_paths(self) -> None:
        manifest, unreachable = self._manifest, set[str]()
        if not self.destination.exists():
            self.missing.update(self.paths)
            return
        for path in self.paths:
            if path.rpartition("/")[0] in unreachable or not os.path.lexists(place := self.place(path)):
                self.missing.add(path)
            elif path in self._folders and is_real_folder(place):
                if self._is_too_open(path, place):
                    self.different.add(path)
                continue
            elif path in self._folders and not manifest.installation_of(path):
                what = f"a link, to {os.readlink(place)}" if place.is_symlink() else "not a folder"
                remedy = "ebrig does not follow links below the prefix. Move it away, or use --root."
                raise UsageError(f"{place} is {what}.", remedy)
            elif not self._is_as_in(manifest, path) or self._is_too_open(path, place):
                self.different.add(path)
            if path in self._folders:
                unreachable.add(path)

    def _look_at_shared_files(self) -> None:
        """Other versions have their lines in these too, so only an alias that is redefined differs."""
        shared = {
            path
            for path in self.different.intersection(self._manifest.files)
            if modulefiles.is_shared(path) and self._manifest.is_of_modules(path) and self.text_at(path)
        }
        self.different -= shared
        for path, pieces in self._bundle.contents(shared) if shared else ():
            there, ours = self.text_at(path), b"".join(pieces)
            if modulefiles.redefined(there, ours):
                self.different.add(path)
            elif modulefiles.joined(there, ours) != there:
                self.missing.add(path)

    def _look_into(self, installation: str, record: Record | None) -> None:
        manifest, earlier = self._manifest, record or Contents()
        earlier_folders = set(earlier.folders)
        pending = [(installation, True)]  # each with whether the new installation has room for it
        while pending:
            path, has_room = pending.pop()
            is_folder = is_real_folder(self.place(path))
            is_new_leaf = path in manifest.files or path in manifest.links
            is_new, is_earlier = is_new_leaf or path in self._folders, path in earlier_folders
            is_earlier = is_earlier or path in earlier.files or path in earlier.links
            if is_new and not is_folder and path not in self.different:
                continue
            if record and has_room and not is_new and not is_earlier:
                self.the_sites[installation].append(path)
                continue
            if not is_new:
                self.different.add(path)
            if is_folder:
                names = (as_name(name) for name in os.listdir(os.fsencode(self.place(path))))
                pending += [(f"{path}/{name}", has_room and not is_new_leaf) for name in names]
            elif not self._is_as_in(earlier, path) and not self._is_as_in(manifest, path):
                self.in_doubt[installation].append(path)

    def _look_for_dropped_modules(self, installation: str, earlier: Contents | None) -> None:
        paths = [*earlier.files, *earlier.links] if earlier else self._in_the_other_language(installation)
        for path in paths:
            if path in self._manifest.files or path in self._manifest.links:
                is_replaced = earlier and path in earlier.files and path in self.different
                if earlier and is_replaced and self._is_leaf(path) and not self._is_as_in(earlier, path):
                    self.in_doubt[installation].append(path)
                continue
            if not self._is_leaf(path):
                continue
            if not earlier or not self._is_as_in(earlier, path):
                if earlier and path in earlier.links:  # such as the default, which is now another version
                    continue
                self.in_doubt[installation].append(path)
            self.dropped.add(path)
            self.different.add(path)

    def _in_the_other_language(self, installation: str) -> Iterator[str]:
        """For a tree with no list of its modules. Such a file would hide the new one, or outlive it."""
        manifest = self._manifest
        for each in manifest.software:
            tcl = manifest.relative(each.module_file)
            others = {tcl, tcl + modulefiles.LUA} - manifest.files.keys()
            if manifest.place_of(each) != installation or len(others) != 1:
                continue
            yield (other := others.pop())
            beside = {f"{folder}/{posixpath.basename(other)}" for folder in self._module_folders}
            for path in sorted({*beside, f"{posixpath.dirname(other)}/default"}):
                place = self.place(path)
                if os.path.islink(place) and link_end(manifest, path, os.readlink(place)) == other:
                    yield path

    def _is_leaf(self, path: str) -> bool:
        """The list that names it is only a file in the tree, so it may name anything."""
        place = self.place(path)
        is_inside = not path.startswith("/") and ".." not in path.split("/")
        is_inside = is_inside and reached_without_links(self.destination, on_disk(posixpath.dirname(path)))
        return is_inside and os.path.lexists(place) and not is_real_folder(place)

    def _is_too_open(self, path: str, place: Path) -> bool:
        """A site may close more than the build did, but not open it to another group."""
        if (mode := self._manifest.modes.get(path)) is None:
            return False
        status = place.lstat()
        allowed = mode if self.grouping.id_for(path) in (None, status.st_gid) else mode & ~0o070
        return bool(status.st_mode & 0o055 & ~allowed)

    def _is_as_in(self, contents: Contents, path: str) -> bool:
        return is_as_in(contents, path, self.place(path), self._tick)


def is_as_in(contents: Contents, path: str, place: Path, tick: Callable[[], None]) -> bool:
    tick()
    if path in contents.links:
        return place.is_symlink() and os.readlink(place) == on_disk(contents.links[path])
    if not (expected := contents.files.get(path)) or not (file := open_regular(place)):
        return False
    with file:
        status, data = os.fstat(file.fileno()), file.read(CHUNK)
        if (status.st_size, bool(status.st_mode & stat.S_IXUSR)) != (expected.size, expected.executable):
            return False
        if path.endswith(bytecode.SUFFIXES):
            data = bytecode.as_in_a_bundle(data, int(status.st_mtime))
        digest = hashlib.sha256(data)
        while data := file.read(CHUNK):
            tick()
            digest.update(data)
    return digest.hexdigest() == expected.sha256
