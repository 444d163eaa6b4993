"""Long-running work that can be watched and stopped at any moment."""

import os
import queue
import re
import selectors
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from ebrig.core.errors import Interrupted, TimedOut

TICK_SECONDS = 0.1
_CLEANING_SECONDS = 2
_GRACE_SECONDS = 4
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


@dataclass(frozen=True)
class Watch:
    """Receives the output of some work. `tick` is called often, and stops the work by raising."""

    output: Callable[[bytes], object]
    tick: Callable[[], None]


class Watchdog:
    """Turns signals and the time limit into exceptions, only at the points that call `check`."""

    def __init__(self, timeout: float | None = None, seconds_used: float = 0) -> None:
        self._timeout = timeout
        self._started = time.monotonic() - seconds_used
        self._signal_number: int | None = None

    def check_signals(self) -> None:
        """For clearing up, which goes on past the time limit."""
        if self._signal_number is not None:
            raise Interrupted(self._signal_number)

    def check(self) -> None:
        self.check_signals()
        if self._timeout is not None and time.monotonic() - self._started > self._timeout:
            raise TimedOut(self._timeout)

    @contextmanager
    def catching_signals(self) -> Iterator[None]:
        previous = {}
        if threading.current_thread() is threading.main_thread():
            # A script's background jobs start with SIGINT ignored, and are still meant to obey kill -INT.
            is_under_nohup = signal.getsignal(signal.SIGHUP) == signal.SIG_IGN
            wanted = [number for number in _STOP_SIGNALS if number != signal.SIGHUP or not is_under_nohup]
            previous = {number: signal.signal(number, self._note) for number in wanted}
        # A run within a job learns of a signal that came before it, and the job of one that came during it.
        outer = getattr(previous.get(signal.SIGTERM), "__self__", None)
        outer = outer if isinstance(outer, Watchdog) else self
        self._signal_number = self._signal_number or outer._signal_number
        try:
            yield
        finally:
            for number, handler in previous.items():
                signal.signal(number, handler)
            outer._signal_number = outer._signal_number or self._signal_number

    def _note(self, signal_number: int, _frame: object) -> None:
        self._signal_number = self._signal_number or signal_number


def capture(
    command: Sequence[str], env: Mapping[str, str] | None = None, timeout: float | None = None
) -> subprocess.CompletedProcess[str]:
    """Run a short command. The caller judges its exit code."""
    return subprocess.run(
        command,
        env=env,
        timeout=timeout,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        start_new_session=True,
    )


def stream(
    command: Sequence[str],
    watch: Watch,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    stop_signal: int = signal.SIGTERM,
) -> int:
    """Run a command to its end, in its own session so that only ebrig decides when it stops."""
    with subprocess.Popen(
        command,
        env=env,
        cwd=cwd,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        start_new_session=True,
    ) as child:
        try:
            _relay(child, watch)
        except BaseException:
            _stop(child, stop_signal)
            raise
    return child.returncode


def on_terminal() -> bool:
    return os.isatty(0) and os.isatty(1)


def attend(command: Sequence[str], tick: Callable[[], None], env: Mapping[str, str] | None = None) -> int:
    """Run a command that a person works with, on this process's own input and output."""
    with subprocess.Popen(command, env=env) as child:
        try:
            while child.poll() is None:
                tick()
                time.sleep(TICK_SECONDS)
        except BaseException:
            child.terminate()
            with suppress(subprocess.TimeoutExpired):
                child.wait(1)
            child.kill()
            raise
    return child.returncode if child.returncode >= 0 else 128 - child.returncode


def _relay(child: subprocess.Popen[bytes], watch: Watch) -> None:
    assert child.stdout
    with selectors.DefaultSelector() as selector:
        selector.register(child.stdout, selectors.EVENT_READ)
        while True:
            watch.tick()
            # A daemon that the command left behind may hold the pipe open for ever.
            ended = child.poll() is not None
            if selector.select(0 if ended else TICK_SECONDS):
                if not (chunk := os.read(child.stdout.fileno(), 1 << 16)):
                    return
                watch.output(chunk)
            elif ended:
                return


def _stop(child: subprocess.Popen[bytes], stop_signal: int) -> None:
    # An engine cleans up after a container that has died, but may leave it running if it is stopped itself.
    for pid in (contained := list(_contained_below(child.pid))):
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, signal.SIGKILL)
    with suppress(subprocess.TimeoutExpired):
        child.communicate(timeout=_CLEANING_SECONDS if contained else 0)
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(child.pid, stop_signal)
        with suppress(subprocess.TimeoutExpired):
            child.communicate(timeout=_GRACE_SECONDS)
        os.killpg(child.pid, signal.SIGKILL)


def _contained_below(pid: int) -> Iterator[int]:
    """The first process of each container among its descendants."""
    with suppress(OSError):
        for listing in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in map(int, listing.read_text().split()):
                status = Path(f"/proc/{child}/status").read_text(errors="replace")
                is_first = re.search(r"^NSpid:.*\d\t1$", status, re.MULTILINE)
                yield from [child] if is_first else _contained_below(child)


def pump(chunks: Iterable[bytes], watch: Watch) -> None:
    """Watch an iterator that may block for hours, as a daemon's output stream does."""
    handover: queue.Queue[bytes | Exception | None] = queue.Queue(maxsize=64)
    abandoned = threading.Event()

    def read() -> None:
        try:
            for chunk in chunks:
                if abandoned.is_set():
                    return
                handover.put(chunk)
            handover.put(None)
        except Exception as error:
            handover.put(error)

    threading.Thread(target=read, daemon=True).start()
    try:
        while True:
            watch.tick()
            with suppress(queue.Empty):
                item = handover.get(timeout=TICK_SECONDS)
                if item is None:
                    return
                if isinstance(item, Exception):
                    raise item
                watch.output(item)
    finally:
        abandoned.set()
        while not handover.empty():  # the reader may be waiting for room
            handover.get()
