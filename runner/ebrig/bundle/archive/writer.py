"""Writing a bundle in one pass over its files. The same content gives the same bytes."""

import hashlib
import os
import re
import stat
import tarfile
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from ebrig.bundle import elf, manifest
from ebrig.bundle.archive.signature import SIGNATURE, signature_of
from ebrig.bundle.manifest import Contents, File, Manifest, as_name
from ebrig.core.archive import members
from ebrig.core.archive.compression import CHUNK, Compressor
from ebrig.core.errors import HostError, UsageError
from ebrig.core.lock import LOCK
from ebrig.easybuild import bytecode
from ebrig.easybuild.layout import SOURCE_DATE_EPOCH

if TYPE_CHECKING:
    from ebrig.cache.remote.signing import Keyring

_SPLIT_IT = "Export the dependencies and the software separately, with --no-deps."

# From a path and the mode that it has now, to the one that its build gave.
AsBuilt = Callable[[str, int], int]


class Writer:
    def __init__(self, stream: Compressor, arch: str, tick: Callable[[], None]) -> None:
        self.contents = Contents()
        self.elves: dict[str, elf.Elf] = {}
        self.unpackable: list[str] = []  # sockets, pipes and devices
        self.groups: dict[str, str] = {}  # for tar, by installation or file
        self._stream = stream
        self._arch = arch
        self._tick = tick
        self._folders = {""}
        self._size = 0

    def add_tree(self, name: str, folder: Path, left_out: re.Pattern[str], as_built: AsBuilt) -> None:
        self.add_folder(name, as_built(name, folder.stat().st_mode))
        pending = [(name, os.fsencode(folder))]
        while pending:
            parent, path = pending.pop()
            below = []
            for entry in sorted(os.scandir(path), key=lambda entry: entry.name):
                if left_out.fullmatch(child := f"{parent}/{as_name(entry.name)}"):
                    continue
                if entry.is_dir(follow_symlinks=False):
                    self.add_folder(child, as_built(child, entry.stat().st_mode))
                    below.append((child, entry.path))
                elif entry.is_symlink():
                    self.add_link(child, as_name(os.readlink(entry.path)))
                elif entry.is_file():
                    self.add_file(child, entry.path, as_built)
                else:
                    self.unpackable.append(child)
            pending += reversed(below)

    def holds(self, name: str) -> bool:
        return name in self._folders or name in self.contents.files or name in self.contents.links

    def add_folder(self, name: str, mode: int = 0o755) -> None:
        if name not in self._folders:
            self._begin(name, tarfile.DIRTYPE, self._noted(name, mode, 0o755))
            self._folders.add(name)
            self.contents.folders.append(name)

    def add_link(self, name: str, target: str) -> None:
        self._begin(name, tarfile.SYMTYPE, 0o777, target=target)
        self.contents.links[name] = target

    def add_text(self, name: str, content: bytes, mode: int) -> None:
        self._add_bytes(name, content, self._noted(name, mode & 0o666, 0o644))
        self.contents.files[name] = File(hashlib.sha256(content).hexdigest(), len(content), False)

    def add_file(self, name: str, path: bytes, as_built: AsBuilt) -> None:
        descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            status = os.fstat(descriptor)
            size, executable = status.st_size, bool(status.st_mode & stat.S_IXUSR)
            mode = self._noted(name, as_built(name, status.st_mode), 0o755 if executable else 0o644)
            self._begin(name, tarfile.REGTYPE, mode, size)
            digest, left = hashlib.sha256(), size
            while left:
                if not (data := os.read(descriptor, min(left, CHUNK))):
                    raise HostError(f"{os.fsdecode(path)} changed while it was being packed.", "Try again.")
                if left == size and data.startswith(elf.MAGIC):
                    if (facts := elf.of_file(Path(os.fsdecode(path)))) and facts.arch == self._arch:
                        self.elves[name] = facts
                elif left == size and name.endswith(bytecode.SUFFIXES):
                    data = bytecode.with_fixed_time(data, path)
                digest.update(data)
                self._write(data)
                left -= len(data)
        finally:
            os.close(descriptor)
        self._write(members.padding(size))
        self.contents.files[name] = File(digest.hexdigest(), size, executable)

    def finish(
        self, description: Manifest, lock: bytes | None = None, signer: "Keyring | None" = None
    ) -> None:
        """The manifest comes last, since it holds the hashes of all else."""
        self._stream.begin_last_part()
        if lock and not self.holds(LOCK):
            self._add_bytes(LOCK, lock)
            description.lock_sha256 = hashlib.sha256(lock).hexdigest()
        encoded = description.encode()
        if len(encoded) > manifest.LARGEST_MANIFEST:
            raise UsageError(f"The manifest is over {manifest.LARGEST_MANIFEST >> 20} MiB.", _SPLIT_IT)
        self._add_bytes(manifest.CHECKSUMS, description.checksums())
        if signer:
            self._add_bytes(SIGNATURE, signature_of(encoded, signer))
        self._add_bytes(manifest.MANIFEST, encoded)
        self._write(members.END)

    def _noted(self, name: str, mode: int, usual: int) -> int:
        if (kept := mode & manifest.KEPT_MODES) != usual:
            self.contents.modes[name] = kept
        return kept

    def _add_bytes(self, name: str, content: bytes, mode: int = 0o644) -> None:
        self._begin(name, tarfile.REGTYPE, mode, len(content))
        self._write(content)
        self._write(members.padding(len(content)))

    def _begin(self, name: str, kind: bytes, mode: int, size: int = 0, target: str = "") -> None:
        self.add_folder(name.rpartition("/")[0])
        self._size += size
        check_limits(len(self._folders) + len(self.contents.files) + len(self.contents.links), self._size)
        member = tarfile.TarInfo(name)
        member.type, member.mode, member.size, member.linkname = kind, mode, size, target
        member.mtime = SOURCE_DATE_EPOCH
        member.gname = self.groups.get(manifest.enclosing(name, self.groups) or "", "") if self.groups else ""
        self._write(members.header(member))

    def _write(self, data: bytes) -> None:
        self._tick()
        self._stream.write(data)


def check_limits(entries: int, size: int) -> None:
    if entries > manifest.MOST_ENTRIES or size > manifest.LARGEST_CONTENT:
        limits = f"{manifest.MOST_ENTRIES:,} files and {manifest.LARGEST_CONTENT >> 30} GiB"
        raise UsageError(f"This is more than a bundle may hold: the limits are {limits}.", _SPLIT_IT)
