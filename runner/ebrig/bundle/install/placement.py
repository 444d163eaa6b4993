"""Putting a bundle's files in place. Each installation appears whole, and the module files appear last."""

import itertools
import os
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from ebrig.bundle import modulefiles
from ebrig.bundle.archive.reader import Bundle
from ebrig.bundle.install.record import records_of
from ebrig.bundle.install.survey import Survey
from ebrig.bundle.manifest import OWN_NAMES, on_disk
from ebrig.bundle.unpacking import write_file
from ebrig.core.files.hashing import text_digest
from ebrig.core.files.trees import is_real_folder, remove_tree
from ebrig.easybuild import bytecode
from ebrig.easybuild.layout import SOURCE_DATE_EPOCH


class Placement:
    """Making one changes nothing."""

    def __init__(self, bundle: Bundle, survey: Survey, tick: Callable[[], None]) -> None:
        self._bundle, self._manifest, self._survey, self._tick = bundle, bundle.manifest, survey, tick
        self._place = survey.place
        self._records = records_of(bundle)
        # rsync goes by size and time, in whole seconds, so a new file never gets the time of an old one.
        self._now = max([int(time.time()), *(record.time + 1 for record in survey.records.values())])
        self.set_aside: dict[Path, list[str]] = {}  # the files, by the folder that now has them
        self.left_over = [  # by an installation that was killed
            path
            for path in survey.installations
            if path.rpartition("/")[0] not in survey.missing
            and (os.path.lexists(self._draft(path)) or os.path.lexists(self._replaced(path)))
        ]

    @property
    def is_needed(self) -> bool:
        return bool(self._survey.missing or self._survey.different or self.left_over)

    def clear(self, paths: Iterable[str]) -> None:
        """Removes their drafts. What was moved out, and has no successor yet, comes back."""
        for path in paths:
            if os.path.lexists(self._replaced(path)) and not os.path.lexists(self._place(path)):
                self._replaced(path).rename(self._place(path))
            remove_tree(self._draft(path))
            remove_tree(self._replaced(path))

    def carry_out(self) -> None:
        """What differs is replaced: within an installation, by replacing all of that."""
        manifest, survey = self._manifest, self._survey
        changed = survey.missing | survey.different
        closed = (path for path in survey.missing if self._lies_in_a_closed_folder(path))
        whole = {manifest.installation_of(path) for path in [*survey.different, *closed]}
        whole |= survey.installations & changed
        # A site may have its software and its modules in one folder.
        modules = {
            path for path in survey.paths if manifest.is_of_modules(path) and not self._is_shared_folder(path)
        }
        # Each path that is to be written, under the topmost that will be moved into place with it.
        tops: dict[str, str] = {}
        for path in survey.paths:
            if top := tops.get(path.rpartition("/")[0]):
                tops[path] = top
            elif path in whole or (
                path in changed and path not in modules and not self._is_shared_folder(path)
            ):
                tops[path] = path
        drafted = list(dict.fromkeys(tops.values()))
        replaced = survey.installations.intersection(drafted)
        for installation, record in self._records.items():
            # Files that are only added get the time of the others, which bytecode depends on.
            earlier = (
                survey.records[installation].time if installation in survey.records else SOURCE_DATE_EPOCH
            )
            record.time = self._now if installation in replaced else earlier
        with self._drafting(drafted) as made:
            for path in sorted(changed.intersection(manifest.folders) - tops.keys() - modules):
                self._place(path).mkdir()
                made.append(self._place(path))
            texts = self._write_drafts(tops, modules)
            self._tick()
            # From here on it is quick, and is not stopped by a signal that can be caught.
            for installation in sorted(survey.in_doubt):
                self._set_aside(installation)
            self._remove_dropped_modules()
            withdrawn = self._withdraw_modules(replaced, modules)
            for top in drafted:
                self._move_in(top)
            self._write_records(survey.installations.intersection(map(manifest.installation_of, drafted)))
            self._write_modules((changed | withdrawn) & modules, texts)

    def _write_records(self, written: set[str]) -> None:
        for installation, record in self._records.items():
            earlier = self._survey.records.get(installation)
            if installation in written:
                record.write_beside(self._place(installation))
            elif earlier and earlier.modules != record.modules:
                earlier.model_copy(update={"modules": record.modules}).write_beside(self._place(installation))

    def _lies_in_a_closed_folder(self, path: str) -> bool:
        parent = path.rpartition("/")[0]
        return parent not in self._survey.missing and not os.access(self._place(parent), os.W_OK)

    def _is_shared_folder(self, path: str) -> bool:
        return any(installation.startswith(f"{path}/") for installation in self._manifest.installations) and (
            not self._manifest.installation_of(path)
        )

    def _write_drafts(self, tops: dict[str, str], modules: set[str]) -> dict[str, bytes]:
        """Returns the module files, which wait in memory."""
        manifest, names = self._manifest, {top: str(self._draft(top)) for top in set(tops.values())}
        records = {top: self._records.get(manifest.installation_of(top) or "") for top in names}
        times = {top: record.time if record else self._now for top, record in records.items()}

        def drafted(path: str, top: str = "") -> str:
            top = top or tops[path]
            return names[top] + on_disk(path[len(top) :])

        folders = sorted(tops.keys() & manifest.folders)
        for path in folders:
            self._tick()
            os.mkdir(drafted(path), 0o700 if path in manifest.modes else 0o777)
        texts = {}
        for path, pieces in self._bundle.contents((tops.keys() | modules) & manifest.files.keys()):
            if path in modules:
                texts[path] = b"".join(pieces)
            elif path.endswith(bytecode.SUFFIXES):
                fresh = bytecode.as_installed(b"".join(pieces), times[tops[path]])
                self._write(path, drafted(path), [fresh], times[tops[path]])
            else:
                self._write(path, drafted(path), pieces, times[tops[path]])
        for path in tops.keys() & manifest.links.keys():
            os.symlink(on_disk(manifest.links[path]), drafted(path))
        for installation in names.keys() & self._survey.the_sites.keys():
            for path in self._survey.the_sites[installation]:
                _carry_over(self._place(path), Path(drafted(path, installation)))
        for path in reversed(folders):
            if path in manifest.modes:
                os.chmod(drafted(path), manifest.modes[path] | 0o500)
        return texts

    def _write(self, path: str, draft: str, pieces: Iterable[memoryview | bytes], when: int) -> None:
        write_file(draft, pieces, self._manifest.files[path].executable, when, self._manifest.modes.get(path))

    def _set_aside(self, installation: str) -> None:
        place, paths = self._place(installation), sorted(self._survey.in_doubt[installation])
        names = (place.with_name(f"{OWN_NAMES}.{place.name}.aside-{n}") for n in itertools.count(1))
        folder = next(name for name in names if not os.path.lexists(name))
        folder.mkdir(0o700)  # the folders that they lay in may have been closed
        for path in paths:
            relative = path.removeprefix(f"{installation.rpartition('/')[0]}/")
            _carry_over(self._place(path), folder / on_disk(relative))
        self.set_aside[folder] = paths

    def _remove_dropped_modules(self) -> None:
        """The links go first, so that none is left without its file if this is killed."""
        for path in sorted(self._survey.dropped, key=lambda path: not self._place(path).is_symlink()):
            self._place(path).unlink()
            if path.rpartition("/")[0] not in self._manifest.folders:
                with suppress(OSError):  # it has other versions
                    self._place(path).parent.rmdir()

    def _withdraw_modules(self, installations: set[str], modules: set[str]) -> set[str]:
        """No module may point to an installation while that is being exchanged."""
        listed = filter(None, (self._records[installation].modules for installation in installations))
        withdrawn = {path for each in listed for path in each.files} & (modules - self._survey.missing)
        for path in withdrawn:
            remove_tree(self._place(path))
        return withdrawn

    def _write_modules(self, paths: set[str], texts: dict[str, bytes]) -> None:
        manifest = self._manifest
        for path in sorted(paths.intersection(manifest.folders)):
            self._place(path).mkdir(exist_ok=True)
        ranks = {manifest.relative(each.module_file): n for n, each in enumerate(manifest.software)}
        # A module follows those that it loads; aliases and links follow all.
        for path in sorted(
            paths.difference(manifest.folders),
            key=lambda p: (ranks.get(p.removesuffix(modulefiles.LUA), len(ranks)), p),
        ):
            with self._drafting([path]):
                if path in manifest.links:
                    self._draft(path).symlink_to(on_disk(manifest.links[path]))
                else:
                    earlier = self._survey.text_at(path) if modulefiles.is_shared(path) else b""
                    text = modulefiles.joined(earlier, texts[path])
                    self._write(path, str(self._draft(path)), [text], self._now)
                self._move_in(path)

    def _move_in(self, path: str) -> None:
        draft, place = self._draft(path), self._place(path)
        if os.path.lexists(place) and (draft.is_dir() or place.is_dir()):
            place.rename(self._replaced(path))
        draft.rename(place)

    @contextmanager
    def _drafting(self, paths: Sequence[str]) -> Iterator[list[Path]]:
        """They have no drafts before or after. Yields a list for new folders, which go if this fails."""
        made: list[Path] = []
        self.clear(paths)
        try:
            yield made
            made.clear()
        finally:
            self.clear(paths)
            for folder in reversed(made):
                with suppress(OSError):
                    folder.rmdir()

    def _draft(self, path: str) -> Path:
        """Beside its place, and so on the same filesystem. The next installation finds it by its name."""
        return self._place(path).with_name(f"{OWN_NAMES}-{text_digest(path)[:16]}")

    def _replaced(self, path: str) -> Path:
        return Path(f"{self._draft(path)}-replaced")


def _carry_over(source: Path, destination: Path) -> None:
    """The source stays until its successor is in place. Hard links keep owners, and take no room."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    if not is_real_folder(source):
        with suppress(OSError):
            os.link(source, destination, follow_symlinks=False)
            return
        shutil.copyfile(source, destination, follow_symlinks=False)
    else:
        destination.mkdir(0o700)
        for path in source.iterdir():
            _carry_over(path, destination / path.name)
    status = source.lstat()
    for owner in (status.st_uid, -1):  # only root may give a file away
        with suppress(PermissionError):
            os.lchown(destination, owner, status.st_gid)
    shutil.copystat(source, destination, follow_symlinks=False)
