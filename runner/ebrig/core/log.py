"""A log that is written as the output arrives."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Self

from ebrig.core.masking import Secrets
from ebrig.core.text import printable

_LONGEST_HELD_LINE = 1 << 20
_TAIL_BYTES = 1 << 16
_NO_SECRETS = Secrets()


class Log:
    """The file appears with the first output. It is written in pieces that split no secret."""

    def __init__(
        self, path: Path, secrets: Secrets = _NO_SECRETS, echo: Callable[[bytes], None] | None = None
    ) -> None:
        self.path = path
        self._secrets = secrets
        self._echo = echo
        self._held = b""
        self._latest = b""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._append(self._held)
        self._held = b""

    def write(self, data: bytes) -> None:
        self._held += data
        # A progress bar ends its lines with a carriage return.
        end = max(self._held.rfind(b"\n"), self._held.rfind(b"\r")) + 1
        if len(self._held) - end >= _LONGEST_HELD_LINE:
            end = self._secrets.safe_cut(self._held)
        lines, self._held = self._held[:end], self._held[end:]
        self._append(lines)

    def last_line(self) -> str | None:
        """The last that is complete and not blank."""
        lines = self._latest[-_TAIL_BYTES:].decode(errors="replace").splitlines()
        return next((line for line in map(printable, reversed(lines)) if line.strip()), None)

    def tail(self, count: int) -> list[str]:
        """The last lines that are not blank."""
        if not self.path.exists():
            return []
        with self.path.open("rb") as file:
            file.seek(max(0, file.seek(0, os.SEEK_END) - _TAIL_BYTES))
            text = (file.read() + self._secrets.mask(self._held)).decode(errors="replace")
        return [line for line in printable(text).splitlines() if line.strip()][-count:]

    def _append(self, lines: bytes) -> None:
        if not lines:
            return
        masked = self._secrets.mask(lines)
        self._latest = masked if masked.strip() else self._latest
        with self.path.open("ab") as file:
            file.write(masked)
        if self._echo:
            self._echo(masked)
