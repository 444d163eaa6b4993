"""Jobs as processes of this host. A run sets the umask and catches signals, and both belong to a process."""

import os
import signal
import subprocess
import sys
import weakref
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from ebrig.core.errors import HostError
from ebrig.jobs.runner import JobState, Launch, Runner

# A program that calls ebrig.build() may have put ebrig on its path by hand.
_PROGRAM = """import gc, sys; sys.path[:] = {path!r}; gc.set_threshold(100_000)
import ebrig.builds.job, ebrig.cli.console.progress, ebrig.engines.docker, ebrig.jobs.launcher
ebrig.jobs.launcher.serve({descriptor}); ebrig.cli.main()"""


class _Launcher:
    def __init__(self, first: Launch) -> None:
        self._connection, theirs = Pipe()
        program = _PROGRAM.format(path=list(map(str, sys.path)), descriptor=theirs.fileno())
        with theirs, first.output.open("ab") as output:
            process = subprocess.Popen(
                [sys.executable, "-P", "-c", program],
                env=first.environment,
                stdout=output,
                stderr=output,
                start_new_session=True,
                pass_fds=[theirs.fileno()],
            )
        weakref.finalize(self, _end, self._connection, process)

    def ask(self, request: object) -> Any:
        """None if it was killed."""
        with suppress(EOFError, ConnectionError):
            self._connection.send(request)
            return self._connection.recv()


def _end(connection: Connection, launcher: "subprocess.Popen[bytes]") -> None:
    connection.close()
    launcher.terminate()  # a fork of the calling program may hold the connection too
    launcher.wait()


class LocalRunner(Runner):
    job_noun = "The process"
    detaches = False
    pauses = (0.05, 2.0)
    seconds_to_stop = 8
    seconds_for_files = 0

    def __init__(self) -> None:
        self._launcher: _Launcher | None = None
        self._codes: dict[str, int | None] = {}

    def submit(self, launch: Launch) -> str:
        launch.output.write_bytes(b"")
        self._launcher = self._launcher or _Launcher(launch)
        if not (
            pid := self._launcher.ask((list(launch.words), str(launch.output), dict(launch.environment)))
        ):
            raise HostError("Its process could not be started.", f"See {launch.output}.")
        self._codes[str(pid)] = None
        return str(pid)

    def poll(
        self, outputs: Mapping[str, Path], tick: Callable[[], None], beside: Collection[str] = ()
    ) -> dict[str, JobState]:
        if (ended := self._launcher.ask(None) if self._launcher else {}) is None:
            self._launcher = None  # it has taken its jobs with it
            ended = {job: -signal.SIGTERM for job, code in self._codes.items() if code is None}
        self._codes |= {str(pid): code for pid, code in ended.items()}
        states = {job: _state_for(code) for job, code in self._codes.items()}
        self._codes = {job: code for job, code in self._codes.items() if job in outputs or code is None}
        return states

    def cancel(self, jobs: Collection[str], signal_number: int) -> bool:
        for job in (job for job in jobs if self._codes[job] is None):  # its id is its own until a poll
            with suppress(ProcessLookupError):
                os.kill(int(job), signal_number)
        return True

    def own_job(self) -> tuple[str, int]:
        return str(os.getpid()), 0


def _state_for(code: int | None) -> JobState:
    if not code:
        return JobState("running" if code is None else "completed")
    return JobState("failed", f"exit code {code}" if code > 0 else f"killed by signal {-code}")
