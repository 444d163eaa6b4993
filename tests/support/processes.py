"""Looking for what a run should not have left."""

import time
from pathlib import Path


def processes_named(text):
    """The ids of those with this in their command line, whose words are joined by NUL."""
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        try:
            found += [int(path.parent.name)] * (text.encode() in path.read_bytes())
        except OSError:
            continue
    return found


def wait_until(holds, seconds=10):
    deadline = time.monotonic() + seconds
    while not (result := holds()):
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.1)
    return result
