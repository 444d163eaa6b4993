"""Jobs as processes of this host. A run sets the umask and catches signals, and both belong to a process."""

import ctypes
import os
import signal
import subprocess
import sys
from collections.abc import Callable, Collection, Mapping
from pathlib import Path

from ebrig.jobs.runner import JobState, Launch, Runner

_PR_SET_PDEATHSIG = 1


class LocalRunner(Runner):
    job_noun = "The process"
    detaches = False
    pauses = (0.05, 2.0)
    seconds_to_stop = 8
    seconds_for_files = 0

    def __init__(self) -> None:
        self._children: dict[str, subprocess.Popen[bytes]] = {}

    def submit(self, launch: Launch) -> str:
        # A program that calls ebrig.build() may have put ebrig on its path by hand.
        program = (
            f"import sys; sys.path[:] = {list(map(str, sys.path))!r}; from ebrig.cli import main; main()"
        )
        prctl = ctypes.CDLL(None).prctl
        with launch.output.open("wb") as output:
            child = subprocess.Popen(
                [sys.executable, "-c", program, *launch.words],
                env=launch.environment,
                stdout=output,
                stderr=output,
                start_new_session=True,
                # Should this process be killed, its builds stop and write their reports.
                preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGTERM),
            )
        self._children[str(child.pid)] = child
        return str(child.pid)

    def poll(
        self, outputs: Mapping[str, Path], tick: Callable[[], None], beside: Collection[str] = ()
    ) -> dict[str, JobState]:
        states = {job: _state_for(child.poll()) for job, child in self._children.items()}
        self._children = {
            job: c for job, c in self._children.items() if job in outputs or c.returncode is None
        }
        return states

    def cancel(self, jobs: Collection[str], signal_number: int) -> bool:
        for job in jobs:
            self._children[job].send_signal(signal_number)
        return True

    def own_job(self) -> tuple[str, int]:
        return str(os.getpid()), 0


def _state_for(code: int | None) -> JobState:
    if not code:
        return JobState("running" if code is None else "completed")
    return JobState("failed", f"exit code {code}" if code > 0 else f"killed by signal {-code}")
