"""What differs between two set-ups, and which differences to try first."""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ebrig.core import easybuild_options
from ebrig.core.choices import DEFAULT_EASYBUILD, LAST_EASYBUILD_4
from ebrig.core.report import Finding
from ebrig.core.text import version_numbers
from ebrig.easybuild import arguments, history, optarch
from ebrig.images.selection import catalogue
from ebrig.isolate import setups
from ebrig.isolate.search import Candidate, Mixture
from ebrig.isolate.setups import Part, Requests, Setup

# For each kind of failure, the aspects or options that most often lie behind it.
_USUAL_CAUSES = {
    "os package file": "compile-error configure-error toolchain-too-old library-mismatch",
    "optarch": "illegal-instruction cpu-flags",
    "easybuild python file": "easyblock-crash easybuild-mismatch easyconfig-error missing-dependency",
    "--parallel": "out-of-memory killed timeout",
    "env": "environment",
    "gpus": "gpu-driver cuda-capabilities",
    "optarch gpus env": "test-failures",
    "file easybuild": "checksum patch-failed download sanity-check",
}
_NAMED_IN_THE_LOG, _USUAL = 8, 3


@dataclass(frozen=True)
class Difference:
    part: Part
    name: str | None
    values: Sequence[str | None]  # the passing side's first and the failing side's last; None is unset
    leaves_dependencies_cached: bool

    def shown(self, position: int) -> str | None:
        value = self.values[position]
        if value is None:
            return None
        if self.part.aspect == "option" and not self.part.role:
            return " ".join(
                each.value or ("off" if "disable-" in each.flag else "on")
                for each in arguments.parse(shlex.split(value))
            )
        if self.part.aspect == "easybuild" and self.part.role:
            return f"easyblocks from pull request {value}"
        return f"sha256:{value[:12]}" if self.part.aspect == "file" and self.part != setups.TARGET else value


def between(passing: Setup, failing: Setup, requests: Requests) -> list[Difference]:
    found = []
    for part in sorted(passing | failing, key=lambda part: (part not in setups.SETTINGS, str(part))):
        if (old := passing.get(part)) != (new := failing.get(part)):
            name = part.name
            if part.aspect == "file" and not name:
                name = str(new) if part == setups.TARGET else requests.files[str(new or old)].name
            values = [old, *_releases_between(part, old, new, requests.settings["arch"]), new]
            found.append(Difference(part, name, values, _is_of_the_target_alone(part, failing)))
    return found


def mixed(passing: Setup, differences: Sequence[Difference], mixture: Mixture) -> Setup:
    chosen = {each.part: each.values[position] for each, position in zip(differences, mixture, strict=True)}
    return {part: value for part, value in (passing | chosen).items() if value is not None}


def as_candidates(
    differences: Sequence[Difference], cause: Finding | None, has_dependencies: bool
) -> list[Candidate]:
    usual, log = _usual_causes(cause), "\n".join(cause.evidence if cause else [])

    def suspicion(each: Difference) -> float:
        is_named = bool(each.name and re.search(rf"(?<![\w-]){re.escape(each.name)}(?![\w-])", log))
        return _NAMED_IN_THE_LOG if is_named else _USUAL if {each.part.aspect, each.name} & set(usual) else 1

    # One toolchain takes longer than many trials, so each cheap difference outweighs all the costly ones.
    costly = sum(suspicion(each) for each in differences if not each.leaves_dependencies_cached)
    boost = max(1, costly * has_dependencies)
    return [
        Candidate(suspicion(each) * (boost if each.leaves_dependencies_cached else 1), len(each.values) - 1)
        for each in differences
    ]


def likely_to_pass(failing: Setup, cause: Finding | None, arch: str) -> list[tuple[str, Setup]]:
    """Set-ups that differ from the failing one in one respect, each with its description."""
    release = failing[setups.EASYBUILD]
    other_release = DEFAULT_EASYBUILD if release.startswith("4.") else LAST_EASYBUILD_4
    changed = [
        *(
            ("os", f"the OS {name}", failing | {setups.OS: name})
            for name in _neighbours(failing.get(setups.OS), arch)
        ),
        ("easybuild", f"EasyBuild {other_release}", failing | {setups.EASYBUILD: other_release}),
        ("optarch", "a generic CPU target", failing | {setups.OPTARCH: optarch.GENERIC}),
        ("--parallel", "--parallel=1", failing | {setups.PARALLEL: "--parallel=1"}),
        (
            "env",
            "no added variables",
            {part: value for part, value in failing.items() if part.aspect != "env"},
        ),
    ]
    usual = _usual_causes(cause)
    # Where the failure says nothing, what needs no other image or EasyBuild comes first.
    order = [*usual, "env", "--parallel", "optarch", "easybuild", "os"]
    changed.sort(key=lambda each: order.index(each[0]))
    return [(description, setup) for _, description, setup in changed if setup != failing]


def _usual_causes(cause: Finding | None) -> list[str]:
    return next(
        (names.split() for names, kinds in _USUAL_CAUSES.items() if cause and cause.kind in kinds.split()), []
    )


def _is_of_the_target_alone(part: Part, failing: Setup) -> bool:
    if part.aspect == "option" and not part.role:
        name = str(part.name).removeprefix("--")
        return easybuild_options.is_harmless(name) or name in arguments.REDUCING
    software = {history.software_of(Path(name).name).lower() for name in shlex.split(failing[setups.TARGET])}
    is_its_file = (
        part.aspect == "file" and not part.role and history.software_of(str(part.name)).lower() in software
    )
    return part.role == setups.OF_THE_TARGET or is_its_file or part == setups.GPUS


def _releases_between(part: Part, old: str | None, new: str | None, arch: str) -> Sequence[str]:
    releases = list(history.releases()) if part == setups.EASYBUILD else []
    releases = _releases_of(old, arch, new) if part == setups.OS else releases
    if old not in releases or new not in releases:
        return []
    start, end = releases.index(old), releases.index(new)
    return releases[start + 1 : end] if start < end else releases[end + 1 : start][::-1]


def _releases_of(name: str | None, arch: str, other: str | None = None) -> list[str]:
    """Of that system's distribution, the oldest first. An alias of a release counts once."""
    systems = catalogue().systems
    if name not in systems:
        return []
    family = [each for each in systems.values() if each.distribution == systems[name].distribution]
    family = [each for each in family if arch in each.architectures]
    family.sort(key=lambda each: each.id in (name, other))
    by_release = {(version_numbers(each.glibc), version_numbers(each.release)): each.id for each in family}
    return [by_release[release] for release in sorted(by_release)]


def _neighbours(name: str | None, arch: str) -> Iterator[str]:
    """The nearest older and newer release that has another glibc."""
    releases, systems = _releases_of(name, arch), catalogue().systems
    if name in releases:
        place = releases.index(name)
        for others in (releases[:place][::-1], releases[place + 1 :]):
            yield from [each for each in others if systems[each].glibc != systems[name].glibc][:1]
