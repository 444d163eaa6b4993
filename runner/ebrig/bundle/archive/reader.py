"""Opening a bundle. All of it is read and checked first, so that nothing is written from a damaged one."""

import hashlib
import os
import shutil
import sys
import tempfile
from collections.abc import Callable, Container, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import IO, TYPE_CHECKING

from ebrig.bundle import manifest
from ebrig.bundle.archive.signature import LARGEST_SIGNATURE, SIGNATURE, check_signature
from ebrig.bundle.archive.writer import check_limits
from ebrig.bundle.manifest import File
from ebrig.core.archive import compression
from ebrig.core.archive.compression import Decompressed
from ebrig.core.archive.members import members
from ebrig.core.errors import UsageError
from ebrig.core.files.reading import missing
from ebrig.core.lock import LOCK, Lock
from ebrig.core.text import at_most

if TYPE_CHECKING:
    from ebrig.cache.remote.signing import Keyring

_ANOTHER_COPY = "Get a complete copy of the file that ebrig export wrote. Nothing was written."


@contextmanager
def opened(path: Path, tick: Callable[[], None], trusted: "Keyring | None" = None) -> Iterator["Bundle"]:
    """A path of `-` is standard input."""
    with ExitStack() as stack:
        try:
            file = sys.stdin.buffer if str(path) == "-" else stack.enter_context(path.open("rb"))
        except FileNotFoundError:
            raise missing("bundle", path.absolute()) from None
        except OSError as error:
            remedy = "Give a file that ebrig export wrote."
            raise UsageError(f"Cannot read the bundle {path}: {error.strerror}.", remedy) from None
        if not file.seekable():  # it is read twice
            pipe, file = file, stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(pipe, file)
        yield Bundle(file, "Standard input" if str(path) == "-" else str(path), tick, trusted)


class Bundle:
    def __init__(
        self, file: IO[bytes], name: str, tick: Callable[[], None], trusted: "Keyring | None" = None
    ) -> None:
        self.name = name
        self._is_trusted = bool(trusted)
        self._signature: bytes | None = None
        self._file = file
        self._tick = tick
        self._offsets: dict[str, tuple[int, int]] = {}  # where each file starts, and its size
        self._lock_text = bytearray()  # it lies at the end, so reading it again would unpack everything
        file.flush()
        self._stamp = self._file_stamp()
        with self._stream() as stream:
            found, described = self._scan(stream)
        if described is None:
            raise UsageError(f"{name} is not a bundle, or is damaged: it has no manifest.", _ANOTHER_COPY)
        if trusted:
            check_signature(self._signature, described, trusted, name)
        self.manifest = manifest.decode(described, name)
        self._compare(found)

    def contents(self, wanted: Container[str]) -> Iterator[tuple[str, Iterator[memoryview]]]:
        """These files again, in the bundle's order, each with its content."""
        with self._stream() as stream:
            for path, (offset, size) in self._offsets.items():
                if path in wanted:
                    stream.skip(offset - stream.position)
                    pieces = stream.pieces(size)
                    yield path, self._checked(path, pieces) if self._is_trusted else pieces
        if self._file_stamp() != self._stamp:
            raise self._changed()

    def _checked(self, path: str, pieces: Iterator[memoryview]) -> Iterator[memoryview]:
        """Whoever can write to the bundle could exchange it after the first reading, and keep its time."""
        digest = hashlib.sha256()
        for piece in pieces:
            digest.update(piece)
            yield piece
        if digest.hexdigest() != self.manifest.files[path].sha256:
            raise self._changed()

    def _changed(self) -> UsageError:
        return UsageError(f"{self.name} changed while it was being read.", "Try again.")

    def lock(self) -> Lock | None:
        """A bundle of an earlier release has none."""
        has_one = self.manifest.lock_sha256
        return Lock.decode(bytes(self._lock_text), f"The lock of {self.name}") if has_one else None

    @contextmanager
    def _stream(self) -> Iterator[Decompressed]:
        with closing(Decompressed(self._file, self._tick)) as stream:
            try:
                yield stream
            except (*compression.FAULTS, ValueError) as error:
                is_one = self._offsets or (stream.method and isinstance(error, compression.FAULTS))
                state = "is damaged or truncated" if is_one else "is not a bundle, or is damaged"
                raise UsageError(f"{self.name} {state}: {str(error)[:200]}.", _ANOTHER_COPY) from None

    def _scan(self, stream: Decompressed) -> tuple[manifest.Contents, bytes | None]:
        """What it holds, and the text of its manifest."""
        found, seen, described, names = manifest.Contents(), set[str](), None, 0
        for member in members(stream):
            path = member.name.removeprefix("./").removesuffix("/")
            names += len(path) + len(member.linkname)
            check_limits(len(seen) - 4, stream.position + member.size)
            if max(names, member.size * (path in (manifest.MANIFEST, LOCK))) > manifest.LARGEST_MANIFEST:
                limit = f"the limit of {manifest.LARGEST_MANIFEST >> 20} MiB"
                raise UsageError(f"The manifest of {self.name} is over {limit}.", _ANOTHER_COPY)
            if path in seen:
                raise ValueError(f"it holds {path} twice")
            seen.add(path)
            if member.isfile() and path == manifest.MANIFEST:
                described = stream.read(member.size)
            elif member.isfile() and path == SIGNATURE and member.size < LARGEST_SIGNATURE:
                self._signature = stream.read(member.size)
            elif member.isfile():
                self._offsets[path] = stream.position, member.size
                digest = hashlib.sha256()
                for piece in stream.pieces(member.size):
                    digest.update(piece)
                    if path == LOCK:
                        self._lock_text += piece
                found.files[path] = File(digest.hexdigest(), member.size, bool(member.mode & 0o100))
            elif member.issym() and not member.size:
                found.links[path] = member.linkname
            elif member.isdir() and not member.size:
                found.folders += [path] * (path not in ("", "."))
            else:
                raise ValueError(f"{path} is a hard link or a special file, which no bundle holds")
        return found, described

    def _compare(self, found: manifest.Contents) -> None:
        listed = self.manifest
        checksums = found.files.pop(manifest.CHECKSUMS, None)
        lock = found.files.pop(LOCK, None) if listed.lock_sha256 else None
        faults = [
            *_faults({LOCK: listed.lock_sha256}, {LOCK: lock and lock.sha256}),
            *_faults(listed.files, found.files),
            *_faults(listed.links, found.links),
            *_faults(dict.fromkeys(listed.folders), dict.fromkeys(found.folders)),
        ]
        # Whoever installs it with plain tar relies on this list.
        if not faults and (
            not checksums or checksums.sha256 != hashlib.sha256(listed.checksums()).hexdigest()
        ):
            faults = [f"{manifest.CHECKSUMS} is missing, or differs from the manifest"]
        if faults:
            message = f"{self.name} is damaged: it does not match its manifest."
            raise UsageError(message, _ANOTHER_COPY, at_most(10, faults))

    def _file_stamp(self) -> tuple[int, int]:
        status = os.fstat(self._file.fileno())
        return status.st_size, status.st_mtime_ns


def _faults(listed: Mapping[str, object], found: Mapping[str, object]) -> Iterator[str]:
    for path, expected in listed.items():
        if path not in found:
            yield f"{path} is missing"
        elif found[path] != expected:
            yield f"{path} has another hash, mode or target"
    yield from (f"{path} is not listed" for path in found if path not in listed)
