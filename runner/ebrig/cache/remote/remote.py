"""One remote cache. What it returns has been checked, and whatever goes wrong is a RemoteFault."""

import hashlib
import time
from collections.abc import Callable, Container, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any, TypeVar

import requests
import urllib3

from ebrig.cache.remote import stores
from ebrig.cache.remote.archive import Archive
from ebrig.cache.remote.faults import RemoteFault
from ebrig.cache.remote.patience import CountedFile, Moved, within_patience
from ebrig.cache.remote.signing import Keyring
from ebrig.cache.remote.statement import SignedStatement, Statement
from ebrig.core.archive.compression import CHUNK
from ebrig.core.files.hashing import text_digest
from ebrig.core.request import RemoteOptions

_Result = TypeVar("_Result")
_SECONDS_LEFT_ALONE = 300  # after it did not answer, so that a long graph does not wait once for each entry
_TOO_SLOW = (TimeoutError, requests.Timeout, urllib3.exceptions.TimeoutError)


class RemoteCache:
    def __init__(self, url: str, options: RemoteOptions, keyring: Keyring) -> None:
        self.url, self._keyring = url, keyring
        self._store = _kind_of_store(url)(url, options)
        self.unverified: set[str] = set()  # the names that only --trust any has let through
        self._left_alone: tuple[float, str] = 0, ""  # until when, and why

    def find(self, name: str, tick: Callable[[], None], but_not: Container[str] = ()) -> Statement | None:
        """The first to push a name keeps its place, and each later signer gets one beside it.

        `but_not` has the hashes of archives.
        """
        found: list[Statement] = []
        faults: list[RemoteFault] = []
        for place in [name, *(_place_beside(name, signer) for signer in self._keyring.signers)]:
            if (stored := self._stored_at(place, tick)) is None and place == name:
                break
            try:
                if stored is not None and (statement := self._checked(stored, name)).sha256 not in but_not:
                    found.append(statement)
            except RemoteFault as fault:
                faults.append(fault)
            if found and not found[0].image:  # any entry of a key will do, but an image has successors
                break
        if faults and not found:
            raise faults[0]
        return max(found, key=lambda statement: statement.pushed_at, default=None)

    def has_archive(self, statement: Statement, tick: Callable[[], None]) -> bool:
        def has(sha256: str) -> bool:
            return self._ask(lambda _: self._store.has_archive(sha256, statement.bytes), tick)

        return all(map(has, statement.pieces or [statement.sha256]))

    def _stored_at(self, place: str, tick: Callable[[], None]) -> bytes | None:
        return self._ask(lambda _: self._store.statement(place), tick)

    def _checked(self, stored: bytes, name: str) -> Statement:
        try:
            signed = SignedStatement.model_validate_json(stored)
            if objection := self._keyring.objection_to(signed):
                raise RemoteFault(objection)
            statement = Statement.model_validate_json(signed.statement)
        except ValueError:
            raise RemoteFault("it is damaged, or a newer ebrig wrote it") from None
        if statement.name != name:
            raise RemoteFault("it was signed for another name")
        self.unverified.update([name] if self._keyring.doubt_about(signed) else [])
        return statement

    def download(self, statement: Statement, path: Path, tick: Callable[[], None]) -> None:
        def transfer(moved: Moved) -> str:
            digest = hashlib.sha256()
            with path.open("wb") as file:
                for chunk in chain.from_iterable(
                    map(self._store.archive, statement.pieces or [statement.sha256])
                ):
                    moved(len(chunk))
                    digest.update(chunk)
                    if file.tell() > statement.bytes:
                        break
                    file.write(chunk)
            return digest.hexdigest()

        if self._ask(transfer, tick) != statement.sha256:
            raise RemoteFault("its archive is damaged")

    def upload(self, names: Sequence[str], archive: Archive, tick: Callable[[], None], **facts: Any) -> None:
        """`facts` are further fields of its statement."""
        size, now = archive.path.stat().st_size, time.time()
        pieces = _pieces(archive, self._store.piece_bytes(size), tick)
        facts["pieces"] = [sha256 for sha256, _ in pieces] if pieces[1:] else []

        def transfer(moved: Moved) -> None:
            for sha256, span in pieces:
                with CountedFile(archive.path, span, moved) as content:
                    self._store.add_archive(sha256, content)
            for name in names:
                statement = Statement(name=name, sha256=archive.sha256, bytes=size, pushed_at=now, **facts)
                signed = self._keyring.sign(statement)
                self._store.add_statement(
                    self._place_for(name, signed), signed.model_dump_json(), archive, pieces
                )

        self._ask(transfer, tick, is_push=True)

    def _place_for(self, name: str, ours: SignedStatement) -> str:
        """Never that of another signer, whose runners may trust nobody else."""
        with suppress(ValueError):
            theirs = SignedStatement.model_validate_json(self._store.statement(name) or b"")
            if theirs.public_key not in (None, ours.public_key):
                return _place_beside(name, ours.public_key)
        return name

    def _ask(
        self, transfer: Callable[[Moved], _Result], tick: Callable[[], None], is_push: bool = False
    ) -> _Result:
        until, reason = self._left_alone
        if time.monotonic() < until:
            raise RemoteFault(reason)
        try:
            return within_patience(transfer, tick, is_push)
        except stores.FAULTS as error:
            reason = _reason(error)
            if isinstance(error, _TOO_SLOW):
                self._left_alone = time.monotonic() + _SECONDS_LEFT_ALONE, reason
            raise RemoteFault(reason) from None


def _pieces(archive: Archive, most_bytes: int, tick: Callable[[], None]) -> stores.Pieces:
    def digest_of(span: range) -> str:
        digest = hashlib.sha256()
        with CountedFile(archive.path, span, lambda _: tick()) as content:
            while chunk := content.read(CHUNK):
                digest.update(chunk)
        return digest.hexdigest()

    whole = range(archive.path.stat().st_size)
    spans = [whole[start : start + most_bytes] for start in whole[::most_bytes]]
    return [(archive.sha256 if span == whole else digest_of(span), span) for span in spans]


def _place_beside(name: str, public_key: str | None) -> str:
    return f"{name}-by-{text_digest(public_key or '')[:16]}"


def _kind_of_store(url: str) -> type[stores.Store]:
    if url.startswith("oci://"):
        from ebrig.cache.remote.registry import RegistryStore  # oras is slow to load

        return RegistryStore
    return stores.FolderStore if url.startswith("/") else stores.WebStore


def _reason(error: Exception) -> str:
    """The same for all entries that one fault affects, so that they share a warning."""
    if isinstance(error, _TOO_SLOW):
        return "the remote cache is too slow, or does not answer"
    if isinstance(error, requests.HTTPError) and error.response is not None:
        status = error.response.status_code
        return (
            f"the server {'refuses access' if status in (401, 403) else 'reports an error'} (HTTP {status})"
        )
    if isinstance(error, requests.exceptions.SSLError):
        return "the server's certificate is not trusted"
    if isinstance(error, requests.RequestException | urllib3.exceptions.HTTPError):
        return "the connection to the server failed"
    return (isinstance(error, OSError) and str(error.strerror or error).lower()) or "it is damaged"
