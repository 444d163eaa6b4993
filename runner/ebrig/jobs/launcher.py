"""The process that the jobs of this host are forked from. Importing ebrig takes longer than a small build.

It has no threads and holds no locks, which the process that wants the jobs cannot promise.
"""

import ctypes
import gc
import os
import signal
import sys
from contextlib import suppress
from multiprocessing.connection import Connection

_PR_SET_PDEATHSIG = 1


def serve(descriptor: int) -> None:
    """Returns in each job. A request is a job's words, output and environment, or None for the exit codes."""
    gc.freeze()
    with Connection(descriptor) as connection, suppress(EOFError, ConnectionError):
        while True:
            if not (request := connection.recv()):
                connection.send(_ended())
            elif pid := os.fork():
                connection.send(pid)
            else:
                return _become(*request)
    os._exit(0)


def _ended() -> dict[int, int]:
    codes = {}
    with suppress(ChildProcessError):
        while (ended := os.waitpid(-1, os.WNOHANG))[0]:
            codes[ended[0]] = os.waitstatus_to_exitcode(ended[1])
    return codes


def _become(words: list[str], output: str, environment: dict[str, str]) -> None:
    # The launcher ends with the process that started it. The builds then stop and write their reports.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGTERM)
    os.setsid()
    with open(output, "ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    os.environ.clear()
    os.environ.update(environment)
    sys.argv[1:] = words
