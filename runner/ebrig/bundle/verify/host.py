"""Checking this machine against a bundle's manifest. Nothing of the bundle runs, not even a module file."""

import os
import shutil
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from ebrig.bundle import elf, modulefiles
from ebrig.bundle.manifest import LibraryUse, Manifest, Module, on_disk
from ebrig.bundle.verify import compatibility, libraries
from ebrig.bundle.verify.libraries import Library, OsLibraries
from ebrig.bundle.verify.results import Results
from ebrig.core.host import cpu, machine
from ebrig.core.process import capture
from ebrig.core.report import Finding


def check(manifest: Manifest, results: Results, root: Path | None = None) -> None:
    """What the bundle leaves out may also be staged under `root`."""
    arch = machine.architecture()
    if not compatibility.check_architecture(manifest, arch, results):
        return
    how_to_add = "Or have its package installed on this host."
    system = OsLibraries("this host", _packages(manifest), _output("ldconfig", "-p"), how_to_add)

    def places(path: str) -> list[Path]:
        return [*([root / on_disk(path).lstrip("/")] if root else []), Path(on_disk(path))]

    def is_there(module: Module) -> bool:
        return any(map(compatibility.has_module, places(module.module_file)))

    @cache
    def library_at(path: str) -> Library | None:
        facts = next(filter(None, map(elf.of_file, places(path))), None)
        return Library(path, facts.defined) if facts and facts.arch == arch else None

    def find(use: LibraryUse) -> Library | None:
        return next(filter(None, map(library_at, [*use.places, *system.own_paths(use.library, arch)])), None)

    all_uses = libraries.by_installation(manifest.needs.libraries, manifest)
    for software in manifest.software:
        installations = places(software.installation) if software.installation else []
        compatibility.check_has_software(manifest, software, any(map(Path.is_dir, installations)), results)
        absent = compatibility.check_left_out(manifest, software, is_there, "Install that first.", results)
        uses = compatibility.not_from(absent, all_uses[software.installation])
        libraries.judge(manifest, software, uses, find, system, results)
        results.finished[software.module] = None
    libraries.list_os_packages(manifest, system, results)
    _check_cpu(manifest, results)
    _check_modules_tool(manifest, results)


def _check_modules_tool(manifest: Manifest, results: Results) -> None:
    """Each tool's start-up file sets its variable. sudo drops both."""
    if os.environ.get("LMOD_CMD") or not (os.environ.get("MODULES_CMD") or shutil.which("modulecmd")):
        return
    message = "The bundle's modules are in Lua, which this host's Environment Modules cannot read."
    finding = Finding(kind="module-syntax", message=message, advice=modulefiles.HOW_TO_GET_TCL)
    for software in manifest.software:
        if modulefiles.needs_lmod(manifest, software):
            results.fail(software, "module", finding)


def _check_cpu(manifest: Manifest, results: Results) -> None:
    target, flags = manifest.needs.cpu.target, manifest.needs.cpu.flags
    if target not in cpu.targets(manifest.needs.arch):
        message = (
            f"This CPU was not checked: ebrig does not know what {target or flags or 'the bundle'} needs."
        )
        results.note(Finding(kind="cpu-flags", message=message))
    elif lacking := cpu.lacks_for(str(target)):
        finding = Finding(
            kind="cpu-flags",
            message=f"The bundle was built for {target}, and this CPU lacks {', '.join(lacking)}.",
            advice=f"Build with --optarch {cpu.microarchitecture()}.",
        )
        compatibility.fail_all(manifest, finding, results)


def _packages(manifest: Manifest) -> dict[str, str]:
    if not manifest.needs.os_packages:
        return {}
    listing = _output("dpkg-query", "--show", "--showformat=${db:Status-Status} ${Package} ${Version}\n")
    return packages_in(
        listing + _output("rpm", "--query", "--all", "--queryformat", "installed %{NAME} %{EVR}\n")
    )


def packages_in(listing: str) -> dict[str, str]:
    rows: Sequence[list[str]] = [line.split() for line in listing.splitlines()]
    return {row[1]: row[2] for row in rows if len(row) == 3 and row[0] == "installed"}


def _output(name: str, *arguments: str) -> str:
    program = shutil.which(name) or shutil.which(name, path="/usr/bin:/sbin:/usr/sbin")
    return capture([program, *arguments]).stdout if program else ""
