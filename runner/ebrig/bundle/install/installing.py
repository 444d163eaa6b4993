"""`ebrig install`."""

import os
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from ebrig.bundle import warnings
from ebrig.bundle.archive.reader import Bundle, opened
from ebrig.bundle.install.placement import Placement
from ebrig.bundle.install.survey import Survey
from ebrig.bundle.manifest import OWN_NAMES, Manifest
from ebrig.bundle.unpacking import readable_by_all
from ebrig.bundle.verify import host
from ebrig.bundle.verify.results import Results, Verification
from ebrig.core.errors import HostError, UsageError
from ebrig.core.files.publishing import locked
from ebrig.core.process import Watchdog
from ebrig.core.progress import Progress
from ebrig.core.report import Finding
from ebrig.core.settings import load_options
from ebrig.core.text import at_most, counted, printable

Status = Literal["installed", "unchanged", "failed"]


@dataclass(frozen=True)
class Installed:
    status: Status  # failed: it would not run on this host, and nothing was written
    directory: str
    modules: list[str]  # the requested ones, as they are loaded
    module_paths: list[str]
    findings: list[Finding]


def install(
    path: Path,
    flags: Mapping[str, Any],
    root: Path | None,
    force: bool,
    checks_host: bool,
    progress: Progress,
) -> Installed:
    options, watchdog = load_options(flags), Watchdog()
    if root and os.path.lexists(root) and not root.is_dir():
        raise UsageError(f"--root {root} is not a folder.", "Give a folder, or a path that is free.")
    progress.phase("Checking the bundle")
    with watchdog.catching_signals(), opened(path, watchdog.check) as bundle:
        manifest = bundle.manifest
        if "prefix" in options.model_fields_set and options.prefix != manifest.needs.prefix:
            raise UsageError(
                f"The bundle was built for {manifest.needs.prefix}, and ebrig does not relocate it.",
                f"To build it for {options.prefix}, run: {_rebuilding(manifest, options.prefix)}",
            )
        destination = _destination(manifest.needs.prefix, root)
        results = Results(Verification(bundle=bundle.name))
        if checks_host:
            host.check(manifest, results, root)
        status: Status = "failed"
        if not results.faults:
            placement = _place(bundle, destination, force, progress, watchdog)
            status = "installed" if placement else "unchanged"
            results.notes += _on_files_set_aside(placement) if placement else []
    requested = [each for each in manifest.software if each.requested]
    closure = [each for software in requested for each in manifest.closure(software)]
    return Installed(
        status=status,
        directory=str(destination),
        modules=[each.load_as for each in requested],
        module_paths=list(dict.fromkeys(each.module_path for each in closure)),
        findings=[*results.faults, *warnings.on_contents(manifest), *results.notes],
    )


def _destination(prefix: str, root: Path | None) -> Path:
    if not root:
        return Path(prefix)
    destination = root.absolute() / prefix.lstrip("/")
    if not Path(os.path.realpath(destination)).is_relative_to(os.path.realpath(root)):
        raise UsageError(f"{destination} leads out of {root}, through a link.", "Choose another --root.")
    return destination


def _place(
    bundle: Bundle, destination: Path, force: bool, progress: Progress, watchdog: Watchdog
) -> Placement | None:
    """None if there was nothing to do."""

    def look() -> Placement:
        survey = Survey(bundle, destination, force, watchdog.check)
        if (different := sorted(survey.different)) and not force:
            raise UsageError(
                f"{destination} already has different content at {counted(len(different), 'path')}.",
                "Nothing was changed. Add --force to replace it.",
                different[:10],
            )
        return Placement(bundle, survey, watchdog.check)

    try:
        if not look().is_needed:
            return None
        progress.phase(f"Installing into {destination}")
        with readable_by_all(), _alone_in(destination, watchdog):
            if (placement := look()).left_over:
                placement.clear(placement.left_over)
                placement = look()
            elif not placement.is_needed:  # another installation has just done it
                return None
            placement.carry_out()
    except OSError as error:
        remedy = "Check that it has room and that this user may write there, or stage it with --root DIR."
        raise HostError(
            f"Could not install into {destination}: {error.strerror}.", remedy, [str(error)]
        ) from None
    return placement


def _on_files_set_aside(placement: Placement) -> Iterator[Finding]:
    for folder, paths in placement.set_aside.items():
        yield Finding(
            kind="set-aside",
            message=printable(f"{counted(len(paths), 'file')} that may be the site's own went to {folder}."),
            evidence=at_most(10, list(map(printable, paths))),
            advice="Copy back what you need, and then remove that folder.",
        )


@contextmanager
def _alone_in(destination: Path, watchdog: Watchdog) -> Iterator[None]:
    """The lock goes afterwards, and so do the folders that were made for an installation that failed."""
    made = [folder for folder in [destination, *destination.parents] if not os.path.lexists(folder)]
    try:
        with locked(destination / OWN_NAMES.removeprefix("."), watchdog.check):
            try:
                yield
            finally:
                (destination / f"{OWN_NAMES}.lock").unlink(missing_ok=True)
    finally:
        with suppress(OSError):
            for folder in made:
                folder.rmdir()  # raises at the first that holds something


def _rebuilding(manifest: Manifest, prefix: str) -> str:
    origin, cpu = manifest.origin, manifest.needs.cpu
    words = ["ebrig", "build", *(each.easyconfig for each in manifest.software if each.requested)]
    settings = {
        "os": origin.os,
        "arch": manifest.needs.arch,
        "easybuild": ",".join(origin.easybuild_commits) or origin.easybuild,
        "prefix": prefix,
    }
    words += [word for name, value in settings.items() if value for word in (f"--{name}", value)]
    words += [f"--optarch={cpu.flags}"] if cpu.flags else []
    stacks = dict.fromkeys(each.stack for each in manifest.left_out if each.stack)
    words += [word for stack in stacks for word in ("--stack", stack)]
    return shlex.join([*words, "--", *origin.arguments] if origin.arguments else words)
