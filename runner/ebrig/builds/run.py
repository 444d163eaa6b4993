"""What a run opens once. The modules that chain the steps hand each step the parts that it uses."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self
from uuid import uuid4

from ebrig.builds.finished_run import FinishedRun
from ebrig.builds.image_supply import ImageSupply
from ebrig.builds.journal import Journal
from ebrig.builds.monitor import Monitor
from ebrig.builds.resolve import checks
from ebrig.builds.resolve.provenance import Provenance
from ebrig.builds.resolve.step import Resolver
from ebrig.builds.workspace import Workspace
from ebrig.cache.builds import BuildCache
from ebrig.cache.remote.remotes import RemoteCaches
from ebrig.core.errors import UsageError
from ebrig.core.files import outputs
from ebrig.core.files.publishing import sharing
from ebrig.core.process import Watchdog
from ebrig.core.progress import Progress
from ebrig.core.report import Report
from ebrig.core.request import BuildRequest
from ebrig.core.run_directory import RunDirectory
from ebrig.core.secrets import secrets_of, without_secrets
from ebrig.core.settings import cache_directory
from ebrig.easybuild import arguments, configuration
from ebrig.engines import leftovers
from ebrig.images.pinned import with_pins
from ebrig.reports import stored


class Run:
    """Making one checks the request, and raises UsageError with nothing left behind."""

    def __init__(
        self,
        request: BuildRequest,
        progress: Progress,
        watchdog: Watchdog | None = None,
        directory: RunDirectory | None = None,
    ) -> None:
        """A job joins its run's `directory`."""
        self.request, self.progress = request, progress
        self.options = checks.with_stack_layout(request)
        self.source = with_pins(checks.check(self.options), self.options, request.pins)
        variables = checks.variables(self.options)
        words = list(map(str, configuration.shared_by(request)))
        self.secrets = secrets_of(self.options, variables, arguments.secrets_among(words))
        self.watchdog = watchdog or Watchdog(self.options.timeout)
        self.cache = BuildCache(cache_directory(self.options))
        self.remotes = RemoteCaches(self.options, self.watchdog)
        self.resumed = FinishedRun(request.resume, "resume") if request.resume else None
        self.directory = directory or RunDirectory.claim(
            self.options.out, f"{_subject(request)}-{self.source.name}"
        )
        self.journal = Journal(self.directory.path, self.secrets)
        self.provenance = Provenance(without_secrets(request), self.directory, self.source)
        self.keeps_inputs = True
        self.workspace = Workspace(self.directory, self.cache, self.secrets)
        self.monitor = Monitor(progress, self.watchdog, self.provenance.warnings)
        settled = request.replace(options=self.options)
        self.images = ImageSupply(self.source, self.remotes, settled, self.directory, self.monitor)
        self.resolver = Resolver(settled, self.images, self.workspace, self.monitor, self.provenance)

    @classmethod
    def without_report(
        cls, request: BuildRequest, purpose: str, progress: Progress, watchdog: Watchdog | None = None
    ) -> Self:
        """Unless --out is given, its logs go to the cache directory."""
        cache = cache_directory(request.options)
        out = request.options.out or cache / "logs" / f"{purpose}-{uuid4().hex[:8]}"
        with sharing(cache):
            run = cls(request.with_options(out=out), progress, watchdog=watchdog)
        run.keeps_inputs = bool(request.options.out)
        return run

    @contextmanager
    def reporting(self) -> Iterator[Self]:
        """For a run that ends with `save`."""
        with self.watchdog.catching_signals(), self.journal.kept():
            try:
                yield self
            except UsageError:
                self.directory.release()
                raise

    def save(self, report: Report) -> Report:
        stored.conclude(report, self.directory)
        return report

    @contextmanager
    def using_cache(self) -> Iterator[None]:
        leftovers.clear(self.options)
        with sharing(self.cache.directory), self.workspace.resources:
            outputs.mark_cache(self.cache.directory)
            yield


def _subject(request: BuildRequest) -> str:
    if request.easyconfigs:
        return Path(request.easyconfigs[0]).name.removesuffix(".eb")
    changes = [each for each in arguments.parse(request.eb_args) if each.name in ("from-pr", "from-commit")]
    return f"{changes[0].name[5:]}{str(changes[0].value).partition('@')[0][:12]}" if changes else "easystack"
