"""zstd and gzip, as streams that use a second core and little memory."""

import gzip
import io
import os
import struct
import sys
import zlib
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import IO, Any

from ebrig.core.host import machine

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

SUFFIXES = {".tar.zst": "zstd", ".tzst": "zstd", ".tar.gz": "gzip", ".tgz": "gzip"}
FAULTS = (zstd.ZstdError, gzip.BadGzipFile, zlib.error, EOFError)
CHUNK = 1 << 20

_MAGIC = {b"\x28\xb5\x2f\xfd": "zstd", b"\x1f\x8b": "gzip"}
_OPENERS: dict[str, Callable[..., Any]] = {"zstd": zstd.open, "gzip": gzip.open}
_MOST_THREADS = 4  # each holds some 20 MB; their number does not change the output
# A zstd frame that other readers skip. It ends the file, and holds where the file's last part starts.
_POINTER = struct.Struct("<8sQ")
_POINTER_START = struct.pack("<II", 0x184D2A5B, 8)


class Compressor(io.BufferedWriter):
    """It has a buffer because a tar file comes in many small pieces."""

    def __init__(self, stream: Any, file: IO[bytes]) -> None:
        super().__init__(stream, CHUNK)
        self._stream, self._file = stream, file
        self.pointer = b""

    def begin_last_part(self) -> None:
        """With zstd, what follows can be read without all that came before."""
        if isinstance(self._stream, zstd.ZstdFile):
            self.flush()
            self._stream.flush(zstd.ZstdCompressor.FLUSH_FRAME)
            self.pointer = _POINTER.pack(_POINTER_START, self._file.tell())


@contextmanager
def compressing(file: IO[bytes], method: str) -> Iterator[Compressor]:
    stream: Any
    if method == "gzip":
        stream = gzip.GzipFile("", "wb", compresslevel=6, fileobj=file, mtime=0)
    else:
        options: dict[int, int] = {
            zstd.CompressionParameter.nb_workers: min(machine.cores(), _MOST_THREADS),
            zstd.CompressionParameter.checksum_flag: True,
        }
        stream = zstd.ZstdFile(file, "wb", options=options)
    with stream, Compressor(stream, file) as compressor:
        yield compressor
    file.write(compressor.pointer)


def method_for(name: str) -> str | None:
    return next((method for suffix, method in SUFFIXES.items() if name.endswith(suffix)), None)


def method_of(file: IO[bytes]) -> str | None:
    file.seek(0)
    start = file.read(4)
    file.seek(0)
    return next((method for magic, method in _MAGIC.items() if start.startswith(magic)), None)


def _start_of_last_part(file: IO[bytes]) -> int:
    size = file.seek(0, os.SEEK_END)
    file.seek(max(0, size - _POINTER.size))
    start, offset = _POINTER.unpack(file.read(_POINTER.size).rjust(_POINTER.size))
    return min(int(offset), size) if start == _POINTER_START else 0


class _InLargeReads(io.RawIOBase):
    """The zstd module asks for a few kB at a time, and after each waits for the interpreter's lock."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file

    def read(self, size: int = -1) -> bytes:
        return self._file.read(CHUNK // 4)


_Work = list[tuple[Callable[..., object], tuple[object, ...]]]


def _do(work: _Work) -> None:
    for function, arguments in work:
        function(*arguments)


class Decompressed:
    """A file's content, read in order. Raises one of FAULTS if the file is damaged or cut short."""

    def __init__(self, file: IO[bytes], tick: Callable[[], None], last_part_only: bool = False) -> None:
        self.method = method_of(file)
        file.seek(_start_of_last_part(file) if last_part_only and self.method == "zstd" else 0)
        source = _InLargeReads(file) if self.method == "zstd" else file
        self._stream: Any = _OPENERS[self.method](source, "rb") if self.method else file
        self._tick = tick
        self._worker = ThreadPoolExecutor(1)
        self._ahead = [self._worker.submit(self._stream.read, CHUNK) for _ in range(8)]
        self._chunk = memoryview(b"")
        self._work: _Work = []
        self._used = 0
        self.position = 0

    def close(self) -> None:
        for read in self._ahead:
            read.cancel()
        self._worker.submit(_do, self._work)
        self._worker.shutdown()

    def pieces(self, size: int) -> Iterator[memoryview]:
        while size:
            if self._used == len(self._chunk) and not self._advance():
                raise EOFError("it ends too early")
            piece = self._chunk[self._used : self._used + size]
            self._used += len(piece)
            self.position += len(piece)
            size -= len(piece)
            yield piece

    def aside(self, work: Callable[..., object], *arguments: object) -> None:
        """On the second core, in order. It is done by the time that this stream is closed."""
        self._work.append((work, arguments))

    def read(self, size: int) -> bytes:
        return b"".join(self.pieces(size))

    def skip(self, size: int) -> None:
        for _ in self.pieces(size):
            pass

    def rest(self, most: int) -> bytes:
        """Up to the end, where the library compares the checksum. It stops early after `most` bytes."""
        rest = bytes(self._chunk[self._used :])
        while len(rest) <= most and self._advance():
            rest += self._chunk
        return rest

    def _advance(self) -> bool:
        self._tick()
        self._worker.submit(_do, self._work)
        self._work = []
        self._ahead.append(self._worker.submit(self._stream.read, CHUNK))
        self._chunk, self._used = memoryview(self._ahead.pop(0).result()), 0
        return bool(self._chunk)
