"""Opening a bundle. Its manifest is read first, and each pass over its files checks them all against that."""

import hashlib
import shutil
import sys
import tarfile
import tempfile
from collections.abc import Callable, Container, Iterable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING

from ebrig.bundle import manifest
from ebrig.bundle.archive.signature import SIGNATURE, check_signature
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

_ANOTHER_COPY = "Get a complete copy of the file that ebrig export wrote. Nothing was changed."
_DESCRIPTIONS = (manifest.MANIFEST, SIGNATURE, LOCK)


@contextmanager
def opened(
    path: Path, tick: Callable[[], None], trusted: "Keyring | None" = None, checks_first: bool = True
) -> Iterator["Bundle"]:
    """A path of `-` is standard input. Without `checks_first`, the caller's own pass is the check."""
    with ExitStack() as stack:
        try:
            file = sys.stdin.buffer if str(path) == "-" else stack.enter_context(path.open("rb"))
        except FileNotFoundError:
            raise missing("bundle", path.absolute()) from None
        except OSError as error:
            remedy = "Give a file that ebrig export wrote."
            raise UsageError(f"Cannot read the bundle {path}: {error.strerror}.", remedy) from None
        if not file.seekable():  # its manifest lies at the end
            pipe, file = file, stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(pipe, file)
        bundle = Bundle(file, "Standard input" if str(path) == "-" else str(path), tick, trusted)
        if checks_first:
            bundle.check()
        yield bundle
        bundle.check()


class Bundle:
    def __init__(
        self, file: IO[bytes], name: str, tick: Callable[[], None], trusted: "Keyring | None" = None
    ) -> None:
        self.name = name
        self._file = file
        self._tick = tick
        self._has_members = self._is_checked = False
        with self._stream(last_part_only=True) as stream:
            texts = {
                path: stream.read(member.size)
                for path, member in self._members(stream)
                if member.isfile() and path in _DESCRIPTIONS
            }
        if (described := texts.get(manifest.MANIFEST)) is None:
            raise UsageError(f"{name} is not a bundle, or is damaged: it has no manifest.", _ANOTHER_COPY)
        if trusted:
            check_signature(texts.get(SIGNATURE), described, trusted, name)
        self.manifest = manifest.decode(described, name)
        self._lock_text = texts.pop(LOCK, b"")
        self._own_digests = {path: hashlib.sha256(text).hexdigest() for path, text in texts.items()}
        if expected := self.manifest.lock_sha256:
            self._own_digests[LOCK] = hashlib.sha256(self._lock_text).hexdigest()
            self._refuse(_faults({LOCK: expected}, {LOCK: self._own_digests[LOCK]}))

    def check(self) -> None:
        for _ in () if self._is_checked else self.contents(()):
            pass

    def contents(self, wanted: Container[str]) -> Iterator[tuple[str, Iterator[memoryview]]]:
        """These files with their content, in the bundle's order. Any damage shows only at the end."""
        found, listed = manifest.Contents(), self.manifest.files

        def note(path: str, digest: "hashlib._Hash", member: tarfile.TarInfo) -> None:
            found.files[path] = File(digest.hexdigest(), member.size, bool(member.mode & 0o100))

        with self._stream() as stream:
            for path, member in self._members(stream):
                if member.isfile():
                    digest = hashlib.sha256()
                    pieces = _passed_to(partial(stream.aside, digest.update), stream.pieces(member.size))
                    if path in wanted and path in listed and listed[path].size == member.size:
                        yield path, self._naming_damage(stream, pieces)
                    for _ in pieces:
                        pass
                    stream.aside(note, path, digest, member)
                elif member.issym():
                    found.links[path] = member.linkname
                elif path not in ("", "."):
                    found.folders.append(path)
        self._compare(found)
        self._is_checked = True

    def lock(self) -> Lock | None:
        """A bundle of an earlier release has none."""
        has_one = self.manifest.lock_sha256
        return Lock.decode(self._lock_text, f"The lock of {self.name}") if has_one else None

    @contextmanager
    def _stream(self, last_part_only: bool = False) -> Iterator[Decompressed]:
        with closing(Decompressed(self._file, self._tick, last_part_only)) as stream:
            try:
                yield stream
            except (*compression.FAULTS, ValueError) as error:
                raise self._damaged(stream, error) from None

    def _naming_damage(self, stream: Decompressed, pieces: Iterator[memoryview]) -> Iterator[memoryview]:
        try:
            yield from pieces
        except compression.FAULTS as error:
            raise self._damaged(stream, error) from None

    def _damaged(self, stream: Decompressed, error: Exception) -> UsageError:
        is_one = self._has_members or (stream.method and isinstance(error, compression.FAULTS))
        state = "is damaged or truncated" if is_one else "is not a bundle, or is damaged"
        return UsageError(f"{self.name} {state}: {str(error)[:200]}.", _ANOTHER_COPY)

    def _members(self, stream: Decompressed) -> Iterator[tuple[str, tarfile.TarInfo]]:
        seen, names = set[str](), 0
        for member in members(stream):
            path = member.name.removeprefix("./").removesuffix("/")
            names += len(path) + len(member.linkname)
            check_limits(len(seen) - 4, stream.position + member.size)
            if max(names, member.size * (path in _DESCRIPTIONS)) > manifest.LARGEST_MANIFEST:
                limit = f"the limit of {manifest.LARGEST_MANIFEST >> 20} MiB"
                raise UsageError(f"The manifest of {self.name} is over {limit}.", _ANOTHER_COPY)
            if path in seen:
                raise ValueError(f"it holds {path} twice")
            if not member.isfile() and (member.size or not (member.issym() or member.isdir())):
                raise ValueError(f"{path} is a hard link or a special file, which no bundle holds")
            seen.add(path)
            yield path, member
            self._has_members = True

    def _compare(self, found: manifest.Contents) -> None:
        listed = self.manifest
        checksums = found.files.pop(manifest.CHECKSUMS, None)
        own = {path: found.files.pop(path).sha256 for path in self._own_digests if path in found.files}
        faults = [
            *_faults(self._own_digests, own),
            *_faults(listed.files, found.files),
            *_faults(listed.links, found.links),
            *_faults(dict.fromkeys(listed.folders), dict.fromkeys(found.folders)),
        ]
        # Whoever installs it with plain tar relies on this list.
        if not faults and (
            not checksums or checksums.sha256 != hashlib.sha256(listed.checksums()).hexdigest()
        ):
            faults = [f"{manifest.CHECKSUMS} is missing, or differs from the manifest"]
        self._refuse(faults)

    def _refuse(self, faults: Iterable[str]) -> None:
        if evidence := at_most(10, list(faults)):
            raise UsageError(
                f"{self.name} is damaged: it does not match its manifest.", _ANOTHER_COPY, evidence
            )


def _passed_to(take: Callable[[memoryview], None], pieces: Iterator[memoryview]) -> Iterator[memoryview]:
    for piece in pieces:
        take(piece)
        yield piece


def _faults(listed: Mapping[str, object], found: Mapping[str, object]) -> Iterator[str]:
    for path, expected in listed.items():
        if path not in found:
            yield f"{path} is missing"
        elif found[path] != expected:
            yield f"{path} has another hash, mode or target"
    yield from (f"{path} is not listed" for path in found if path not in listed)
