"""Walking folders that a container wrote: a link is never followed, and no mode is relied on."""

import io
import os
import shutil
import stat
from collections.abc import Callable, Collection, Iterator
from pathlib import Path
from typing import BinaryIO

from ebrig.core.process import Watch, stream


def walk(root: Path, skip: Collection[Path] = (), with_folders: bool = False) -> Iterator[Path]:
    """Every file and link below `root`, in a fixed order."""
    pending = [root]
    while pending:
        folder = pending.pop()
        _open_up(folder, stat.S_IRUSR | stat.S_IXUSR)
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            path = Path(entry.path)
            if path in skip:
                continue
            if entry.is_dir(follow_symlinks=False):
                pending.append(path)
                yield from [path] * with_folders
            elif entry.is_symlink() or entry.is_file():
                yield path


def regular_files(root: Path) -> Iterator[Path]:
    if is_real_folder(root):
        yield from (path for path in walk(root) if not path.is_symlink())


def is_real_folder(path: Path) -> bool:
    return not os.path.islink(path) and os.path.isdir(path)


def reached_without_links(root: Path, relative: str | Path) -> bool:
    return not any(os.path.islink(root / part) for part in [relative, *Path(relative).parents[:-1]])


def open_regular(path: Path) -> BinaryIO | None:
    """The file, unless it is absent, a link, or something that would block a reader."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
    except OSError:
        return None
    if stat.S_ISREG(os.fstat(descriptor).st_mode):
        return os.fdopen(descriptor, "rb")
    os.close(descriptor)
    return None


def read_regular(path: Path, most_bytes: int) -> bytes:
    """The start of the file. It is empty if `open_regular` refuses it."""
    with open_regular(path) or io.BytesIO() as file:
        return file.read(most_bytes)


def remove_tree(root: Path) -> None:
    if not is_real_folder(root):
        root.unlink(missing_ok=True)
        return
    _open_up(root, stat.S_IRWXU)
    for parent, folders, _ in os.walk(root):
        for name in folders:
            _open_up(Path(parent, name), stat.S_IRWXU)
    shutil.rmtree(root)


def copy_files(source: Path, destination: Path) -> None:
    """Copy the regular files, and nothing else."""
    destination.mkdir(parents=True, exist_ok=True)
    for path in regular_files(source):
        copy = destination / path.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, copy)


def copy_tree(source: Path, destination: Path, tick: Callable[[], None]) -> None:
    """With its hard links and holes, which shutil would fill in; and it can be stopped at any moment."""
    output = bytearray()
    command = ["cp", "-a", "--reflink=auto", "-T", "--", str(source), str(destination)]
    if stream(command, Watch(output.extend, tick), {**os.environ, "LC_ALL": "C"}):
        raise OSError(output[:500].decode(errors="replace").strip())


def move_tree(source: Path, destination: Path, tick: Callable[[], None]) -> None:
    """To another filesystem it is copied, and the source is left for the caller to remove."""
    try:
        source.rename(destination)
    except OSError:
        for path in regular_files(source):
            open_to_owner(path)
        copy_tree(source, destination, tick)


def open_to_owner(file: Path) -> None:
    if not (mode := file.stat().st_mode) & stat.S_IRUSR:
        file.chmod(mode | stat.S_IRUSR)


def link_or_copy(source: Path, destination: Path) -> None:
    """Source archives run to gigabytes, so copy one only across filesystems."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(source.resolve(), destination)
    except FileExistsError:
        pass
    except OSError:
        shutil.copy(source, destination)


def _open_up(folder: Path, bits: int) -> None:
    mode = folder.lstat().st_mode
    if stat.S_ISDIR(mode) and mode & bits != bits:
        folder.chmod(mode | bits)
