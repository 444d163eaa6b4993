"""Cells as jobs of Slurm."""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from ebrig import templating
from ebrig.config.sites import JobSettings
from ebrig.errors import HostError, Interrupted, TimedOut
from ebrig.executors import command, slurm_queue
from ebrig.executors.command import Ending
from ebrig.executors.slurm_queue import JobState
from ebrig.host import machine
from ebrig.model.jobs import SlurmJob
from ebrig.model.matrix import Cell, CellProgress
from ebrig.model.report import Finding
from ebrig.process import TICK_SECONDS, Watchdog
from ebrig.runs.directory import REPORT
from ebrig.runs.matrix import MatrixDirectory

_FIRST_PAUSE, _LONGEST_PAUSE = 2.0, 60.0
_MOST_SILENCES = 10
_GRACE_SECONDS = 5
_FILES_LAG_SECONDS = 60  # a shared filesystem may show a node's files this late
_AGAIN = "Run it again with --resume."
_CUT_SHORT: dict[str, tuple[Literal["error", "interrupted"], str, str, str]] = {
    "CANCELLED": ("interrupted", "cancelled", "was cancelled", _AGAIN),
    "PREEMPTED": ("interrupted", "cancelled", "was preempted by another job", _AGAIN),
    "TIMEOUT": (
        "interrupted",
        "timeout",
        "reached its time limit",
        "Raise time under [slurm], and --resume.",
    ),
    "DEADLINE": ("interrupted", "timeout", "could not end before its deadline", _AGAIN),
    "NODE_FAIL": ("error", "node-failure", "lost its node", _AGAIN),
    "BOOT_FAIL": ("error", "node-failure", "got a node that did not boot", _AGAIN),
}


@dataclass
class Slurm:
    directory: MatrixDirectory
    progress: CellProgress
    watchdog: Watchdog
    states: dict[str, JobState] = field(default_factory=dict)  # as last seen, by the cell's name
    _ended_at: dict[str, float] = field(default_factory=dict)

    def submit(self, cell: Cell, settings: JobSettings[SlurmJob], matrix_file: Path | None) -> None:
        """Gives the cell its job."""
        options = cell.request.options
        job = settings.of(str(options.arch), bool(options.gpus))
        # This host's Python cannot run on a node of another architecture.
        usual = command.THIS_EBRIG if options.arch == machine.architecture() else ("ebrig",)
        sbatch_options = [f"--job-name=ebrig-{cell.name}", *job.sbatch_options(options.gpus)]

        def script(cell: Cell) -> str:
            return templating.render(
                "slurm/job.sh.j2",
                sbatch_options=sbatch_options,
                before_script=job.before_script,
                variables=command.marks(matrix_file),
                words=[*(job.command or usual), *command.words(cell, self.directory.run(cell))],
            )

        public = cell.model_copy(update={"request": command.masked(cell.request)})
        self.directory.script(cell).write_text(script(public), encoding="utf-8", errors="surrogateescape")
        log = self.directory.log(cell)
        cell.job = slurm_queue.submit(script(cell), sbatch_options, log, command.environment(cell))
        self.states[cell.name] = JobState("PENDING")
        self.progress.phase(f"{cell.name}: submitted as job {cell.job}")

    def look(self, cells: Sequence[Cell], watchdog: Watchdog | None = None) -> list[tuple[Cell, Ending]]:
        """Asks Slurm once, and returns those whose jobs have ended."""
        logs = {str(cell.job): self.directory.log(cell) for cell in cells}
        states = slurm_queue.states(logs, (watchdog or self.watchdog).check) if cells else {}
        for cell in cells:
            self._note(cell, states[str(cell.job)])
        return [(cell, self._ending(cell)) for cell in cells if self._is_over(cell)]

    def follow(self, cells: Sequence[Cell]) -> Iterator[tuple[Cell, Ending]]:
        """Yields each as it ends."""
        active = {cell.name: cell for cell in cells}
        pause, silences = _FIRST_PAUSE, 0
        while active:
            try:
                ended, silences = self.look(list(active.values())), 0
            except HostError as error:
                ended, silences = [], silences + 1
                if silences == _MOST_SILENCES:
                    error.remedy = (
                        f"The jobs go on. Later, run: ebrig matrix --collect --out {self.directory.path}"
                    )
                    raise
                self.progress.phase(f"{error.message} Asking again.")
            for cell, ending in ended:
                del active[cell.name]
                yield cell, ending
            pause = (
                _FIRST_PAUSE if self._wait(list(active.values()), pause) else min(pause * 1.5, _LONGEST_PAUSE)
            )

    def cancel(self, cells: Sequence[Cell], reason: Interrupted) -> Iterator[tuple[Cell, Ending]]:
        """Yields each that is known to have stopped. The others are left for --collect."""
        if not cells:
            return
        patience = Watchdog(_GRACE_SECONDS)
        jobs = [str(cell.job) for cell in cells]
        self.progress.phase(f"{reason.message} Cancelling the jobs")
        if not slurm_queue.cancel(jobs):
            advice = f"Check them with squeue, and run: scancel {' '.join(jobs)}"
            self.progress.warning(Finding(kind="slurm", message="scancel failed.", advice=advice))
        with suppress(HostError, TimedOut):
            while cells := [cell for cell in cells if cell.job]:
                patience.check()
                time.sleep(1)
                yield from self.look(cells, patience)

    def _wait(self, cells: Sequence[Cell], seconds: float) -> bool:
        """Returns early, and true, if a report appears: looking at files costs Slurm nothing."""
        unreported = [cell for cell in cells if not self._has_report(cell)]
        ticks_a_look = round(_FIRST_PAUSE / TICK_SECONDS)
        for tick in range(1, round(seconds / TICK_SECONDS) + 1) if cells else ():
            self.watchdog.check()
            time.sleep(TICK_SECONDS)
            if tick % ticks_a_look == 0 and any(map(self._has_report, unreported)):
                return True
        return False

    def _note(self, cell: Cell, state: JobState) -> None:
        if state != self.states.get(cell.name) and not state.has_ended:
            said = f"job {cell.job} is {state.name.lower()}" + (f" ({state.detail})" if state.detail else "")
            if state.name == "PENDING":
                self.progress.phase(f"{cell.name}: {said}")
            else:
                self.progress.says(cell, said)
        self.states[cell.name] = state

    def _has_report(self, cell: Cell) -> bool:
        return os.path.exists(self.directory.run(cell) / REPORT)

    def _is_over(self, cell: Cell) -> bool:
        state = self.states[cell.name]
        if state.name in ("COMPLETED", "FAILED") and not self._has_report(cell):
            since = self._ended_at.setdefault(cell.name, time.monotonic())
            is_due = state.name == "COMPLETED" or state.detail == "NonZeroExitCode"
            may_come = is_due and cell.name in os.listdir(self.directory.path)
            return not may_come or time.monotonic() - since > _FILES_LAG_SECONDS
        return state.has_ended

    def _ending(self, cell: Cell) -> Ending:
        state, job = self.states[cell.name].name, f"Slurm job {cell.job}"
        if state in _CUT_SHORT:
            status, kind, what, advice = _CUT_SHORT[state]
            cause = Finding(kind=kind, message=f"{job} {what} ({state}).", advice=advice)
            return Ending(status, cause, is_from_outside=True)
        how = (
            "has ended, Slurm no longer knows how" if state == slurm_queue.FORGOTTEN else f"ended as {state}"
        )
        return command.without_report(self.directory.log(cell), f"{job} {how}")
