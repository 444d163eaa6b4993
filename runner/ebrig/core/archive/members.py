"""The members of a tar archive, as a stream. The archive may come from anyone."""

import tarfile
from collections.abc import Iterator
from typing import Any

from ebrig.core.archive.compression import CHUNK, Decompressed

END = bytes(2 * tarfile.BLOCKSIZE)
_LONGEST_HEADERS = 1 << 17  # of one member
_LONGEST_PADDING = 16 * CHUNK


def header(member: tarfile.TarInfo) -> bytes:
    return member.tobuf(tarfile.GNU_FORMAT, "utf-8")


def padding(size: int) -> bytes:
    return bytes(-size % tarfile.BLOCKSIZE)


def members(stream: Decompressed) -> Iterator[tarfile.TarInfo]:
    """Each with the stream at its content. Raises ValueError, or a fault of the compression."""
    source: Any = _Headers(stream)
    try:
        archive: Any = tarfile.TarFile(fileobj=source, encoding="utf-8")
        while member := archive.next():
            if member.size < 0 or member.issparse() or archive.pax_headers:
                raise ValueError("it has a tar header that ebrig does not read")
            yield member
            archive.members.clear()  # or it would keep up to a million
            source.allowance = _LONGEST_HEADERS
    except (tarfile.TarError, IndexError) as error:
        raise ValueError(f"it has something else where a tar header should be ({error})") from None
    # tarfile takes any block that is not a header for the end.
    rest = stream.rest(_LONGEST_PADDING)
    if len(rest) > _LONGEST_PADDING or (source.last_read + rest).strip(b"\0"):
        raise ValueError("it has data after its last member")


class _Headers:
    """The file that tarfile reads. It would hold in memory a header of any size."""

    def __init__(self, stream: Decompressed) -> None:
        self._stream = stream
        self.allowance = _LONGEST_HEADERS
        self.last_read = b""

    def read(self, size: int) -> bytes:
        if not 0 <= size <= self.allowance:
            raise ValueError("it has a tar header of absurd size")
        self.allowance -= size
        self.last_read = self._stream.read(size)
        return self.last_read

    def seek(self, position: int) -> None:
        self._stream.skip(position - self._stream.position)

    def tell(self) -> int:
        return self._stream.position
