"""A folder as one zstd-compressed tar file. Unlike a bundle, it keeps modes, times and hard links."""

import hashlib
import os
import stat
import tarfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from ebrig.cache.entry import TREE, Entry
from ebrig.core.archive import compression, members
from ebrig.core.archive.compression import CHUNK, Decompressed
from ebrig.core.files.hashing import file_digest
from ebrig.core.files.trees import is_real_folder, walk

_KEPT_MODES = 0o755  # never setuid, and never writable by the builder's group
_SMALLEST_HOLE = 1 << 16


@dataclass(frozen=True)
class Archive:
    path: Path
    sha256: str
    tar_sha256: str  # before compression


def pack(folder: Path, names: Iterable[str], path: Path, tick: Callable[[], None]) -> Archive:
    """`names` are the files and folders in `folder` that it takes."""
    digest = hashlib.sha256()
    with path.open("wb") as file, compression.compressing(file, "zstd") as stream:
        for piece in _tar_pieces(folder, names):
            tick()
            digest.update(piece)
            stream.write(piece)
    return Archive(path, file_digest(path, tick), digest.hexdigest())


def unpack(path: Path, folder: Path, tick: Callable[[], None]) -> None:
    """Into an empty folder, and never through a link. Raises ValueError if the archive is not sound."""
    root = os.fsencode(folder)
    folders: dict[bytes, int] = {}  # with their modes
    files: set[bytes] = set()
    with path.open("rb") as file, closing(Decompressed(file, tick)) as stream:
        try:
            for member in members.members(stream):
                name, target = _as_bytes(member.name), _as_bytes(member.linkname)
                parent, slash, last = name.rpartition(b"/")
                if (slash and parent not in folders) or last in (b"", b".", b".."):
                    raise ValueError("it holds a path that leads out of it")
                place = root + b"/" + name
                if member.isfile():
                    _write_file(place, member, stream)
                    files.add(name)
                elif member.isdir():
                    os.mkdir(place, 0o700)
                    folders[name] = member.mode
                elif member.issym():
                    os.symlink(target, place)
                elif member.islnk() and target in files:
                    os.link(root + b"/" + target, place)
                else:
                    raise ValueError("it holds a special file, or a hard link to a file outside it")
        except (*compression.FAULTS, FileExistsError, OverflowError) as error:
            raise ValueError(str(error)) from None
    for name, mode in reversed(folders.items()):
        os.chmod(root + b"/" + name, mode & _KEPT_MODES | stat.S_IRUSR | stat.S_IXUSR)


def _tar_pieces(folder: Path, names: Iterable[str]) -> Iterator[bytes]:
    first_names: dict[int, Path] = {}  # of the files that have several
    entry = Entry(folder)
    for top in (folder / name for name in names):
        for path in [top, *(walk(top, with_folders=True) if is_real_folder(top) else [])]:
            status, name = path.lstat(), path.relative_to(folder)
            member = tarfile.TarInfo(_as_name(name))
            member.mode = entry.mode_as_built(str(name).removeprefix(f"{TREE}/"), status.st_mode) & 0o777
            member.mtime = max(0, int(status.st_mtime))
            if stat.S_ISDIR(status.st_mode):
                member.type = tarfile.DIRTYPE
            elif stat.S_ISLNK(status.st_mode):
                member.type, member.linkname = tarfile.SYMTYPE, _as_name(os.readlink(path))
            elif status.st_nlink > 1 and first_names.setdefault(status.st_ino, name) != name:
                member.type, member.linkname = tarfile.LNKTYPE, _as_name(first_names[status.st_ino])
            else:
                member.size = status.st_size
            yield members.header(member)
            if member.isfile():
                with path.open("rb", buffering=0) as file:
                    yield from iter(lambda: file.read(CHUNK), b"")
                    if file.tell() != status.st_size:
                        raise OSError(f"{path} changed while it was being packed")
                yield members.padding(status.st_size)
    yield members.END


def _as_name(path: Path | str) -> str:
    """Names in an archive are the same bytes in every locale."""
    return os.fsencode(path).decode(errors="surrogateescape")


def _as_bytes(name: str) -> bytes:
    return name.encode(errors="surrogateescape")


def _write_file(path: bytes, member: tarfile.TarInfo, stream: Decompressed) -> None:
    with open(path, "xb", buffering=0) as file:
        has_holes = False
        for piece in stream.pieces(member.size):
            if len(piece) >= _SMALLEST_HOLE and not piece[0] and bytes(piece) == bytes(len(piece)):
                file.seek(len(piece), os.SEEK_CUR)
                has_holes = True
            else:
                while piece:
                    piece = piece[file.write(piece) :]
        if has_holes:
            file.truncate()
        os.fchmod(file.fileno(), member.mode & _KEPT_MODES | stat.S_IRUSR)
        os.utime(file.fileno(), (member.mtime, member.mtime))  # Python's bytecode is valid only then
