"""What a run opens once, and hands to each step."""

import re
import threading
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self
from uuid import uuid4

from ebrig.builds.finished_run import FinishedRun
from ebrig.builds.journal import Journal
from ebrig.builds.remote import images as remote_images
from ebrig.builds.report import Provenance
from ebrig.builds.resolve import checks
from ebrig.cache.builds import BuildCache
from ebrig.cache.remote.remotes import RemoteCaches
from ebrig.cache.remote.statement import REFERENCE, ImageDescription
from ebrig.core.container import Image
from ebrig.core.errors import UsageError
from ebrig.core.files import outputs
from ebrig.core.files.publishing import scratch_folder, sharing, write_atomically
from ebrig.core.log import Log
from ebrig.core.model import Model
from ebrig.core.process import Watch, Watchdog
from ebrig.core.progress import Progress
from ebrig.core.report import Finding, Report
from ebrig.core.request import BuildRequest
from ebrig.core.run_directory import RunDirectory
from ebrig.core.secrets import secrets_of, without_secrets
from ebrig.core.settings import cache_directory
from ebrig.easybuild import arguments
from ebrig.engines import Engine, leftovers
from ebrig.images import commands as images
from ebrig.images.source import ImageSource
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
        self.source = checks.check(self.options)
        self.variables = checks.variables(self.options)
        self.secrets = secrets_of(self.options, self.variables, arguments.secrets_among(request.eb_args))
        self.watchdog = watchdog or Watchdog(self.options.timeout)
        self.cache = BuildCache(cache_directory(self.options))
        self.remotes = RemoteCaches(self.options, self.watchdog)
        self.images: dict[str, ImageDescription] = {}  # those in use that can travel, by their digests
        self.resumed = FinishedRun(request.resume, "resume") if request.resume else None
        self.directory = directory or RunDirectory.claim(
            self.options.out, f"{_subject(request)}-{self.source.name}"
        )
        self.journal = Journal(self.directory.path, self.secrets)
        self.provenance = Provenance(without_secrets(request), self.directory, self.source)
        self.keeps_inputs = True
        self._warning = threading.Lock()
        self.resources = ExitStack()  # released when `using_cache` ends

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
        with sharing(self.cache.directory), self.resources:
            outputs.mark_cache(self.cache.directory)
            yield

    @cached_property
    def scratch(self) -> Path:
        folder = self.resources.enter_context(scratch_folder(self.cache.directory / "work"))
        outputs.mark_cache(self.cache.directory)  # it may be new
        return folder

    @property
    def watch(self) -> Watch:
        return Watch(self.progress.log, self.watchdog.check)

    def ensure_image(self, engine: Engine, source: ImageSource, at_hand: Image | None = None) -> Image:
        name, theirs = source.remote_name(), self.request.theirs
        with Log(self.directory.log("image"), images.proxy_secrets(self.options), self.progress.log) as log:
            if name and not at_hand and not self.options.own_image:
                where = self.cache.directory, self.progress, Watch(log.write, self.watchdog.check)
                at_hand = remote_images.pull(
                    self.remotes, engine, name, theirs.image_id if theirs else None, *where
                )
                self.warn(self.remotes.pull_faults.new_findings())
            image = at_hand or images.ensure(engine, source, self.options, log, self.progress, self.watchdog)
        # An image that was loaded from a file may bear any name.
        if name and re.fullmatch(REFERENCE, image.reference):
            self.images[image.digest] = remote_images.describe(name, image)
        return image

    def note(self, **facts: Any) -> None:
        """The report names these even if the step that found them then fails."""
        self.provenance = replace(self.provenance, **facts)

    def warn(self, findings: Iterable[Finding]) -> None:
        for finding in findings:
            with self._warning:  # builds warn from their threads
                self.note(warnings=(*self.provenance.warnings, finding))
            self.progress.warning(finding)

    def write(self, name: str, record: Model) -> None:
        text = self.secrets.mask_model(record).model_dump_json(indent=2)
        write_atomically(self.directory.path / name, text + "\n")


def _subject(request: BuildRequest) -> str:
    if request.easyconfigs:
        return Path(request.easyconfigs[0]).name.removesuffix(".eb")
    changes = [each for each in arguments.parse(request.eb_args) if each.name in ("from-pr", "from-commit")]
    return f"{changes[0].name[5:]}{str(changes[0].value).partition('@')[0][:12]}" if changes else "easystack"
