"""Cells as jobs of Slurm."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property

from ebrig.builds import handover
from ebrig.builds.cluster.command import leaving_jobs_on_error
from ebrig.builds.cluster.recording import preferring_apptainer
from ebrig.core.errors import HostError, Interrupted
from ebrig.core.host import machine
from ebrig.core.report import Finding
from ebrig.core.run_directory import REPORT
from ebrig.core.settings import matrix_cell
from ebrig.matrix.cell import Cell, ExecutionOptions
from ebrig.matrix.executors import cell_command
from ebrig.matrix.executors.base import CellExecutor, Ended
from ebrig.matrix.executors.cell_command import CellEnding
from ebrig.matrix.expansion import Matrix
from ebrig.matrix.prepare import prepare
from ebrig.slurm import jobs, queue
from ebrig.slurm.job_settings import SlurmJob
from ebrig.slurm.jobs import Job, JobWatcher


def prefer_apptainer(cells: Sequence[Cell]) -> None:
    for cell in cells:
        cell.request = preferring_apptainer(cell.request)


class SlurmExecutor(CellExecutor):
    @classmethod
    def check(cls, cells: Sequence[Cell], execution: ExecutionOptions) -> None:
        queue.check_available()
        prefer_apptainer(cells)

    def start(
        self, matrix: Matrix, cells: Sequence[Cell], execution: ExecutionOptions
    ) -> Iterator[tuple[Cell, CellEnding | None]]:
        with matrix_cell.applying(cell_command.marks(self.matrix_file)):
            for finding in prepare(cells if execution.prepare else [], self.progress.whole, self.watchdog):
                self.progress.whole.warning(finding)
        for cell in cells:
            self.watchdog.check()
            try:
                self._submit(
                    cell,
                    matrix.slurm.of(str(cell.request.options.arch), bool(cell.request.options.demanded_gpus)),
                )
                yield cell, None
            except HostError as error:
                yield cell, CellEnding("error", Finding.of(error))

    def look(self, cells: Sequence[Cell], until_cancelled: bool) -> Ended:
        while cells := [cell for cell in cells if cell.job]:
            yield from self._ended(cells, self._watcher.look)
            states = [self._watcher.states[cell.name].name for cell in cells if cell.job]
            if not (until_cancelled and "COMPLETING" in states):
                return
            time.sleep(2)

    def follow(self, cells: Sequence[Cell]) -> Ended:
        with leaving_jobs_on_error(self.directory.path, "matrix"):
            yield from self._ended(cells, self._watcher.follow)

    def cancel(self, cells: Sequence[Cell], reason: Interrupted) -> Ended:
        self.progress.whole.phase(f"{reason.message} Cancelling the jobs")
        return self._ended(cells, self._watcher.cancel)

    def pending(self) -> set[str]:
        return {name for name, state in self._watcher.states.items() if state.name == "PENDING"}

    @cached_property
    def _watcher(self) -> JobWatcher:
        return JobWatcher(
            self.progress.whole, self.watchdog, lambda job, text: self.progress.says(job.name, text)
        )

    def _submit(self, cell: Cell, settings: SlurmJob) -> None:
        # This host's Python cannot run on a node of another architecture.
        usual = handover.THIS_EBRIG if cell.request.options.arch == machine.architecture() else ("ebrig",)
        options = [
            f"--job-name=ebrig-{cell.name}",
            *settings.sbatch_options(cell.request.options.demanded_gpus),
        ]
        options.append("--no-requeue")  # a job that ran again would find its run directory taken

        def script(cell: Cell) -> str:
            words = [*(settings.command or usual), *cell_command.words(cell, self.directory.run(cell))]
            return jobs.script(words, options, settings.before_script, cell_command.marks(self.matrix_file))

        public = cell.replace(request=handover.masked(cell.request))
        self.directory.script(cell).write_text(script(public), encoding="utf-8", errors="surrogateescape")
        cell.job = queue.submit(
            script(cell), options, self.directory.log(cell), handover.environment(cell.request)
        )
        self._watcher.states[cell.name] = queue.JobState("PENDING")
        self.progress.whole.phase(f"{cell.name}: submitted as job {cell.job}")

    def _ended(self, cells: Sequence[Cell], watch: Callable[[Sequence[Job]], Iterable[Job]]) -> Ended:
        queue.check_available()
        by_job = {
            Job(str(c.job), c.name, self.directory.log(c), self.directory.run(c) / REPORT): c for c in cells
        }
        for job in watch(list(by_job)):
            yield by_job[job], _ending(job, self._watcher.states[job.name].name)


def _ending(job: Job, state: str) -> CellEnding:
    if state in jobs.ENDED_BY_SLURM:
        status, kind, what, advice = jobs.ENDED_BY_SLURM[state]
        cause = Finding(kind=kind, message=f"Slurm job {job.id} {what} ({state}).", advice=advice)
        return CellEnding(status, cause, is_from_outside=True)
    how = (
        "has ended in a way that Slurm no longer remembers"
        if state == queue.FORGOTTEN
        else f"ended as {state}"
    )
    return cell_command.without_report(job.log, f"Slurm job {job.id} {how}")
