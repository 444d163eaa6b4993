"""Cells as processes of this host, so that none can take another down with it."""

import ctypes
import os
import re
import signal
import subprocess
import time
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from ebrig.builds import handover
from ebrig.core.errors import Interrupted
from ebrig.core.host import machine
from ebrig.core.process import TICK_SECONDS
from ebrig.core.report import Finding
from ebrig.matrix.cell import Cell, ExecutionOptions
from ebrig.matrix.executors import cell_command
from ebrig.matrix.executors.base import CellExecutor, Ended
from ebrig.matrix.executors.cell_command import CellEnding
from ebrig.matrix.expansion import Matrix

_GRACE_SECONDS = 8
_PR_SET_PDEATHSIG = 1


@dataclass
class _Child:
    cell: Cell
    process: subprocess.Popen[bytes]
    shown: int = 0  # bytes of its log


class LocalExecutor(CellExecutor):
    def start(self, matrix: Matrix, cells: Sequence[Cell], execution: ExecutionOptions) -> Ended:
        """If interrupted, raises after those that were running."""
        jobs = cells[0].request.options.jobs if cells else None
        at_once = min(jobs or machine.runs_that_fit(), len(cells))
        waiting = deque(cell.with_options(jobs=jobs // at_once) if jobs else cell for cell in cells)
        running: list[_Child] = []
        try:
            while waiting or running:
                self.watchdog.check()
                while waiting and len(running) < at_once:
                    running.append(self._start(waiting.popleft(), execution.verbose))
                time.sleep(TICK_SECONDS)
                for child in list(running):
                    code = child.process.poll()
                    self._show(child)
                    if code is not None:
                        running.remove(child)
                        how = f"exited with {code}" if code >= 0 else f"was killed by signal {-code}"
                        yield (
                            child.cell,
                            cell_command.without_report(self.directory.log(child.cell), f"It {how}"),
                        )
        except Interrupted as error:
            _stop(running, error.signal_number)
            for child in running:
                yield child.cell, CellEnding("interrupted", Finding.of(error))
            raise
        finally:
            _stop(running, signal.SIGTERM)

    def _start(self, cell: Cell, verbose: bool) -> _Child:
        prctl = ctypes.CDLL(None).prctl
        verb, *words = cell_command.words(cell, self.directory.run(cell))
        with self.directory.log(cell).open("wb") as log:
            process = subprocess.Popen(
                [*handover.THIS_EBRIG, verb, *["--verbose"] * verbose, *words],
                env=handover.environment(cell.request) | cell_command.marks(self.matrix_file),
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=log,
                start_new_session=True,
                # Should this process be killed, its builds stop and write their reports.
                preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGTERM),
            )
        self.progress.started(cell.name)
        return _Child(cell, process)

    def _show(self, child: _Child) -> None:
        with self.directory.log(child.cell).open("rb") as log:
            log.seek(child.shown)
            news = log.read()
        news = news[: news.rfind(b"\n") + 1]
        child.shown += len(news)
        for line in news.decode(errors="replace").splitlines():
            self.progress.says(child.cell.name, re.sub(r" \(at [\w ]+\)", "", line, count=1))


def _stop(children: Sequence[_Child], signal_number: int) -> None:
    deadline = time.monotonic() + _GRACE_SECONDS
    for child in children:
        child.process.send_signal(signal_number)
    for child in children:
        try:
            child.process.wait(max(0, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            with suppress(ProcessLookupError):
                os.killpg(child.process.pid, signal.SIGKILL)
            child.process.wait()
