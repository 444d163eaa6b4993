"""Ending the container once ebrig is gone, so that a killed run does not compile on for hours."""

import os
import signal
import struct
import threading
import time
from fcntl import F_GETLK, F_UNLCK, F_WRLCK, fcntl
from functools import partial


def watch(folder):
    # type: (str) -> None
    """ebrig holds a lock on this folder for as long as it waits for the container."""
    # Waiting for that lock would need a file that is open for writing, so this asks instead.
    descriptor, question = os.open(folder, os.O_RDONLY), struct.pack("hhqqi4x", F_WRLCK, 0, 0, 0, 0)
    # Python 2 clears a module's names as it ends, while the thread still runs.
    ask, command, free = fcntl, F_GETLK, struct.pack("h", F_UNLCK)
    pause, end = partial(time.sleep, 0.2), partial(os._exit, 128 + signal.SIGHUP)
    try:
        if ask(descriptor, command, question).startswith(free):
            return  # its lock does not show here
    except (IOError, OSError):
        return

    def wait():
        # type: () -> None
        while not ask(descriptor, command, question).startswith(free):
            pause()
        end()

    thread = threading.Thread(target=wait)
    thread.daemon = True
    thread.start()
