"""Keeping the site's own files, when the folder that they lie in is taken out."""

import itertools
import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ebrig.bundle.install.transaction import Transaction
from ebrig.bundle.manifest import OWN_NAMES, on_disk
from ebrig.core.files.trees import is_real_folder
from ebrig.core.report import Finding
from ebrig.core.text import at_most, counted, printable


class Aside:
    """A folder that a transaction brings, for files that have lost their place."""

    def __init__(self, transaction: Transaction, beside: str, paths: Sequence[str]) -> None:
        parent, slash, name = beside.rpartition("/")
        names = (f"{parent}{slash}{OWN_NAMES}.{name}.aside-{n}" for n in itertools.count(1))
        folder = next(each for each in names if not os.path.lexists(transaction.place(each)))
        self._prefix, self._parent, self._paths = transaction.prefix, parent + slash, sorted(paths)
        self._draft = transaction.put_in(folder)
        message = (
            f"{counted(len(paths), 'file')} that may be the site's own went to {transaction.place(folder)}."
        )
        self.finding = Finding(
            kind="set-aside",
            message=printable(message),
            evidence=at_most(10, list(map(printable, self._paths))),
            advice="Copy back what you need, and then remove that folder.",
        )

    def write_draft(self) -> None:
        self._draft.mkdir(0o700)  # the folders that they lay in may have been closed
        for path in self._paths:
            carry_over(self._prefix / on_disk(path), self._draft / on_disk(path.removeprefix(self._parent)))


def is_cached_bytecode(path: Path) -> bool:
    """Python writes it wherever it may, and makes it again."""
    return path.suffix == ".pyc" and path.parent.name == "__pycache__"


def carry_over(source: Path, destination: Path) -> None:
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
            carry_over(path, destination / path.name)
    copy_status(source, destination)


def copy_status(source: Path, destination: Path) -> None:
    status = source.lstat()
    for owner in (status.st_uid, -1):  # only root may give a file away
        with suppress(PermissionError):
            os.lchown(destination, owner, status.st_gid)
    shutil.copystat(source, destination, follow_symlinks=False)
