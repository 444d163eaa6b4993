"""Whether the files of an installation are still those that its record lists."""

import os
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from ebrig.bundle.install.record import Record
from ebrig.bundle.install.survey import is_as_in
from ebrig.bundle.manifest import as_name
from ebrig.site.tree import SiteModule


def changes(prefix: Path, module: SiteModule, hashes: bool, tick: Callable[[], None]) -> Iterator[str]:
    """What the site has added is its own. The tree is walked, so no path in a record is ever opened."""
    if module.installation and _is_gone(module.installation):
        yield "its software is gone"
        return
    if not module.installation or not (record := Record.beside(module.installation)):
        return
    top = _name_of(module.installation, prefix)
    folders, unseen = set(record.folders), record.files.keys() | record.links.keys()
    for folder, place in (pending := [(top, str(module.installation))]):
        tick()
        try:
            entries = list(os.scandir(place))
        except PermissionError:  # closed to this user, which says nothing of its content
            unseen = {path for path in unseen if not path.startswith(f"{folder}/")}
            continue
        for entry in entries:
            path = f"{folder}/{entry.name if entry.name.isascii() else as_name(os.fsencode(entry.name))}"
            if path in unseen:
                unseen.remove(path)
                # A copy of the tree may have other times, so in doubt it is the content that decides.
                is_trusted = not hashes and _is_untouched(entry, record, path)
                if not is_trusted and not is_as_in(record, path, Path(entry.path), tick):
                    yield f"{path.removeprefix(f'{top}/')} changed"
            elif path in folders and entry.is_dir(follow_symlinks=False):
                pending.append((path, entry.path))
    yield from (f"{path.removeprefix(f'{top}/')} is gone" for path in sorted(unseen))
    for file in module.files if record.modules else ():
        path = _name_of(file, prefix)
        if record.modules and path in record.modules.files and not is_as_in(record.modules, path, file, tick):
            yield "its module file changed"


def _is_gone(installation: Path) -> bool:
    """One that is closed to this user is not."""
    try:
        return not stat.S_ISDIR(installation.lstat().st_mode)
    except OSError as error:
        return not isinstance(error, PermissionError)


def _name_of(path: Path, prefix: Path) -> str:
    return as_name(os.fsencode(path)[len(os.fsencode(prefix).rstrip(b"/")) + 1 :])


def _is_untouched(entry: os.DirEntry[str], record: Record, path: str) -> bool:
    if file := record.files.get(path):
        with suppress(OSError):
            status = entry.stat(follow_symlinks=False)
            found = status.st_size, status.st_mtime, bool(status.st_mode & 0o100)
            return found == (file.size, record.time, file.executable)
    return False
