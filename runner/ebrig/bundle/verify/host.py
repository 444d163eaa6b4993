"""Checking this machine against a bundle or a tree. Nothing of that runs, not even a module file."""

import os
import shutil
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from ebrig.bundle import elf, modulefiles
from ebrig.bundle.manifest import LibraryUse, Manifest, Module
from ebrig.bundle.verify import compatibility, libraries
from ebrig.bundle.verify.libraries import Library, OsLibraries
from ebrig.bundle.verify.results import Results
from ebrig.bundle.verify.subject import Subject
from ebrig.core.host import cpu, machine
from ebrig.core.process import capture
from ebrig.core.report import Finding


def check(subject: Subject, results: Results) -> None:
    manifest, places, arch = subject.manifest, subject.on_this_host, machine.architecture()
    if not compatibility.check_architecture(manifest, arch, results):
        return
    how_to_add = "Or have its package installed on this host."
    system = OsLibraries("this host", _packages(manifest), _output("ldconfig", "-p"), how_to_add)

    def is_there(module: Module) -> bool:
        return any(map(compatibility.has_module, places(module.module_file)))

    @cache
    def library_at(path: str) -> Library | None:
        facts = next(filter(None, map(elf.of_file, places(path))), None)
        return Library(path, facts.defined) if facts and facts.arch == arch else None

    def find(use: LibraryUse) -> Library | None:
        return next(filter(None, map(library_at, [*use.places, *system.own_paths(use.library, arch)])), None)

    for software in manifest.software:
        installations = places(software.installation) if software.installation else []
        compatibility.check_has_software(subject, software, any(map(Path.is_dir, installations)), results)
        absent = compatibility.check_left_out(manifest, software, is_there, "Install that first.", results)
        uses = compatibility.not_from(absent, subject.uses_of(software))
        libraries.judge(manifest, software, uses, find, system, results)
        results.finished[software.module] = None
    libraries.list_os_packages(manifest, system, results)
    _check_cpu(subject, results)
    _check_modules_tool(manifest, results)


def _check_modules_tool(manifest: Manifest, results: Results) -> None:
    """Each tool's start-up file sets its variable. sudo drops both."""
    if os.environ.get("LMOD_CMD") or not (os.environ.get("MODULES_CMD") or shutil.which("modulecmd")):
        return
    message = f"The {results.noun}'s modules are in Lua, which this host's Environment Modules cannot read."
    finding = Finding(kind="module-syntax", message=message, advice=modulefiles.HOW_TO_GET_TCL)
    for software in manifest.software:
        if modulefiles.needs_lmod(manifest, software):
            results.fail(software, "module", finding)


def _check_cpu(subject: Subject, results: Results) -> None:
    known, lacks_for = cpu.targets(subject.manifest.needs.arch), cache(cpu.lacks_for)
    what = "the bundle" if results.noun == "bundle" else "some software in the tree"
    for software in subject.manifest.software:
        built_for = subject.cpu_of(software)
        if not built_for or built_for.target not in known:
            target = (built_for and (built_for.target or built_for.flags)) or what
            message = f"This CPU was not checked: ebrig does not know what {target} needs."
            results.note(Finding(kind="cpu-flags", message=message))
        elif lacking := lacks_for(built_for.target):
            built = f"{what.capitalize()} was built for {built_for.target}"
            finding = Finding(
                kind="cpu-flags",
                message=f"{built}, and this CPU lacks {', '.join(lacking)}.",
                advice=f"Build with --optarch {cpu.microarchitecture()}.",
            )
            results.fail(software, "host", finding)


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
