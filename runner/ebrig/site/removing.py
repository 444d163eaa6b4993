"""`ebrig site remove`."""

import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ebrig.builds.stacks.record import record_beside
from ebrig.bundle import modulefiles
from ebrig.bundle.install.changing import changing
from ebrig.bundle.install.keeping import carry_over, copy_status, is_cached_bytecode
from ebrig.bundle.install.record import Record
from ebrig.bundle.install.survey import is_as_in
from ebrig.bundle.install.transaction import Transaction
from ebrig.bundle.manifest import OWN_NAMES, as_bytes, as_name
from ebrig.core.errors import UsageError
from ebrig.core.files.reading import missing
from ebrig.core.files.trees import is_real_folder, walk
from ebrig.core.process import Watchdog
from ebrig.core.progress import Questions
from ebrig.core.report import Finding
from ebrig.core.request import Options
from ebrig.core.text import at_most, counted, printable
from ebrig.site.plain_files import not_shown_to_be_installed
from ebrig.site.tree import SiteModule, SiteTree

# What EasyBuild writes around an alias in Tcl.
_EMPTY_GUARD = re.compile(r'^if \{"\S+" eq \[module-info version \S+\]\} \{\n\}\n?', re.MULTILINE)
_DEFAULT = re.compile(r'^[ \t]*set\s+ModulesVersion\s+"?([^\s"]+)')


@dataclass
class Removed:
    modules: list[str]  # none, if the answer was no
    findings: list[Finding]


def remove(prefix: Path, names: Sequence[str], options: Options, questions: Questions) -> Removed:
    if not prefix.is_dir():
        raise missing("folder", prefix)
    removed = Removed([], [])
    with changing(prefix, options.after_install, Watchdog()) as locked:
        tree = SiteTree(prefix, options.stack_module_path)
        done = locked.finished.modules if locked.finished and locked.finished.kind == "removal" else []
        modules = list(dict.fromkeys(tree.named(name) for name in names if name not in done))
        if dependants := tree.dependants(modules):
            raise UsageError(
                f"{counted(len(dependants), 'other module')} would no longer load.",
                "Nothing was removed. Name those too, if they are to go.",
                at_most(20, [f"{each.name} needs {through.name}" for each, through in dependants.items()]),
            )
        removed.modules = [name for name in names if name in done]
        if modules and questions.confirm(f"Remove {', '.join(m.name for m in modules)} from {prefix}?"):
            removal = _Removal(tree, modules, options.stack_module_path)
            with locked.carrying_out(removal.transaction):
                removal.write_drafts()
            removed = Removed([*removed.modules, *(each.name for each in modules)], removal.findings)
    removed.findings += locked.findings
    return removed


class _Removal:
    """Making one changes nothing."""

    def __init__(self, tree: SiteTree, modules: list[SiteModule], module_paths: Sequence[str]) -> None:
        self._tree = tree
        self.transaction = transaction = Transaction(tree.prefix, "removal", [each.name for each in modules])
        self.findings: list[Finding] = []
        self._texts: dict[Path, tuple[Path, str]] = {}  # by draft: the file, and what is left of its text
        self._remnants: dict[Path, tuple[Path, list[Path]]] = {}  # by draft: the installation, and what stays

        shared = _without_aliases(modules)
        dependants_first = sorted(modules, key=lambda each: -len(tree.closure([each])))
        files = [path for path, text in shared.items() if not text]
        files += [path for each in dependants_first for path in each.files]
        for path, text in shared.items():
            if text:
                self._texts[transaction.put_in(self._relative(path))] = path, text
        transaction.take_out_modules(map(self._relative, [*self._links_to(files, module_paths), *files]))
        installations = [*(each.installation for each in modules), *self._of_aliases(modules)]
        for installation in dict.fromkeys(filter(None, installations)):
            self._take_out(installation, set(modules))
        transaction.take_out_emptied_folders()

    def write_drafts(self) -> None:
        for draft, (path, text) in self._texts.items():
            draft.write_bytes(as_bytes(text))
            copy_status(path, draft)
        for draft, (installation, paths) in self._remnants.items():
            draft.mkdir(0o700)
            inner = [path.relative_to(installation) for path in paths]
            for path in inner:
                carry_over(installation / path, draft / path)
            for folder in sorted({folder for path in inner for folder in path.parents}, reverse=True):
                copy_status(installation / folder, draft / folder)

    def _of_aliases(self, modules: list[SiteModule]) -> Iterator[Path]:
        """An easyconfig that makes an alias has an installation too, which holds only its records."""
        for alias, module in self._tree.aliases.items():
            if module in modules and module.installation:
                place = module.installation.with_name(posixpath.basename(alias))
                if is_real_folder(place) and os.listdir(place) == ["easybuild"]:
                    yield place

    def _take_out(self, installation: Path, going: set[SiteModule]) -> None:
        sharing = [
            each.name
            for each in self._tree.modules.values()
            if each not in going
            and (installation in each.lies_in or each.installation in installation.parents)
        ]
        record = Record.beside(installation)
        if sharing:
            self._note(f"{installation} stays, because other modules use it.", sharing)
        elif not is_real_folder(installation):
            self.transaction.take_out(self._relative(record_beside(installation)))
        elif not record and not is_real_folder(installation / "easybuild"):
            self._note(f"{installation} stays, because nothing shows that EasyBuild installed it.", [])
        elif staying := self._not_its_own(installation, record):
            # The record stays too. By it, a later install knows that these are the site's.
            self._remnants[self.transaction.put_in(self._relative(installation))] = installation, staying
            message = f"Left in {installation}: {counted(len(staying), 'file')} that may be the site's own."
            self._note(message, list(map(self._relative, staying)))
        else:
            self.transaction.take_out(self._relative(installation))
            self.transaction.take_out(self._relative(record_beside(installation)))

    def _not_its_own(self, installation: Path, record: Record | None) -> list[Path]:
        paths = (path for path in walk(installation) if not is_cached_bytecode(path))
        if record:
            return [path for path in paths if not self._is_recorded(path, record)]
        return not_shown_to_be_installed(installation, paths)

    def _is_recorded(self, path: Path, record: Record) -> bool:
        name, status = self._relative(path), path.lstat()
        file = record.files.get(name)
        is_untouched = bool(file and (file.size, record.time) == (status.st_size, status.st_mtime))
        return is_untouched or is_as_in(record, name, path, lambda: None)

    def _links_to(self, files: list[Path], module_paths: Sequence[str]) -> list[Path]:
        """Such as those of the module classes, and the default. They name the prefix that was built for."""
        prefix, built_for, ends = self._tree.prefix, self._tree.built_for, {}
        for top in {prefix / each.partition("/")[0] for each in module_paths}:
            for link in filter(Path.is_symlink, _paths_below(top)):
                end = posixpath.normpath(posixpath.join(link.parent, os.readlink(link)))
                moved = (prefix / end[len(each) + 1 :] for each in built_for if end.startswith(f"{each}/"))
                ends[link] = Path(end) if Path(end).is_relative_to(prefix) else next(moved, Path(end))
        links, going = list[Path](), set(files)
        while found := [link for link, end in ends.items() if end in going and link not in going]:
            links[:0] = found
            going.update(found)
        return links

    def _relative(self, path: Path) -> str:
        return as_name(os.fsencode(path)[len(os.fsencode(self._tree.prefix)) + 1 :])

    def _note(self, message: str, evidence: list[str]) -> None:
        shown = at_most(10, list(map(printable, evidence)))
        self.findings.append(Finding(kind="left", message=printable(message), evidence=shown))


def _without_aliases(modules: list[SiteModule]) -> dict[Path, str]:
    """The files that make one of these an alias or the default, each with what is left of its text."""
    texts: dict[Path, str] = {}
    for module in modules:
        folder, short_name = module.files[0].parent, "/".join(module.name.split("/")[-2:])
        places = [folder, folder.parent] if "/" in module.name else [folder]
        shared = [place / name for place in places for name in (".modulerc", ".modulerc.lua")]
        for path in [*shared, folder / ".version"]:
            lines = texts.get(path, modulefiles.text_at(path)).splitlines(keepends=True)
            left = [line for line in lines if not _names(line, short_name)]
            if left != lines:
                text = _EMPTY_GUARD.sub("", "".join(left))
                texts[path] = text if re.sub(r"^#%Module\S*", "", text).strip() else ""
    return texts


def _names(line: str, module: str) -> bool:
    default = _DEFAULT.match(line)
    is_default = bool(default and default[1] == posixpath.basename(module))
    return is_default or module in modulefiles.aliases_in(line).values()


def _paths_below(top: Path) -> Iterator[Path]:
    for parent, folders, names in os.walk(top) if is_real_folder(top) else ():
        folders[:] = [name for name in folders if not name.startswith(OWN_NAMES)]
        yield from (Path(parent, name) for name in names if not name.startswith(OWN_NAMES))
