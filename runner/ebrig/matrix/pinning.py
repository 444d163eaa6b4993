"""Fetching EasyBuild and pull requests once, so that every cell tests the same commits."""

import functools
import time
from collections.abc import Sequence
from pathlib import Path

from ebrig.builds.resolve.checkouts import Checkouts
from ebrig.builds.resolve.checks import check_paths, variables
from ebrig.builds.resolve.easyconfigs import EasyconfigFinder
from ebrig.cache.remote.remotes import RemoteCaches
from ebrig.core.errors import GitError, HostError, UsageError
from ebrig.core.files.publishing import scratch_in_cache
from ebrig.core.process import Watch, Watchdog
from ebrig.core.progress import Progress
from ebrig.core.report import Finding
from ebrig.core.request import BuildRequest, Options
from ebrig.core.run_directory import RunDirectory
from ebrig.core.settings import cache_directory
from ebrig.easybuild import arguments, easystack, releases
from ebrig.matrix.cell import Cell

_OF_GIT = ("proxy", "github_url", "github_account", "git_mirror")
_OF_FETCHING = ("easybuild", "robot_path", "easystack_entry", "mount", "cache_dir", *_OF_GIT)


def pin(cells: Sequence[Cell], file: Path | None, progress: Progress, watchdog: Watchdog) -> None:
    """Raises UsageError for a wrong path or name. What cannot be fetched becomes its cells' obstacle."""
    started, file = time.time(), file if file and file.is_file() else None
    for cell in cells:
        check_paths(cell.request.options)
        variables(cell.request.options)
        RemoteCaches(cell.request.options, watchdog)
    alike: dict[BuildRequest, list[Cell]] = {}
    for cell in cells:
        if not cell.obstacle:
            options = Options.model_construct(**{n: getattr(cell.request.options, n) for n in _OF_FETCHING})
            alike.setdefault(cell.request.replace(options=options), []).append(cell)
    watch = Watch(progress.log, watchdog.check)
    known: dict[tuple[str, ...], tuple[str, ...]] = {}  # someone may push between two fetches
    for request, group in alike.items():
        try:
            words = known.get(request.eb_args, request.eb_args)
            pinned = _pinned_somehow(request.replace(eb_args=words), progress, watch)
            if not any(name.endswith(easystack.SUFFIXES) for name in request.easyconfigs):
                known[request.eb_args] = pinned.eb_args
        except HostError as error:
            for cell in group:
                cell.obstacle = Finding.of(error)
            continue
        for cell in group:
            options = cell.request.options.replace(
                easybuild=pinned.options.easybuild,
                settings_file=file,
                fetched_since=started,
                fetched_refs=pinned.options.fetched_refs,
            )
            cell.request = pinned.replace(options=options)


def _pinned_somehow(request: BuildRequest, progress: Progress, watch: Watch) -> BuildRequest:
    try:
        return _pinned(request, progress, watch)
    except GitError as error:
        # As on a node with no network, after --prepare.
        try:
            earlier = _pinned(request.with_options(fetched_since=time.time()), Progress(), watch)
        except UsageError:
            raise error from None
        advice = "The commits that were fetched last are used."
        progress.warning(Finding(kind=error.kind, message=error.message, advice=advice))
        return earlier


def _pinned(request: BuildRequest, progress: Progress, watch: Watch) -> BuildRequest:
    """With its paths absolute and its commits named."""
    options, cache = request.options, cache_directory(request.options)
    is_sought = bool(request.easyconfigs) or any(w.startswith("--easystack") for w in request.eb_args)
    with scratch_in_cache(cache) as scratch:
        release = functools.cache(lambda: releases.obtain(options, progress, watch))
        checkouts = Checkouts(
            options, RunDirectory(scratch), lambda: scratch, progress, watch, release if is_sought else None
        )
        finder = EasyconfigFinder(options, release, _no_standard_input, checkouts)
        _, pinned = finder.find(request, may_name_nothing=not request.names_something)
        choice = ",".join(release().commits) or options.easybuild
        refs = tuple(checkouts.of(arguments.parse(request.eb_args)).refs)
    return pinned.replace(options=options.replace(easybuild=choice, fetched_refs=refs))


def _no_standard_input() -> Path:
    raise UsageError(
        "A matrix cannot read an easyconfig from standard input.", "Save it to a file, and give its path."
    )
