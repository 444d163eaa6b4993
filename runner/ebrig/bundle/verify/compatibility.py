"""The checks that are the same in a container and on this host."""

from collections.abc import Callable, Sequence
from pathlib import Path

from ebrig.bundle import modulefiles
from ebrig.bundle.manifest import LibraryUse, Manifest, Module, Software, lies_in
from ebrig.bundle.verify.results import Results
from ebrig.bundle.verify.subject import Subject
from ebrig.core.report import Finding


def fail_all(manifest: Manifest, finding: Finding, results: Results) -> None:
    for software in manifest.software:
        results.fail(software, "host", finding)
        results.finished.setdefault(software.module, None)


def check_architecture(manifest: Manifest, arch: str, results: Results) -> bool:
    if arch != manifest.needs.arch:
        message = f"The {results.noun} is for {manifest.needs.arch}, and does not run on {arch}."
        advice = f"Build with --arch {arch}."
        fail_all(manifest, Finding(kind="architecture", message=message, advice=advice), results)
    return arch == manifest.needs.arch


def check_has_software(subject: Subject, software: Software, is_there: bool, results: Results) -> None:
    if subject.lacks(software) and not is_there:
        message = f"The {results.noun} has the module {software.module}, but not its software."
        finding = Finding(kind="no-software", message=message, advice="Install it again, or remove it.")
        if reductions := subject.manifest.origin.reductions:
            finding = finding.replace(
                evidence=[f"Its run did less than a full build: {', '.join(reductions)}"],
                advice="Build it in full, or install the bundle where that software is already.",
            )
        results.fail(software, "dependencies", finding)


def has_module(module_file: Path) -> bool:
    """A ModuleRC easyconfig gives only an alias."""
    aliases = modulefiles.file_of(module_file.with_name(".modulerc"))
    is_alias = aliases and module_file.name.encode() in aliases.read_bytes().replace(b'"', b" ").split()
    return bool(modulefiles.file_of(module_file) or is_alias)


def check_left_out(
    manifest: Manifest, software: Software, is_there: Callable[[Module], bool], advice: str, results: Results
) -> list[Module]:
    """Returns those of its dependencies that are nowhere."""
    closure = manifest.closure(software)
    absent = [each for each in closure if not isinstance(each, Software) and not is_there(each)]
    if absent:
        names = ", ".join(each.module for each in absent[-3:]) + " and more" * (len(absent) > 3)
        finding = Finding(
            kind="missing-dependency",
            message=f"{software.module} needs {names}, which the {results.noun} leaves out.",
            evidence=[f"No module {each.module_file}" for each in absent[-20:]],
            advice=advice,
        )
        results.fail(software, "dependencies", finding)
    return absent


def not_from(absent: Sequence[Module], uses: Sequence[LibraryUse]) -> list[LibraryUse]:
    """A dependency that is absent has been named, and its libraries need not be."""
    installations = [each.installation for each in absent if each.installation]
    return [use for use in uses if not any(lies_in(place, installations) for place in use.places)]
