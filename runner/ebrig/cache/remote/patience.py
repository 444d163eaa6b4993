"""Giving up on a remote cache that is too slow, also when the call that waits for it cannot be stopped."""

import io
import threading
import time
from collections.abc import Callable
from concurrent import futures
from pathlib import Path
from typing import TypeVar

from ebrig.core.process import TICK_SECONDS

GRACE_SECONDS = 20.0
GRACE_SECONDS_OF_A_PUSH = 120.0  # registries pause as they store, and ask for a wait
_SLOWEST_BYTES_A_SECOND = 100_000

_Result = TypeVar("_Result")
Moved = Callable[[int], None]  # counts bytes, and raises once nobody waits for them


def within_patience(transfer: Callable[[Moved], _Result], tick: Callable[[], None], is_push: bool) -> _Result:
    """Raises TimeoutError when it falls behind the slowest rate, counted from the end of the grace time."""
    deadline = time.monotonic() + (GRACE_SECONDS_OF_A_PUSH if is_push else GRACE_SECONDS)
    is_abandoned = False
    result: futures.Future[_Result] = futures.Future()

    def moved(count: int) -> None:
        nonlocal deadline
        if is_abandoned:
            raise TimeoutError
        deadline += count / _SLOWEST_BYTES_A_SECOND

    def work() -> None:
        try:
            result.set_result(transfer(moved))
        except BaseException as error:
            result.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    try:
        while not futures.wait([result], TICK_SECONDS).done:
            tick()
            if time.monotonic() > deadline:
                raise TimeoutError
        return result.result()
    finally:
        is_abandoned = True


class CountedFile(io.FileIO):
    """It starts at the first offset of `span`, and ends with the span."""

    def __init__(self, path: Path, span: range, moved: Moved) -> None:
        super().__init__(path)
        self.seek(span.start)
        self.len, self._moved = span.stop, moved  # requests takes the end of a body from `len`

    def read(self, size: int | None = -1, /) -> bytes:
        left = self.len - self.tell()
        data = super().read(left if size is None or size < 0 else min(size, left))
        self._moved(len(data))
        return data
