"""A bundle's files as a transaction. Modules leave before their software does, and come after it."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path

from ebrig.builds.stacks.record import record_beside
from ebrig.bundle import modulefiles
from ebrig.bundle.archive.reader import Bundle
from ebrig.bundle.install.keeping import Aside, carry_over
from ebrig.bundle.install.record import Record
from ebrig.bundle.install.survey import Survey
from ebrig.bundle.install.transaction import Transaction
from ebrig.bundle.manifest import on_disk
from ebrig.bundle.unpacking import write_file
from ebrig.easybuild import bytecode
from ebrig.easybuild.layout import SOURCE_DATE_EPOCH


class Placement:
    """Making one changes nothing. An installation in which something differs is replaced whole."""

    def __init__(self, bundle: Bundle, survey: Survey, tick: Callable[[], None]) -> None:
        self._bundle, self._manifest, self._survey, self._tick = bundle, bundle.manifest, survey, tick
        manifest, changed = bundle.manifest, survey.missing | survey.different
        names = [each.module for each in manifest.software if each.requested]
        # rsync goes by size and time, in whole seconds, so a new file never gets the time of an old one.
        not_before = max((record.time + 1 for record in survey.records.values()), default=0)
        self.transaction = transaction = Transaction(survey.destination, "install", names, not_before)
        # A site may have its software and its modules in one folder.
        modules = {
            path for path in survey.paths if manifest.is_of_modules(path) and not self._is_shared_folder(path)
        }
        self._tops = self._find_tops(changed, modules)
        drafted = list(dict.fromkeys(self._tops.values()))
        replaced = survey.installations.intersection(drafted)
        self._records = survey.new_records
        for installation, record in self._records.items():
            # Files that are only added get the time of the others, which bytecode depends on.
            earlier = (
                survey.records[installation].time if installation in survey.records else SOURCE_DATE_EPOCH
            )
            record.time = transaction.now if installation in replaced else earlier

        for path in sorted(survey.missing.intersection(manifest.folders) - self._tops.keys()):
            transaction.make_folder(path)
        self.asides = [Aside(transaction, *each) for each in sorted(survey.in_doubt.items())]
        listed = filter(None, (self._records[installation].modules for installation in replaced))
        withdrawn = {path for each in listed for path in each.files} & modules
        transaction.take_out_modules([*sorted(survey.dropped), *reversed(self._in_order(withdrawn))])
        self._drafts = {top: str(transaction.put_in(top, self._time_of(top))) for top in drafted}
        self._record_drafts = self._put_in_records({manifest.installation_of(top) for top in drafted})
        for path in self._in_order(((changed | withdrawn) & modules).difference(manifest.folders)):
            self._tops[path], self._drafts[path] = path, str(transaction.put_in(path))
        transaction.take_out_emptied_folders()

    def write_drafts(self) -> None:
        manifest, tops, drafts = self._manifest, self._tops, self._drafts
        times = {top: self._time_of(top) for top in drafts}

        def drafted(path: str, top: str = "") -> str:
            top = top or tops[path]
            return drafts[top] + on_disk(path[len(top) :])

        folders = sorted(tops.keys() & manifest.folders)
        for path in folders:
            self._tick()
            os.mkdir(drafted(path), 0o700 if path in manifest.modes else 0o777)
        for path, pieces in self._bundle.contents(tops):
            when = times[tops[path]]
            content: Iterable[memoryview | bytes] = pieces
            if path.endswith(bytecode.SUFFIXES):
                content = [bytecode.as_installed(b"".join(pieces), when)]
            elif path in drafts and modulefiles.is_shared(path) and manifest.is_of_modules(path):
                content = [modulefiles.joined(self._survey.text_at(path), b"".join(pieces))]
            write_file(
                drafted(path), content, manifest.files[path].executable, when, manifest.modes.get(path)
            )
        for path in tops.keys() & manifest.links.keys():
            os.symlink(on_disk(manifest.links[path]), drafted(path))
            os.utime(drafted(path), (times[tops[path]],) * 2, follow_symlinks=False)
        for path in tops if manifest.groups else ():
            self._survey.grouping.give(path, drafted(path), has_its_mode=path in manifest.modes)
        for installation in drafts.keys() & self._survey.the_sites.keys():
            for path in self._survey.the_sites[installation]:
                carry_over(self._survey.place(path), Path(drafted(path, installation)))
        for path in reversed(folders):
            if path in manifest.modes:
                os.chmod(drafted(path), manifest.modes[path] | 0o500)
        for installation, (draft, record) in self._record_drafts.items():
            record.write(draft)
            self._survey.grouping.give(installation, draft, has_its_mode=False)
        for aside in self.asides:
            aside.write_draft()

    def _find_tops(self, changed: set[str], modules: set[str]) -> dict[str, str]:
        """Each path of the software that is to be written, with the topmost that is moved along with it."""
        survey = self._survey
        not_added = (path for path in survey.missing if not self._can_be_added(path))
        whole = {self._manifest.installation_of(path) for path in [*survey.different, *not_added]}
        whole |= survey.installations & changed
        tops: dict[str, str] = {}
        for path in survey.paths:
            if top := tops.get(path.rpartition("/")[0]):
                tops[path] = top
            elif path in whole or (
                path in changed and path not in modules and not self._is_shared_folder(path)
            ):
                tops[path] = path
        return tops

    def _put_in_records(self, written: set[str | None]) -> dict[str, tuple[Path, Record]]:
        new = {place: record for place, record in self._records.items() if place in written}
        return {
            place: (self.transaction.put_in(str(record_beside(Path(place)))), record)
            for place, record in (self._survey.updated_records | new).items()
        }

    def _in_order(self, modules: set[str]) -> list[str]:
        """A module follows those that it loads; aliases and links follow all."""
        manifest = self._manifest
        ranks = {manifest.relative(each.module_file): n for n, each in enumerate(manifest.software)}
        return sorted(modules, key=lambda p: (ranks.get(p.removesuffix(modulefiles.LUA), len(ranks)), p))

    def _time_of(self, top: str) -> int:
        record = self._records.get(self._manifest.installation_of(top) or "")
        return record.time if record else self.transaction.now

    def _can_be_added(self, path: str) -> bool:
        """Not to a closed folder, and not with the time that another content has had there."""
        survey, parent = self._survey, path.rpartition("/")[0]
        if parent not in survey.missing and not os.access(survey.place(parent), os.W_OK):
            return False
        record = survey.records and survey.records.get(self._manifest.installation_of(path) or "")
        return not record or path not in record.files or record.files[path] == self._manifest.files.get(path)

    def _is_shared_folder(self, path: str) -> bool:
        return any(installation.startswith(f"{path}/") for installation in self._manifest.installations) and (
            not self._manifest.installation_of(path)
        )
