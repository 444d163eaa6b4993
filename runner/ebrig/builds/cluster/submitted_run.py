"""The run directory of a run that is in a batch system's hands."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Self

from ebrig.builds.cluster.records import PartResult, PlannedRun, Submission
from ebrig.builds.execute.outcome import Outcome, cached_outcome
from ebrig.builds.run import Run
from ebrig.cache.builds import BuildCache
from ebrig.core.plan import KeyedNode
from ebrig.core.process import Watchdog
from ebrig.core.progress import Progress
from ebrig.core.run_directory import JOBS, RunDirectory, read_record
from ebrig.core.settings import cache_directory
from ebrig.jobs import handover
from ebrig.jobs.graph import JobGraph
from ebrig.jobs.job import PLANNING

SUBMISSION, PLANNED = "submission.json", "planned.json"


class SubmittedRun:
    def __init__(self, graph: JobGraph) -> None:
        self.graph, self.directory = graph, RunDirectory(graph.folder.parent)
        self.submission = read_record(Submission, graph.folder / SUBMISSION)
        self.request = graph.job(PLANNING).request
        self.secrets = handover.secrets_in(self.request)
        self.cache = BuildCache(cache_directory(self.request.options))
        self.inputs = graph.folder / "inputs"
        self._planned: PlannedRun | None = None

    @classmethod
    def at(cls, path: Path, environment: Mapping[str, str] = os.environ) -> Self | None:
        return cls(JobGraph(path / JOBS, environment)) if os.path.isfile(path / JOBS / SUBMISSION) else None

    def join(self, progress: Progress, watchdog: Watchdog) -> Run:
        image = planned.outline.image if (planned := self.planned()) else self.request.earlier_image
        run = Run(self.request.replace(earlier_image=image), progress, watchdog, self.directory)
        run.provenance.started = self.graph.record.time
        return run

    def planned(self) -> PlannedRun | None:
        # Listing a folder makes a shared filesystem look again.
        if not self._planned and PLANNED in os.listdir(self.graph.folder):
            self._planned = read_record(PlannedRun, self.graph.folder / PLANNED)
        return self._planned

    def result(self, name: str) -> PartResult | None:
        return self.graph.result(name, PartResult)

    def outcome(self, node: KeyedNode) -> Outcome | None:
        """From its own job, or else from the cache, where the job of another run has left it."""
        if (result := self.result(node.name)) and result.build:
            return result.outcome(node)
        return cached_outcome(self.cache, node) if node.decision.shortcut else None
