"""Where a build unpacks and compiles: in the run directory, or on a disk of the node's own."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ebrig.core.errors import UsageError
from ebrig.core.files.ownership import clear_abandoned
from ebrig.core.files.publishing import scratch_folder
from ebrig.core.host import machine
from ebrig.core.request import RunOptions
from ebrig.engines import leftovers


def chosen(options: RunOptions) -> Path | None:
    """None is the run directory."""
    node_disk = os.environ.get("TMPDIR", "") if machine.is_in_a_job() else ""
    return options.work_dir or (Path(node_disk).absolute() if node_disk and not _fault(node_disk) else None)


def check(options: RunOptions) -> None:
    if not (folder := options.work_dir):
        return
    nearest = next(each for each in [folder, *folder.parents] if os.path.lexists(each))
    if fault := _fault(nearest):
        raise UsageError(f"Builds cannot work in {folder}: {nearest} {fault}.", "Choose another --work-dir.")


@contextmanager
def on_own_disk(options: RunOptions, scratch: Path) -> Iterator[Path | None]:
    """A folder for this run alone, which is removed afterwards."""
    if not (folder := chosen(options)):
        yield None
        return
    clear_abandoned(folder)
    with scratch_folder(folder) as own:
        leftovers.note_elsewhere(scratch, own)
        yield own


def _fault(folder: str | Path) -> str | None:
    if not os.path.isdir(folder) or not os.access(folder, os.W_OK | os.X_OK):
        return "is not a folder that this user can write to"
    return "is mounted noexec" if os.statvfs(folder).f_flag & os.ST_NOEXEC else None
