"""Pushing entries with their images, for `--push` and for `ebrig cache push`."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ebrig.builds.finished_run import FinishedRun
from ebrig.builds.remote.images import ImageTransfer
from ebrig.cache.builds import BuildCache
from ebrig.cache.entry import Entry
from ebrig.cache.remote import entries
from ebrig.cache.remote.faults import RemoteFault
from ebrig.cache.remote.remotes import RemoteCaches
from ebrig.cache.remote.statement import ImageDescription
from ebrig.core.errors import HostError
from ebrig.core.files.publishing import sharing
from ebrig.core.process import Watch, Watchdog
from ebrig.core.progress import Progress
from ebrig.core.report import Finding
from ebrig.core.request import Options
from ebrig.core.settings import cache_directory
from ebrig.engines import Engine
from ebrig.images.commands import connect


@dataclass
class Pusher:
    remotes: RemoteCaches
    options: Options
    engine: Callable[[], Engine]
    progress: Progress
    watchdog: Watchdog
    pushed: list[str] = field(default_factory=list)  # keys, and the references of images
    already_there: list[str] = field(default_factory=list)
    _withheld: dict[str, str] = field(default_factory=dict)  # each software, with the reason
    _seen: set[str] = field(default_factory=set)

    @property
    def url(self) -> str:
        assert self.remotes.destination
        return self.remotes.destination.url

    def push_image(self, image: ImageDescription) -> None:
        if image.id in self._seen:
            return
        replaces = self.options.own_image and image.name not in self._seen
        self._seen |= {image.id, image.name}
        watch = Watch(self.progress.log, self.watchdog.check_signals)
        with self.remotes.push_faults.noting(self.url, "the image"):
            try:
                engine = self.engine()
            except HostError as error:
                raise RemoteFault(error.message.removesuffix(".")) from None
            transfer = ImageTransfer(self.remotes, engine, cache_directory(self.options), watch)
            self._note(image.reference, transfer.push(image, replaces))

    def push_entry(self, entry: Entry) -> None:
        if not (record := entry.record) or entry.key in self._seen:
            return
        self._seen.add(entry.key)
        if record.licence and not entries.is_named(entry, self.options.push_licensed):
            self._withheld[str(record.software)] = record.licence
            return
        with self.remotes.push_faults.noting(self.url, record.build.easyconfig):
            self._note(entry.key, entries.push(self.remotes, entry))

    def findings(self) -> list[Finding]:
        withheld = Finding(
            kind="licence",
            message=f"{', '.join(self._withheld)} may not be free to redistribute, and was not pushed.",
            evidence=[f"{software}: {reason}" for software, reason in self._withheld.items()],
            advice="If the licence allows it, add "
            + " ".join(f"--push-licensed {software}" for software in self._withheld),
        )
        return [*self.remotes.push_faults.new_findings(), *[withheld] * bool(self._withheld)]

    def _note(self, name: str, was_pushed: bool) -> None:
        (self.pushed if was_pushed else self.already_there).append(name)
        if was_pushed:
            self.progress.phase(f"Pushed {name}")


def push_command(folder: Path | None, options: Options, progress: Progress) -> dict[str, Any]:
    """The entries of one run, or all that the cache has."""
    run = FinishedRun(folder, "push") if folder else None
    # Not the run's cache directory: a run may be a stranger's, and what is pushed gets signed.
    if run and options.engine == "auto":
        options = options.replace(engine=run.options.engine)
    options, watchdog = options.replace(push=True, no_cache=False), Watchdog()
    cache = BuildCache(cache_directory(options))
    with watchdog.catching_signals():
        chosen = _entries_of(run, cache) if run else cache.entries()
        pusher = push_all(chosen, options, progress, watchdog)
    for name in _pruned(run, cache) if run else []:
        with pusher.remotes.push_faults.noting(pusher.url, name):
            raise RemoteFault(f"it is not in the cache {cache.directory}")
    return {
        "remote_cache": pusher.url,
        "pushed": pusher.pushed,
        "already_there": pusher.already_there,
        "findings": pusher.findings(),
    }


def push_all(chosen: Sequence[Entry], options: Options, progress: Progress, watchdog: Watchdog) -> Pusher:
    cache = BuildCache(cache_directory(options))
    pusher = Pusher(RemoteCaches(options, watchdog), options, lambda: connect(options), progress, watchdog)
    with sharing(cache.directory), cache.using((entry.key for entry in chosen), watchdog.check):
        # The newest first, so that their image is the one that other hosts take.
        records = [(entry, entry.record) for entry in chosen if entry.record]
        for entry, record in sorted(records, key=lambda pair: pair[1].created, reverse=True):
            for image in record.images:
                pusher.push_image(image)
            pusher.push_entry(entry)
    return pusher


def _entries_of(run: FinishedRun, cache: BuildCache) -> list[Entry]:
    builds = [
        (node, build) for node in run.plan.nodes if (build := run.builds.get(node.id)) and not node.stack
    ]
    keys = [build.cache_key or node.key for node, build in builds if build.status in ("built", "cached")]
    return [cache.entry(Path(key).name) for key in keys]


def _pruned(run: FinishedRun, cache: BuildCache) -> list[str]:
    builds = [build for build in run.report.builds if build.cache_key]
    return [build.easyconfig for build in builds if not cache.entry(Path(str(build.cache_key)).name).record]
