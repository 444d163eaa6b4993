"""Running a command that takes hours: its progress is shown and kept, and it has a time limit."""

import os
import re
import subprocess
import sys
import threading
import time
from pathlib import Path
from typing import Any

from measuring import Command

_GRACE_SECONDS = 300  # each side is told its limit, and should end by itself


def follow(
    command: Command, folder: Path, limit: int, shown: str = "", **options: Any
) -> tuple[float, float]:
    """Returns the wall and CPU seconds. It prints the lines of standard error that match `shown`."""
    started, busy = time.perf_counter(), _busy_seconds()
    with (
        (folder / "stdout").open("w") as output,
        (folder / "stderr").open("w", buffering=1) as errors,
        subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=subprocess.PIPE, **options
        ) as process,
    ):
        timers = [threading.Timer(limit + _GRACE_SECONDS, process.terminate)]
        timers.append(threading.Timer(limit + 2 * _GRACE_SECONDS, process.kill))
        for timer in timers:
            timer.daemon = True
            timer.start()
        for line in (raw.decode(errors="replace") for raw in process.stderr or ()):
            errors.write(line)
            if re.match(shown, line):
                print(f"  {time.perf_counter() - started:5.0f} s  {line.rstrip()[:160]}", file=sys.stderr)
    for timer in timers:
        timer.cancel()
    return time.perf_counter() - started, _busy_seconds() - busy


def _busy_seconds() -> float:
    """Of the whole host, as the processes in Docker's containers are no children of ours."""
    user, nice, system, _, _, interrupts, soft_interrupts = Path("/proc/stat").read_text().split()[1:8]
    return sum(map(int, (user, nice, system, interrupts, soft_interrupts))) / os.sysconf("SC_CLK_TCK")
