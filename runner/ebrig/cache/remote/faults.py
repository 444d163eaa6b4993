"""What went wrong with remote caches. It never stops a run, so it is collected and becomes findings."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from ebrig.core.report import Finding
from ebrig.core.text import at_most

_MOST_NAMED = 10
_REMEDIES = {
    "refuses access": "Log in with docker login, podman login or apptainer registry login.",
    "certificate": "Give the site's certificate with --ca-certificate.",
    "do not trust": "If you trust its builder, give their public key with --trust.",
}


class RemoteFault(Exception):
    """Its text completes the sentence "It failed, because ..."."""


class Faults:
    def __init__(self, kind: str, message: str, consequence: str) -> None:
        """`message` has places for {names}, {url} and {reason}."""
        self._kind, self._message, self._consequence = kind, message, consequence
        self._names: dict[tuple[str, str], dict[str, None]] = {}
        self._told: set[tuple[str, str, str]] = set()
        self._lock = threading.Lock()

    @contextmanager
    def noting(self, url: str, name: str) -> Iterator[None]:
        """A fault ends the block, and nothing else."""
        try:
            yield
        except (RemoteFault, OSError) as fault:
            with self._lock:
                if (url, str(fault), name) not in self._told:
                    self._told.add((url, str(fault), name))
                    self._names.setdefault((url, str(fault)), {})[name] = None

    def new_findings(self) -> list[Finding]:
        with self._lock:
            groups, self._names = self._names, {}
        return [self._finding(url, reason, list(names)) for (url, reason), names in groups.items()]

    def _finding(self, url: str, reason: str, names: list[str]) -> Finding:
        named = names[0] + (f" and {len(names) - 1} more" if names[1:] else "")
        remedies = [remedy for sign, remedy in _REMEDIES.items() if sign in reason]
        return Finding(
            kind=self._kind,
            message=self._message.format(names=named, url=url, reason=reason),
            evidence=at_most(_MOST_NAMED, names) if names[1:] else [],
            advice=" ".join([self._consequence, *remedies]),
        )
