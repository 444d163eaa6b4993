"""`ebrig install`."""

import os
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from ebrig.bundle import warnings
from ebrig.bundle.archive.reader import Bundle, opened
from ebrig.bundle.archive.signature import keyring_of
from ebrig.bundle.install import grouping
from ebrig.bundle.install.changing import changing
from ebrig.bundle.install.journal import is_interrupted, is_settled
from ebrig.bundle.install.loading import how_to_load
from ebrig.bundle.install.placement import Placement
from ebrig.bundle.install.preview import Changes, changes_in, newly_recorded
from ebrig.bundle.install.survey import Survey
from ebrig.bundle.manifest import Manifest, on_disk
from ebrig.bundle.verify import host
from ebrig.bundle.verify.results import Results, Verification
from ebrig.bundle.verify.subject import Subject
from ebrig.core.errors import HostError, UsageError
from ebrig.core.process import Watchdog
from ebrig.core.progress import Progress
from ebrig.core.report import Finding
from ebrig.core.settings import load_options
from ebrig.core.text import at_most, counted, printable

Status = Literal["installed", "unchanged", "failed", "planned"]


@dataclass(frozen=True)
class InstallRequest:
    root: Path | None
    replaces: bool
    checks_host: bool
    is_dry: bool


@dataclass
class Installed:
    status: Status  # failed: it would not run on this host, and nothing was written
    directory: str
    modules: list[str]  # the requested ones, as they are loaded
    findings: list[Finding]
    module_paths: list[str] = field(default_factory=list)
    load: list[list[str]] = field(default_factory=list)  # the words of each `module load`
    changes: Changes = field(default_factory=Changes)
    dependants: list[str] = field(default_factory=list)  # of what a dry run would replace
    records_updated: list[str] = field(default_factory=list)  # of modules that are left

    def note_changes(self, status: Status, survey: Survey, manifest: Manifest) -> None:
        self.status, self.changes = status, changes_in(survey, manifest)
        self.records_updated = newly_recorded(survey, manifest, self.changes)


def install(path: Path, request: InstallRequest, flags: Mapping[str, Any], progress: Progress) -> Installed:
    options, watchdog, root = load_options(flags), Watchdog(), request.root
    if root and os.path.lexists(root) and not root.is_dir():
        raise UsageError(f"--root {root} is not a folder.", "Give a folder, or a path that is free.")
    trusted = keyring_of(options.replace(sign_key=None)) if options.trust else None
    progress.phase("Checking the bundle")
    # Drafts are hashed as they are written. Where a signature is asked for, not even a draft may be forged.
    with watchdog.catching_signals(), opened(path, watchdog.check, trusted, bool(trusted)) as bundle:
        manifest = bundle.manifest
        if "prefix" in options.model_fields_set and options.prefix != manifest.needs.prefix:
            raise UsageError(
                f"The bundle was built for {manifest.needs.prefix}, and ebrig does not relocate it.",
                f"To build it for {options.prefix}, run: {_rebuilding(manifest, options.prefix)}",
            )
        if (of_groups := list(grouping.obstacles(manifest))) and not request.is_dry:
            others = [each.message for each in of_groups[1:]]
            raise UsageError(of_groups[0].message, f"Nothing was changed. {of_groups[0].advice}", others)
        destination = _destination(manifest.needs.prefix, root)
        results = Results(Verification(bundle=bundle.name))
        if request.checks_host:
            host.check(Subject(manifest, root), results)
        installed = Installed(
            status="failed",
            directory=str(destination),
            modules=[each.load_as for each in manifest.software if each.requested],
            findings=[*of_groups, *results.faults, *warnings.on_contents(manifest), *results.notes],
        )
        try:
            if request.is_dry:
                survey = Survey(bundle, destination, request.replaces, watchdog.check)
                installed.note_changes("planned", survey, manifest)
                installed.findings += _on_a_dry_run(survey, request)
            elif not results.faults:
                _place(bundle, installed, request, options.after_install, progress, watchdog)
        except OSError as error:
            remedy = "Check that this user may read it."
            raise HostError(
                f"Could not read {destination}: {error.strerror}.", remedy, [str(error)]
            ) from None
    installed.module_paths, installed.load = how_to_load(manifest, destination)
    return installed


def _destination(prefix: str, root: Path | None) -> Path:
    if not root:
        return Path(prefix)
    destination = root.absolute() / prefix.lstrip("/")
    if not Path(os.path.realpath(destination)).is_relative_to(os.path.realpath(root)):
        raise UsageError(f"{destination} leads out of {root}, through a link.", "Choose another --root.")
    return destination


def _place(
    bundle: Bundle,
    installed: Installed,
    request: InstallRequest,
    after_install: Sequence[str],
    progress: Progress,
    watchdog: Watchdog,
) -> None:
    destination = Path(installed.directory)

    def look() -> Survey | None:
        """None if there is nothing to do."""
        survey = Survey(bundle, destination, request.replaces, watchdog.check)
        if (different := sorted(survey.different)) and not request.replaces:
            raise UsageError(
                f"{destination} already has different content at {counted(len(different), 'path')}.",
                "Nothing was changed. Add --force to replace it.",
                different[:10],
            )
        installed.note_changes("unchanged", survey, bundle.manifest)
        return survey if survey.missing or survey.different or installed.records_updated else None

    # Without the lock, so that a tree which has it all need not be writable.
    software = bundle.manifest.installations - bundle.manifest.hollow_installations
    may_have_all = all(os.path.lexists(destination / on_disk(each)) for each in software)
    if may_have_all and is_settled(destination) and not look():
        return
    progress.phase(f"Installing into {destination}")
    with changing(destination, after_install, watchdog) as tree:
        if survey := look():  # or another installation has just done it
            placement = Placement(bundle, survey, watchdog.check)
            with tree.carrying_out(placement.transaction):
                placement.write_drafts()
            installed.status = "installed"
            installed.findings += [aside.finding for aside in placement.asides]
    installed.findings += tree.findings


def _on_a_dry_run(survey: Survey, request: InstallRequest) -> Iterator[Finding]:
    if is_interrupted(survey.destination):
        message = (
            "A change to this tree is under way, or was interrupted. The result may differ once it is done."
        )
        yield Finding(kind="interrupted", message=message)
    if survey.different and not request.replaces:
        message = f"It needs --force, because the tree differs at {counted(len(survey.different), 'path')}."
        yield Finding(kind="different", message=message, evidence=_some(survey.different))
    if paths := [path for each in survey.in_doubt.values() for path in each]:
        message = f"{counted(len(paths), 'file')} that may be the site's own would be set aside."
        yield Finding(kind="set-aside", message=message, evidence=_some(paths))


def _some(paths: Iterable[str]) -> list[str]:
    return at_most(10, [printable(path) for path in sorted(paths)])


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
