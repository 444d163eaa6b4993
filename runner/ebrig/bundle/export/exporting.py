"""`ebrig export`."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from ebrig.builds import journal
from ebrig.builds.finished_run import FinishedRun
from ebrig.bundle import modulefiles, warnings
from ebrig.bundle.export.packing import Built, Packer
from ebrig.bundle.manifest import Manifest, on_disk
from ebrig.cache.builds import BuildCache
from ebrig.core.archive import compression
from ebrig.core.errors import EbrigError, HostError, UsageError, unknown
from ebrig.core.files.ownership import clear_abandoned
from ebrig.core.files.publishing import scratch_folder, sharing
from ebrig.core.files.reading import missing
from ebrig.core.plan import KeyedPlan, PlannedNode
from ebrig.core.process import Watchdog
from ebrig.core.progress import Progress
from ebrig.core.report import Finding, Report
from ebrig.core.settings import cache_directory, load_options
from ebrig.core.text import at_most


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
    findings: list[Finding] = field(default_factory=list)


def export(folder: Path, request: ExportRequest, flags: Mapping[str, Any], progress: Progress) -> Exported:
    form = _checked_format(request)
    run = _ExportedRun(folder, flags, request)
    watchdog = Watchdog(load_options(flags).timeout)
    progress.phase("Packing")
    with watchdog.catching_signals(), _writing(request.output) as draft:
        packed = draft if form == "bundle" else draft.with_name("bundle")
        method = compression.method_for(request.output.name) if form == "bundle" else "zstd"
        manifest, findings = run.pack(packed, str(method), request.with_dependencies, watchdog)
        exported = Exported(
            file=str(request.output),
            format=form,
            software=[each.module for each in manifest.software],
            left_out=[each.module for each in manifest.left_out],
            needs=manifest.needs.model_dump(exclude={"libraries"}),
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


class _ExportedRun:
    def __init__(self, folder: Path, flags: Mapping[str, Any], request: ExportRequest) -> None:
        _check_status(journal.load_report(folder), folder, request)
        self._run = run = FinishedRun(folder, "export")
        if request.only:
            run.plan = _narrowed(run, request.only)
        self._report, self._plan, self._builds, self.options = run.report, run.plan, run.builds, run.options
        self._requested = [node for node in self._plan.nodes if node.requested and self._is_installed(node)]
        if not self._requested:
            raise UsageError(
                f"{folder} installed nothing, so there is nothing to export.", "Build it in full."
            )
        modules = [node.module for node in self._requested]
        if twice := next((module for module in modules if modules.count(module) > 1), None):
            raise UsageError(
                f"{folder} has two builds of {twice}, and a prefix can hold only one.",
                "Build only one of them.",
            )
        here = load_options(flags)
        self._cache = BuildCache(cache_directory(here if here.cache_dir else self.options))

    def pack(
        self, path: Path, method: str, with_dependencies: bool, watchdog: Watchdog
    ) -> tuple[Manifest, list[Finding]]:
        packer = Packer(self._run, cache(self._find), cache(self._is_available))
        with (
            self._holding(watchdog),
            path.open("wb") as file,
            compression.compressing(file, method) as stream,
        ):
            manifest = packer.pack(self._requested, with_dependencies, stream, watchdog.check)
            nodes = [node for node in self._plan.nodes if node.id in packer.packed]
            for node in nodes:
                self._check_content(node, watchdog)
        findings = [
            *warnings.on_licences(nodes),
            *warnings.on_native_cpu(manifest),
            *warnings.on_contents(manifest),
        ]
        stopped = [n.easyconfig for n in self._plan.nodes if n.requested and not self._is_installed(n)]
        linked = [str(node.module) for node in packer.linked_to]
        for kind, message, evidence in (
            ("partial", "These were stopped before they were installed, and are left out.", stopped),
            (
                "build-dependency",
                "The software links to these build dependencies, so it needs them to run.",
                linked,
            ),
            (
                "special-file",
                "These are sockets, pipes or devices, and are left out.",
                packer.unpackable[:10],
            ),
        ):
            findings += [Finding(kind=kind, message=message, evidence=evidence)] if evidence else []
        return manifest, findings

    def _check_content(self, node: PlannedNode, watchdog: Watchdog) -> None:
        key = self._builds[node.id].cache_key
        if key and (faults := self._cache.entry(Path(key).name).check(tick=watchdog.check)):
            message = f"The installation of {node.easyconfig} in the cache is damaged."
            raise UsageError(message, self._run.how_to_rebuild, at_most(10, faults))

    @contextmanager
    def _holding(self, watchdog: Watchdog) -> Iterator[None]:
        """Against pruning, where this user may write to the cache."""
        keys = [build.cache_key for build in self._builds.values() if build.cache_key]
        if not keys or not os.access(self._cache.directory, os.W_OK):
            yield
            return
        with sharing(self._cache.directory), self._cache.using(keys, watchdog.check):
            yield

    def _is_installed(self, node: PlannedNode) -> bool:
        return (
            node.id in self._builds and self._builds[node.id].status in ("built", "cached") and not node.stack
        )

    def _is_available(self, name: str) -> bool:
        try:
            return bool(self._find(name))
        except EbrigError:
            return False

    def _find(self, name: str) -> Built:
        node = next(node for node in self._plan.nodes if node.id == name)
        if not self._is_installed(node):
            raise UsageError(
                f"{node.easyconfig} was not installed in {self._run.folder}.", "Build it in full."
            )
        for finding in self._report.findings:
            if finding.kind == "secret" and finding.easyconfig == node.easyconfig:
                remedy = (
                    "Build it without the secret, or with --not-secret NAME if the value is not a secret."
                )
                raise UsageError(
                    f"{node.easyconfig} installed a secret, and is not exported.", remedy, finding.evidence
                )
        build = self._builds[name]
        tree = self._run.tree_of(node, self._cache)
        has_only_alias = not (tree.root / str(node.install_dir)).exists() and not modulefiles.file_of(
            tree.root / str(node.module_file)
        )
        if not tree.has_module() or not (tree.installation() or has_only_alias):
            raise UsageError(
                f"The installation of {node.easyconfig} in {tree.root} is damaged.", self._run.how_to_rebuild
            )
        entry = self._cache.entry(Path(build.cache_key).name) if build.cache_key else None

        def mode_as_built(name: str, mode: int) -> int:
            return entry.mode_as_built(on_disk(name), mode) if entry else mode

        return Built(build, tree.root, tree.installation(), mode_as_built)


def _narrowed(run: FinishedRun, names: Sequence[str]) -> KeyedPlan:
    """The plan, as if only these had been requested."""
    chosen = set()
    for name in names:
        if not (nodes := [node for node in run.plan.nodes if node.is_named(name) and node.id in run.builds]):
            raise unknown("easyconfig", name, (node.easyconfig for node in run.plan.nodes), str(run.folder))
        for node in [node for node in nodes if node.requested] or nodes:
            if node.stack or run.builds[node.id].status not in ("built", "cached"):
                state = "came from a stack" if node.stack else f"has the status {run.builds[node.id].status}"
                raise UsageError(f"{node.easyconfig} {state}.", "Only a build that passed can be exported.")
            chosen.add(node.id)
    return KeyedPlan(nodes=[node.replace(requested=node.id in chosen) for node in run.plan.nodes])


def _check_status(report: Report, folder: Path, request: ExportRequest) -> None:
    if report.status not in ("success", "partial") and not request.only:
        remedy = "Fix the failure and build again, or export the builds that passed with --only EASYCONFIG."
        evidence = [finding.message for finding in report.findings[:1]]
        raise UsageError(f"The status of {folder} is {report.status}.", remedy, evidence)
    if (report.status == "partial" or report.reductions) and not request.allows_partial:
        told = f" ({', '.join(report.reductions)})" if report.reductions else ""
        raise UsageError(
            f"{folder} is a partial run: it was told to do less than a full build{told}.",
            "Add --allow-partial to export it anyway.",
        )
