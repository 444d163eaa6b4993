"""fcntl locks, since flock holds only within one host on GPFS.

They are of the kind that belongs to an open file and not to a process, so threads exclude each other too.
"""

import errno
import fcntl
import os
import struct
from contextlib import ExitStack, suppress
from io import FileIO
from pathlib import Path

_WHOLE_FILE = struct.Struct("hhqqi4x")  # struct flock; all but its first field stay 0
# The types of filesystem and the mount options with which no other host sees a lock.
_ONLY_ON_THIS_HOST = {"fuse.sshfs", "localflock", "nolock", "local_lock=all", "local_lock=posix", "nobrl"}
_MOUNTS = Path("/proc/self/mounts")


def lock_file(path: Path) -> Path:
    return path.with_name(f".{path.name}.lock")


def try_lock(path: Path) -> FileIO | None:
    """Take the lock beside `path`, unless someone has it. Closing the file frees it, as does dying."""
    while True:
        _create(name := lock_file(path))
        with suppress(FileNotFoundError), ExitStack() as closing:
            file = closing.enter_context(FileIO(os.open(name, os.O_RDWR | os.O_NOFOLLOW), "r+"))
            try:
                take(file.fileno(), fcntl.F_WRLCK)
            except OSError as error:
                if error.errno in (errno.EAGAIN, errno.EACCES):
                    return None
                raise OSError(error.errno, f"Locking failed ({error.strerror})", str(path.parent)) from None
            # Its last holder may have removed it, and then the lock excludes nobody.
            if os.path.samestat(os.fstat(file.fileno()), name.lstat()):
                closing.pop_all()
                return file


def take(descriptor: int, kind: int) -> None:
    fcntl.fcntl(descriptor, fcntl.F_OFD_SETLK, _WHOLE_FILE.pack(kind, 0, 0, 0, 0))


def is_taken(descriptor: int) -> bool:
    """By another open file. Unlike taking an exclusive lock, asking also works on a folder."""
    answer = fcntl.fcntl(descriptor, fcntl.F_OFD_GETLK, _WHOLE_FILE.pack(fcntl.F_WRLCK, 0, 0, 0, 0))
    return bool(_WHOLE_FILE.unpack(answer)[0] != fcntl.F_UNLCK)


def why_only_local(folder: Path) -> str | None:
    """What about its mount keeps other hosts from seeing a lock."""
    mounts = {}
    for line in _MOUNTS.read_bytes().splitlines():
        _, place, kind, options, *_ = line.split(b" ")
        unescaped = os.fsdecode(place.decode("unicode_escape").encode("latin-1"))
        mounts[Path(unescaped)] = os.fsdecode(kind), os.fsdecode(options).split(",")
    real = folder.resolve()
    name, given = next((mounts[each] for each in [real, *real.parents] if each in mounts), ("", []))
    if name == "lustre" and not {"flock", "localflock"} & set(given):
        return "lustre without flock"
    sign = next((each for each in [name, *given] if each in _ONLY_ON_THIS_HOST), None)
    return f"{name} with {sign}" if sign in given else sign


def _create(path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with suppress(FileExistsError), FileIO(path, "x") as file, suppress(OSError):
        os.fchmod(file.fileno(), 0o666)  # whoever shares the folder must be able to write, to lock it
