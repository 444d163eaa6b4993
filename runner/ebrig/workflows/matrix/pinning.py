"""Fetching EasyBuild and pull requests once, so that every cell tests the same commits."""

import functools
from collections.abc import Sequence
from pathlib import Path

from ebrig.builds.checkout import Checkouts
from ebrig.builds.targets import TargetFinder
from ebrig.config import cache_directory
from ebrig.config import cell as cell_settings
from ebrig.easybuild import easystack, releases
from ebrig.errors import GitError, HostError, UsageError
from ebrig.executors import command
from ebrig.model.matrix import Cell
from ebrig.model.options import Options
from ebrig.model.progress import Progress
from ebrig.model.report import Finding
from ebrig.model.request import BuildRequest
from ebrig.process import Watch, Watchdog
from ebrig.runs.directory import RunDirectory
from ebrig.store.hashing import file_digest, text_digest
from ebrig.store.publishing import scratch_folder, sharing
from ebrig.workflows import options as checked

_OF_FETCHING = (
    "easybuild",
    "robot_path",
    "mount",
    "cache_dir",
    "proxy",
    "github_url",
    "github_account",
    "git_mirror",
)


def pin(cells: Sequence[Cell], progress: Progress, watchdog: Watchdog) -> None:
    """Raises UsageError for a wrong path or name. What cannot be fetched becomes its cells' obstacle."""
    for cell in cells:
        checked.check_paths(cell.request.options)
        checked.variables(cell.request.options)
    alike: dict[BuildRequest, list[Cell]] = {}
    for cell in cells:
        if not cell.obstacle:
            options = Options.model_construct(**{n: getattr(cell.request.options, n) for n in _OF_FETCHING})
            alike.setdefault(cell.request.model_copy(update={"options": options}), []).append(cell)
    watch = Watch(progress.log, watchdog.check)
    known: dict[tuple[str, ...], tuple[str, ...]] = {}  # someone may push between two fetches
    for request, group in alike.items():
        try:
            words = known.get(request.eb_args, request.eb_args)
            pinned, subject = _pinned_somehow(request.model_copy(update={"eb_args": words}), progress, watch)
            if not any(name.endswith(easystack.SUFFIXES) for name in request.easyconfigs):
                known[request.eb_args] = pinned.eb_args
        except HostError as error:
            for cell in group:
                cell.obstacle = Finding.of(error)
            continue
        for cell in group:
            options = cell.request.options.model_copy(update={"easybuild": pinned.options.easybuild})
            cell.request, cell.subject = pinned.model_copy(update={"options": options}), subject


def _pinned_somehow(request: BuildRequest, progress: Progress, watch: Watch) -> tuple[BuildRequest, str]:
    try:
        return _pinned(request, progress, watch)
    except GitError as error:
        # As on a node with no network, after --prepare.
        try:
            with cell_settings.applying(cell_settings.fetched()):
                earlier = _pinned(request, Progress(), watch)
        except UsageError:
            raise error from None
        advice = "The commits that were fetched last are used."
        progress.warning(Finding(kind=error.kind, message=error.message, advice=advice))
        return earlier


def _pinned(request: BuildRequest, progress: Progress, watch: Watch) -> tuple[BuildRequest, str]:
    """With its paths absolute and its commits named, and a digest of what it builds."""
    options, cache = request.options, cache_directory(request.options)
    with sharing(cache), scratch_folder(cache / "work") as scratch:
        release = functools.cache(lambda: releases.obtain(options, progress, watch))
        checkouts = Checkouts(options, RunDirectory(scratch), lambda: scratch, progress, watch)
        targets, pinned = TargetFinder(options, release, _no_standard_input, checkouts).find(request)
        files = [file_digest(target.path) if target.path else target.name for target in targets]
        choice = ",".join(release().commits) or options.easybuild
    pinned = pinned.model_copy(update={"options": options.model_copy(update={"easybuild": choice})})
    return pinned, text_digest(choice, *files, *command.masked(pinned).eb_args)


def _no_standard_input() -> Path:
    raise UsageError("A matrix cannot read an easyconfig from standard input.", "Save it, and name the file.")
