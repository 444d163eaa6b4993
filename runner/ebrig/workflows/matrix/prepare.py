"""Gathering into the cache, on a connected host, what cells need in order to run with no network."""

from collections.abc import Iterator, Sequence
from uuid import uuid4

from ebrig.builds.graph import Graph
from ebrig.builds.staging import Stage
from ebrig.cache.sources import KeptSources
from ebrig.config import cache_directory
from ebrig.config.settings import BASE_CHOICES
from ebrig.easybuild import arguments
from ebrig.errors import HostError, UsageError
from ebrig.host import emulation, machine
from ebrig.model.matrix import Cell
from ebrig.model.plan import BuildPlan, Node
from ebrig.model.progress import PhasesOnly, Progress
from ebrig.model.report import Finding
from ebrig.model.request import BuildRequest
from ebrig.process import Watchdog
from ebrig.store.publishing import sharing
from ebrig.workflows.run import Run

# These are about the node that builds, and change nothing of what is needed.
_OF_THE_NODE = dict.fromkeys(["gpus", "optarch", "compile_for", "timeout", "jobs"])


def prepare(cells: Sequence[Cell], progress: Progress, watchdog: Watchdog) -> Iterator[Finding]:
    """Yields what could not be gathered."""
    native = {
        cell.request.options.os: cell for cell in cells if cell.request.options.arch == machine.architecture()
    }
    done: set[BuildRequest] = set()
    for cell in cells:
        request = cell.with_options(**_OF_THE_NODE).request
        if not cell.obstacle and request not in done:
            done.add(request)
            progress.phase(f"Preparing {cell.name}")
            preparation = _Preparation(progress, watchdog)
            for finding in preparation.of(request, native.get(request.options.os, cell)):
                yield finding.model_copy(update={"message": f"{cell.name}: {finding.message}"})


class _Preparation(PhasesOnly):
    """Shows no warnings: they would be about this host, not the one that builds."""

    def __init__(self, progress: Progress, watchdog: Watchdog) -> None:
        super().__init__(progress)
        self._watchdog = watchdog

    def of(self, request: BuildRequest, native: Cell) -> list[Finding]:
        """`native` is a cell of the same OS that this host can run, if there is one."""
        arch = str(request.options.arch)
        if arch == machine.architecture():
            return self._gather(request)
        base = {name: getattr(native.request.options, name) for name in BASE_CHOICES}
        here = request.options.model_copy(update={"arch": machine.architecture(), **base})
        lacking = self._gather(request.model_copy(update={"options": here}), declared_arch=arch)
        try:
            emulation.check(arch)
        except HostError as error:
            message = f"its image was not made. {error.message}"
            advice = f"Its job will make it, unless ebrig image load has brought it. {error.remedy}"
            return [*lacking, Finding(kind=error.kind, message=message, advice=advice)]
        return lacking + self._gather(request, with_sources=False)

    def _gather(
        self, request: BuildRequest, declared_arch: str | None = None, with_sources: bool = True
    ) -> list[Finding]:
        cache = cache_directory(request.options)
        options = request.options.model_copy(update={"out": cache / "logs" / f"prepare-{uuid4().hex[:8]}"})
        try:
            with sharing(cache):
                run = Run(request.model_copy(update={"options": options}), self)
        except UsageError as error:
            return [Finding.of(error)]
        run.watchdog = self._watchdog
        lacking: list[Finding] = []
        try:
            with run.underway():
                bench, setup, plan = run.prepare(declared_arch)
                nodes = list(_lacking_files(plan, run.stage, KeptSources(cache))) if with_sources else []
                if options.offline and nodes:
                    blockers = (finding for node in plan.nodes for finding in node.blockers)
                    return [finding for finding in blockers if finding.kind == "download"]
                if nodes:
                    self.phase(f"Fetching the sources of {', '.join(node.easyconfig for node in nodes)}")
                for _, outcome in Graph(bench, setup, BuildPlan(nodes=nodes)).build():
                    if outcome.build.status == "failed":
                        advice = f"The logs are in {run.directory.path}."
                        lacking += [f.model_copy(update={"advice": advice}) for f in outcome.findings[:1]]
        except (UsageError, HostError) as error:
            lacking.append(Finding.of(error))
        finally:
            if not lacking:  # else the findings name its logs
                run.directory.release()
        return lacking


def _lacking_files(plan: BuildPlan, stage: Stage, kept: KeptSources) -> Iterator[Node]:
    """Also those that are cached here, as a node with another CPU builds them again."""
    for node in plan.nodes:
        names = kept.names(node)
        absent = [
            f for f in node.files if not stage.copies_of(node, f) and f.name.rpartition("/")[2] not in names
        ]
        if absent and not node.stack and not node.problem:
            words = [*arguments.without(node.arguments, [*arguments.HALTING, *arguments.FETCHING]), "--fetch"]
            yield node.model_copy(
                update={"arguments": words, "dependencies": [], "blockers": [], "cached": False}
            )
