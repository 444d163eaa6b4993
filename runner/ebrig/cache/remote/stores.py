"""Where a remote cache keeps its statements and archives. A store checks nothing."""

import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any
from urllib.parse import quote
from uuid import uuid4

import requests
import urllib3

from ebrig.cache.remote.archive import Archive
from ebrig.core import web
from ebrig.core.archive.compression import CHUNK
from ebrig.core.files.publishing import write_atomically
from ebrig.core.request import HostOptions, RemoteOptions, is_loopback

FAULTS = (OSError, ValueError, urllib3.exceptions.HTTPError)  # those of requests are OSErrors
LARGEST_STATEMENT = 1 << 20
_SECONDS_TO_CONNECT, _SECONDS_TO_ANSWER, _SECONDS_TO_STORE = 10, 30, 600
_WHEN_ASKED_TO_WAIT = urllib3.Retry(
    total=3,
    connect=0,
    read=False,
    other=0,
    status_forcelist=[429],
    allowed_methods=None,
    backoff_factor=1,
    raise_on_status=False,
)
Pieces = Sequence[tuple[str, range]]  # of an archive, each with its hash


class Store(ABC):
    """Any method may raise one of FAULTS."""

    def __init__(self, url: str, options: RemoteOptions) -> None:
        self.url = url

    @abstractmethod
    def statement(self, name: str) -> bytes | None: ...

    @abstractmethod
    def archive(self, sha256: str) -> Iterator[bytes]: ...

    def has_archive(self, sha256: str, size: int) -> bool:
        raise NotImplementedError

    def piece_bytes(self, size: int) -> int:
        """How much of an archive of this size it takes at a time."""
        return size

    def add_archive(self, sha256: str, content: IO[bytes]) -> None:
        """Or one piece of it."""
        raise NotImplementedError

    def add_statement(self, name: str, statement: str, archive: Archive, pieces: Pieces) -> None:
        """After its archive, so that a reader never finds one without the other."""
        raise NotImplementedError


class FolderStore(Store):
    def __init__(self, url: str, options: RemoteOptions) -> None:
        super().__init__(url, options)
        self._may_be_new = options.push and url == options.remote_cache[0]

    def statement(self, name: str) -> bytes | None:
        with suppress(FileNotFoundError), Path(self.url, _statement_path(name)).open("rb") as file:
            return file.read(LARGEST_STATEMENT)
        if not self._may_be_new and not Path(self.url).is_dir():
            raise OSError("there is no such folder")
        return None

    def archive(self, sha256: str) -> Iterator[bytes]:
        with Path(self.url, _archive_path(sha256)).open("rb") as file:
            yield from iter(lambda: file.read(CHUNK), b"")

    def has_archive(self, sha256: str, size: int) -> bool:
        return (path := Path(self.url, _archive_path(sha256))).is_file() and path.stat().st_size == size

    def add_archive(self, sha256: str, content: IO[bytes]) -> None:
        path = self._prepared(_archive_path(sha256))
        draft = path.with_name(f".{uuid4().hex}")
        try:
            with draft.open("wb") as file:
                shutil.copyfileobj(content, file, CHUNK)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)

    def add_statement(self, name: str, statement: str, archive: Archive, pieces: Pieces) -> None:
        write_atomically(self._prepared(_statement_path(name)), statement)

    def _prepared(self, relative: str) -> Path:
        (path := Path(self.url, relative)).parent.mkdir(parents=True, exist_ok=True)
        return path


class WebStore(Store):
    """A FolderStore, read through a web server."""

    def __init__(self, url: str, options: RemoteOptions) -> None:
        super().__init__(url, options)
        self._session = Session(url, options)

    def statement(self, name: str) -> bytes | None:
        return small_body(self._session.get(f"{self.url}/{quote(_statement_path(name))}"))

    def archive(self, sha256: str) -> Iterator[bytes]:
        return body(self._session.get(f"{self.url}/{_archive_path(sha256)}"))


class Session(web.Session):
    """With time limits, and with the site's proxy and certificates."""

    def __init__(self, url: str, options: HostOptions) -> None:
        super().__init__(options.ca_certificate, _WHEN_ASKED_TO_WAIT)
        is_direct = not options.proxy or is_loopback(url) or requests.utils.should_bypass_proxies(url, None)
        self._proxies = {} if is_direct else dict.fromkeys(["http", "https"], options.proxy)

    def request(self, method: Any, url: Any, **given: Any) -> requests.Response:  # type: ignore[override]
        # The limit for connecting also applies to each write of a body.
        limits = _SECONDS_TO_STORE if method in ("POST", "PUT") else (_SECONDS_TO_CONNECT, _SECONDS_TO_ANSWER)
        given |= {"timeout": limits, "stream": True, "proxies": dict(self._proxies)}
        return super().request(method, url, **given)


def body(response: requests.Response) -> Iterator[bytes]:
    with response:
        response.raise_for_status()
        yield from response.iter_content(CHUNK)


def small_body(response: requests.Response) -> bytes | None:
    """None if the server does not have it."""
    with response:
        start = response.raw.read(LARGEST_STATEMENT, decode_content=True)
        if response.status_code in (404, 410):
            return None
        response.raise_for_status()
        return bytes(start)


def _statement_path(name: str) -> str:
    return f"statements/{name}.json"


def _archive_path(sha256: str) -> str:
    return f"archives/{sha256}.tar.zst"
