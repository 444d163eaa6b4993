"""A command whose output ends soon after it does. EasyBuild would wait for any daemon that it left."""

import fcntl
import os
import select
import subprocess
import sys
import threading
import time

from easybuild.tools import asyncprocess

from agent.hints import Any, Callable, List
from agent.reading import read_or_empty

_CHUNK = 1 << 16
_SECONDS_BETWEEN_LOOKS = 0.5
_GRACE_SECONDS = 5  # for a tee or the like to finish


class RelayedProcess(subprocess.Popen):  # type: ignore[type-arg]
    def __init__(self, copy, *args, **kwargs):
        # type: (Callable[[bytes], None], *Any, **Any) -> None
        """`copy` gets the output as it is written, and no data at its end."""
        super(RelayedProcess, self).__init__(*args, **kwargs)
        self._relays = []  # type: List[threading.Event]
        for pipe in filter(None, [self.stdout, self.stderr]):
            source, (reading, writing) = os.dup(pipe.fileno()), os.pipe()
            os.dup2(reading, pipe.fileno())
            os.close(reading)
            for descriptor in (source, writing, pipe.fileno()):
                fcntl.fcntl(descriptor, fcntl.F_SETFD, fcntl.FD_CLOEXEC)
            self._relays.append(threading.Event())
            thread = threading.Thread(target=self._relay, args=(source, writing, copy, self._relays[-1]))
            thread.daemon = True
            thread.start()

    def poll(self):
        # type: () -> Any
        """EasyBuild takes an exit code to mean that all the output is there."""
        code = super(RelayedProcess, self).poll()
        return code if code is None or all(done.wait(0.01) for done in self._relays) else None

    def _relay(self, source, destination, copy, done):
        # type: (int, int, Callable[[bytes], None], threading.Event) -> None
        looked, seconds_left = time.time(), float(_GRACE_SECONDS)
        readable = select.poll()
        readable.register(source, select.POLLIN)
        try:
            while seconds_left > 0:
                if readable.poll(_SECONDS_BETWEEN_LOOKS * 1000):
                    data = os.read(source, _CHUNK)
                    if not data:
                        break
                    _try(copy, data)
                    while data:
                        data = data[os.write(destination, data) :]
                if time.time() - looked >= _SECONDS_BETWEEN_LOOKS:
                    looked = time.time()
                    seconds_left -= _SECONDS_BETWEEN_LOOKS if self._has_ended() else 0
            _try(copy, b"")
            if seconds_left <= 0:
                sys.stderr.write("ebrig: the command has left a process that holds its output; going on\n")
        except (IOError, OSError):
            pass  # EasyBuild has stopped reading
        finally:
            os.close(destination)
            done.set()
        while os.read(source, _CHUNK):  # a daemon may be needed later, and must not die of a closed pipe
            pass
        os.close(source)

    def _has_ended(self):
        # type: () -> bool
        """Without collecting its exit code, which on Python 2 the other thread would then take for 0."""
        status = read_or_empty("/proc/%d/stat" % self.pid)
        return status.rpartition(")")[2].split()[0] == "Z" if status else self.returncode is not None


class RelayedDialogue(RelayedProcess, asyncprocess.Popen):  # type: ignore[misc]
    """For a command whose questions EasyBuild answers through its older interface."""


def _try(copy, data):
    # type: (Callable[[bytes], None], bytes) -> None
    try:
        copy(data)
    except (IOError, OSError):
        return  # EasyBuild must get all the output even so
