"""zstd and gzip, as streams that use a second core and little memory."""

import gzip
import io
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import IO, Any

import zstandard

from ebrig.core.host import machine

SUFFIXES = {".tar.zst": "zstd", ".tzst": "zstd", ".tar.gz": "gzip", ".tgz": "gzip"}
FAULTS = (zstandard.ZstdError, gzip.BadGzipFile, zlib.error, EOFError)
CHUNK = 1 << 20

_MAGIC = {b"\x28\xb5\x2f\xfd": "zstd", b"\x1f\x8b": "gzip"}
_MOST_THREADS = 4  # each holds some 20 MB; their number does not change the output
_LAST_WORDS = b"the stream before this frame was whole"


@contextmanager
def compressing(file: IO[bytes], method: str) -> Iterator[IO[bytes]]:
    stream: Any
    if method == "gzip":
        stream = gzip.GzipFile("", "wb", compresslevel=6, fileobj=file, mtime=0)
    else:
        threads = min(machine.cores(), _MOST_THREADS)
        compressor = zstandard.ZstdCompressor(level=3, threads=threads, write_checksum=True)
        stream = compressor.stream_writer(file, write_size=CHUNK, closefd=False)
    with stream:
        yield stream


def method_for(name: str) -> str | None:
    return next((method for suffix, method in SUFFIXES.items() if name.endswith(suffix)), None)


def method_of(file: IO[bytes]) -> str | None:
    file.seek(0)
    start = file.read(4)
    file.seek(0)
    return next((method for magic, method in _MAGIC.items() if start.startswith(magic)), None)


class Decompressed:
    """A file's content, read in order. Raises one of FAULTS if the file is damaged or cut short."""

    def __init__(self, file: IO[bytes], tick: Callable[[], None]) -> None:
        self.method = method_of(file)
        self._stream: Any = gzip.GzipFile(fileobj=file, mode="rb") if self.method == "gzip" else file
        if self.method == "zstd":
            source: Any = _WithLastFrame(file)
            self._stream = zstandard.ZstdDecompressor().stream_reader(source, CHUNK, read_across_frames=True)
        self._tick = tick
        self._worker = ThreadPoolExecutor(1)
        self._ahead = [self._worker.submit(self._stream.read, CHUNK) for _ in range(8)]
        self._chunk = memoryview(b"")
        self._used = 0
        self.position = 0

    def close(self) -> None:
        self._worker.shutdown(cancel_futures=True)

    def pieces(self, size: int) -> Iterator[memoryview]:
        while size:
            if self._used == len(self._chunk) and not self._advance():
                raise EOFError("it ends too early")
            piece = self._chunk[self._used : self._used + size]
            self._used += len(piece)
            self.position += len(piece)
            size -= len(piece)
            yield piece

    def read(self, size: int) -> bytes:
        return b"".join(self.pieces(size))

    def skip(self, size: int) -> None:
        for _ in self.pieces(size):
            pass

    def finish(self) -> None:
        """Read on to the checksum at the end, past nothing but tar's padding."""
        rest = bytes(self._chunk[self._used :])
        while len(rest) < 16 * CHUNK and self._advance():
            rest += self._chunk
        ending = _LAST_WORDS if self.method == "zstd" else b""
        if not rest.endswith(ending):
            raise EOFError("it ends too early")
        if rest.removesuffix(ending).strip(b"\0") or self._advance():
            raise ValueError("it has data after its end")

    def _advance(self) -> bool:
        self._tick()
        self._ahead.append(self._worker.submit(self._stream.read, CHUNK))
        self._chunk, self._used = memoryview(self._ahead.pop(0).result()), 0
        return bool(self._chunk)


class _WithLastFrame:
    """zstandard's reader takes a cut for the end. A frame of our own comes out only if there was none."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._last = io.BytesIO(zstandard.compress(_LAST_WORDS))

    def read(self, size: int) -> bytes:
        return self._file.read(size) or self._last.read(size)
