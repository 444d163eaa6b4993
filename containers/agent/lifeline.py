"""Ending the container once ebrig is gone, so that a killed run does not compile on for hours."""

import fcntl
import os
import signal
import threading


def watch(folder):
    # type: (str) -> None
    """ebrig holds a lock on this folder for as long as it waits for the container."""
    descriptor = os.open(folder, os.O_RDONLY)
    if _take(descriptor, fcntl.LOCK_NB):
        return  # its lock does not show here

    def wait():
        # type: () -> None
        if _take(descriptor, 0):
            os._exit(128 + signal.SIGHUP)

    thread = threading.Thread(target=wait)
    thread.daemon = True
    thread.start()


def _take(descriptor, flags):
    # type: (int, int) -> bool
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | flags)
    except (IOError, OSError):
        return False
    return True
