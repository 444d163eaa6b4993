"""All the remote caches of a run: any may be pulled from, and the first may be pushed to."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ebrig.cache.remote import archive
from ebrig.cache.remote.faults import Faults, RemoteFault
from ebrig.cache.remote.statement import Statement
from ebrig.core.errors import UsageError
from ebrig.core.files.publishing import scratch_folder
from ebrig.core.process import Watchdog
from ebrig.core.request import TRUST_ANY, RemoteOptions
from ebrig.core.settings import cache_directory

if TYPE_CHECKING:
    from ebrig.cache.remote.remote import RemoteCache


@dataclass(frozen=True)
class Offer:
    remote: "RemoteCache"
    statement: Statement


class RemoteCaches:
    """Making one checks the settings and the keys, and reaches nothing."""

    def __init__(self, options: RemoteOptions, watchdog: Watchdog) -> None:
        _check(options)
        self.all = [] if options.no_cache else _connect(options)
        self.destination = self.all[0] if self.all and options.push else None
        self.signs = bool(options.sign_key)
        self.pull_faults = Faults(
            "remote-cache",
            "Could not pull {names} from {url}: {reason}.",
            "What no cache provides is built on this host.",
        )
        self.push_faults = Faults(
            "push-failed", "Could not push {names} to {url}: {reason}.", "To try again, run ebrig cache push."
        )
        self._watchdog, self._work = watchdog, cache_directory(options) / "work"
        self._answers: dict[tuple[str, str], Statement | None] = {}
        self._unusable: dict[tuple[str, str], set[str]] = defaultdict(set)  # the hashes of archives

    def offers(self, names: Iterable[str], title: str) -> Iterator[Offer]:
        """Asks only as far as it is read. `title` is what a warning calls the thing."""
        for name in names:
            for remote in self.all:
                while statement := self._answer(remote, name, title):
                    yield Offer(remote, statement)
                    if statement.sha256 not in self._unusable[remote.url, name]:
                        break

    def _answer(self, remote: "RemoteCache", name: str, title: str) -> Statement | None:
        if (asked := (remote.url, name)) not in self._answers:
            self._answers[asked] = None
            with self.pull_faults.noting(remote.url, title):
                self._answers[asked] = remote.find(name, self._watchdog.check, self._unusable[asked])
        return self._answers[asked]

    def pull(self, offer: Offer, folder: Path) -> None:
        """Into an empty folder. Nothing is unpacked before it is known to be what was signed."""
        with scratch_folder(self._work) as scratch:
            offer.remote.download(offer.statement, scratch / "archive", self._watchdog.check)
            try:
                archive.unpack(scratch / "archive", folder, self._watchdog.check)
            except ValueError:
                raise RemoteFault("its archive is damaged or unsafe") from None

    def note_unusable(self, offer: Offer) -> None:
        """Another signer's may be offered next, and a push does not count on it."""
        asked = offer.remote.url, offer.statement.name
        self._unusable[asked].add(offer.statement.sha256)
        self._answers.pop(asked, None)

    def pushed(self, name: str) -> Statement | None:
        """What the destination has by now under this name, if this run could use it."""
        assert self.destination
        tick, unusable = self._watchdog.check_signals, set(self._unusable[self.destination.url, name])
        with suppress(RemoteFault):
            while statement := self.destination.find(name, tick, unusable):
                if self.destination.has_archive(statement, tick):
                    return statement
                unusable.add(statement.sha256)
        return None

    def push(self, names: Sequence[str], folder: Path, contents: Sequence[str], **facts: Any) -> None:
        """What is finished is still pushed when the run has reached its time limit."""
        assert self.destination
        with scratch_folder(self._work) as scratch:
            packed = archive.pack(folder, contents, scratch / "archive", self._watchdog.check_signals)
            self.destination.upload(names, packed, self._watchdog.check_signals, **facts)


def _connect(options: RemoteOptions) -> list["RemoteCache"]:
    if not options.remote_cache:
        return []
    # requests and cryptography are slow to load.
    from ebrig.cache.remote.remote import RemoteCache
    from ebrig.cache.remote.signing import Keyring

    keyring = Keyring(options)
    return [RemoteCache(url, options, keyring) for url in dict.fromkeys(options.remote_cache)]


def _check(options: RemoteOptions) -> None:
    urls = options.remote_cache
    if urls and not (options.trust or options.sign_key):
        raise UsageError(
            "A remote cache needs --trust, because its entries are programs that your builds will run.",
            "Give --trust a file with the public keys of its builders. --trust any accepts every entry.",
        )
    if not options.push:
        return
    if not urls:
        raise UsageError("There is no remote cache to push to.", "Name one with --remote-cache.")
    if urls[0].startswith("http"):
        remedy = "Name the folder that it serves, or a registry, as the first --remote-cache."
        raise UsageError(f"ebrig cannot push to the web server {urls[0]}.", remedy)
    if not options.sign_key and TRUST_ANY not in options.trust:
        remedy = "Give an OpenSSH private key with --sign-key. With --trust any, entries are pushed unsigned."
        raise UsageError("Pushing needs a key to sign the entries with.", remedy)
