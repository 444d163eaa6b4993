"""`ebrig export`."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ebrig.builds import journal
from ebrig.builds.finished_run import FinishedRun
from ebrig.bundle.archive.signature import keyring_of
from ebrig.bundle.export.packing import Packer, is_installed
from ebrig.cache.builds import BuildCache
from ebrig.core.archive import compression
from ebrig.core.errors import HostError, UsageError, unknown
from ebrig.core.files.ownership import clear_abandoned
from ebrig.core.files.publishing import scratch_folder, sharing
from ebrig.core.files.reading import missing
from ebrig.core.plan import KeyedPlan
from ebrig.core.process import Watchdog
from ebrig.core.progress import Progress
from ebrig.core.report import Finding, Report
from ebrig.core.settings import cache_directory, load_options


@dataclass(frozen=True)
class ExportRequest:
    output: Path
    format: str | None  # None leaves it to the file's name
    with_dependencies: bool
    allows_partial: bool
    replaces: bool
    only: Sequence[str] = ()  # easyconfigs


@dataclass
class Exported:
    file: str | None  # None if the software does not run in its image, and nothing was written
    format: str
    software: list[str]
    left_out: list[str]
    needs: dict[str, Any]
    image: str | None = None  # the name that an engine gives it
    is_signed: bool = False
    findings: list[Finding] = field(default_factory=list)


def export(folder: Path, request: ExportRequest, flags: Mapping[str, Any], progress: Progress) -> Exported:
    form = _checked_format(request)
    run, here = _opened(folder, request), load_options(flags)
    if form != "bundle" and "sign_key" in flags:
        raise UsageError("Only a bundle can be signed.", "Sign the image with the tools of its engine.")
    signer = keyring_of(here.replace(trust=())) if here.sign_key and form == "bundle" else None
    cache = BuildCache(cache_directory(here if here.cache_dir else run.options))
    watchdog = Watchdog(here.timeout)
    progress.phase("Packing")
    with watchdog.catching_signals(), _writing(request.output) as draft:
        packed = draft if form == "bundle" else draft.with_name("bundle")
        method = compression.method_for(request.output.name) if form == "bundle" else "zstd"
        with (
            _holding(run, cache, watchdog),
            packed.open("wb") as file,
            compression.compressing(file, str(method)) as stream,
        ):
            packer = Packer(run, cache, stream, watchdog.check)
            manifest = packer.pack(request.with_dependencies, signer)
        findings = list(packer.findings(manifest))
        exported = Exported(
            file=str(request.output),
            format=form,
            software=[each.module for each in manifest.software],
            left_out=[each.module for each in manifest.left_out],
            needs=manifest.needs.model_dump(exclude={"libraries"}),
            is_signed=bool(signer),
            findings=findings,
        )
        if form != "bundle":
            from ebrig.bundle.export.image import image_options, write_image  # engines are slow to load

            options = image_options(run.options, flags)
            exported.image, faults, notes = write_image(packed, draft, form, options, progress, watchdog)
            exported.findings = [*faults, *findings, *notes]
            exported.file = None if faults else exported.file
        if exported.file:
            draft.replace(request.output)
    return exported


def _checked_format(request: ExportRequest) -> str:
    output = request.output
    form = request.format or ("sif" if output.suffix == ".sif" else "bundle")
    if form == "bundle" and not compression.method_for(output.name):
        remedy = "End its name in .tar.zst or .tar.gz, or give --format sif or oci."
        raise UsageError(f"{output} is not the name of a bundle.", remedy)
    if form != "bundle" and not request.with_dependencies:
        raise UsageError("An image without its dependencies would not run.", "Leave out --no-deps.")
    if output.is_dir() or (os.path.lexists(output) and not request.replaces):
        raise UsageError(f"{output} exists already.", "Choose another name, or replace a file with --force.")
    if not output.absolute().parent.is_dir():
        raise missing("folder", output.absolute().parent)
    return form


@contextmanager
def _writing(output: Path) -> Iterator[Path]:
    """Yields a path on the same filesystem, which is gone afterwards."""
    try:
        clear_abandoned(output.absolute().parent)
        with scratch_folder(output.absolute().parent) as scratch:
            (scratch / "draft").mkdir()
            yield scratch / "draft" / output.name
    except OSError as error:
        remedy = "Check that the run can be read, and that the folder is writable and has room."
        raise HostError(f"Could not write {output}: {error.strerror}.", remedy, [str(error)]) from None


@contextmanager
def _holding(run: FinishedRun, cache: BuildCache, watchdog: Watchdog) -> Iterator[None]:
    """Against pruning, where this user may write to the cache."""
    keys = [build.cache_key for build in run.builds.values() if build.cache_key]
    if not keys or not os.access(cache.directory, os.W_OK):
        yield
        return
    with sharing(cache.directory), cache.using(keys, watchdog.check):
        yield


def _opened(folder: Path, request: ExportRequest) -> FinishedRun:
    _check_status(journal.load_report(folder), folder, request)
    run = FinishedRun(folder, "export")
    if request.only:
        run.plan = _narrowed(run, request.only)
    modules = [node.module for node in run.plan.nodes if node.requested and is_installed(run, node)]
    if not modules:
        raise UsageError(f"{folder} installed nothing, so there is nothing to export.", "Build it in full.")
    if twice := next((module for module in modules if modules.count(module) > 1), None):
        message = f"{folder} has two builds of {twice}, and a prefix can hold only one."
        raise UsageError(message, "Build only one of them.")
    return run


def _narrowed(run: FinishedRun, names: Sequence[str]) -> KeyedPlan:
    """The plan, as if only these had been requested."""
    chosen = set()
    for name in names:
        if not (nodes := [node for node in run.plan.nodes if node.is_named(name) and node.id in run.builds]):
            raise unknown("easyconfig", name, (node.easyconfig for node in run.plan.nodes), str(run.folder))
        for node in [node for node in nodes if node.requested] or nodes:
            if not is_installed(run, node):
                state = "came from a stack" if node.stack else f"has the status {run.builds[node.id].status}"
                raise UsageError(f"{node.easyconfig} {state}.", "Only a build that passed can be exported.")
            chosen.add(node.id)
    return KeyedPlan(nodes=[node.replace(requested=node.id in chosen) for node in run.plan.nodes])


def _check_status(report: Report, folder: Path, request: ExportRequest) -> None:
    if report.status not in ("success", "partial") and not request.only:
        remedy = "Fix the failure and build again."
        if any(build.status in ("built", "cached") for build in report.builds):
            remedy += " Or export the builds that passed with --only EASYCONFIG."
        evidence = [finding.message for finding in report.findings[:1]]
        raise UsageError(f"The status of {folder} is {report.status}.", remedy, evidence)
    if (report.status == "partial" or report.reductions) and not request.allows_partial:
        told = f" ({', '.join(report.reductions)})" if report.reductions else ""
        raise UsageError(
            f"{folder} is a partial run: it was told to do less than a full build{told}.",
            "Add --allow-partial to export it anyway.",
        )
