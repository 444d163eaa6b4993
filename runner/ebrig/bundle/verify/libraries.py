"""Judging a system's libraries against what a bundle's ELF files need."""

import re
from collections import defaultdict
from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass
from itertools import groupby

from ebrig.bundle.linking import newest
from ebrig.bundle.manifest import LibraryUse, Manifest, Software
from ebrig.bundle.verify.results import Results
from ebrig.core.report import Finding
from ebrig.core.text import version_numbers

_OF_THE_DRIVER = re.compile(
    r"lib(cuda|cudadebugger|nvcuvid|nvoptix|nvidia-[\w-]+|\w+_nvidia|amdocl64|drm_amdgpu)\.so[\d.]*"
)
# The packages that are not named for their libraries.
_PACKAGES_OF = {
    "ssl|crypto": "ssl",
    "ibverbs|rdmacm|ibumad|ibmad|efa|mlx[45]": "rdma|ibverbs",
    "z": "zlib",
    "bz2": "bzip2",
    "lzma": "xz",
    "tinfo": "ncurses",
    "GL|GLX|EGL": "mesa|libgl",
}
_MOST_NAMED = 20


@dataclass(frozen=True)
class Library:
    path: str
    defined: Sequence[str]  # its symbol versions


@dataclass(frozen=True)
class OsLibraries:
    title: str
    packages: Container[str]
    library_cache: str  # as `ldconfig -p` prints it
    how_to_add: str = "If the nodes have it, add its package with --packages."

    def own_paths(self, library: str, arch: str) -> list[str]:
        """Where its loader looks last."""
        if "/" in library:
            return []
        known = re.findall(rf"(?m)^\s*{re.escape(library)} \([^)]*64[^)]*\) => (.+)$", self.library_cache)
        triplet = f"{arch.replace('ppc', 'powerpc')}-linux-gnu"
        folders = (f"/lib/{triplet}", f"/usr/lib/{triplet}", "/lib64", "/usr/lib64")
        return [*known, *(f"{folder}/{library}" for folder in folders)]


def is_of_the_driver(library: str) -> bool:
    return bool(_OF_THE_DRIVER.fullmatch(library))


def by_installation(uses: Iterable[LibraryUse], manifest: Manifest) -> dict[str | None, list[LibraryUse]]:
    """Each narrowed to the files there. Those in no installation count as the last software's."""
    narrowed: dict[str | None, list[LibraryUse]] = defaultdict(list)
    for use in uses:
        for place, files in groupby(use.files, manifest.installation_of):
            owner = f"{manifest.needs.prefix}/{place}" if place else manifest.software[-1].installation
            narrowed[owner].append(use.replace(files=list(files)))
    return narrowed


def judge(
    manifest: Manifest,
    software: Software,
    uses: Sequence[LibraryUse],
    find: Callable[[LibraryUse], Library | None],
    system: OsLibraries,
    results: Results,
) -> None:
    closure = manifest.closure(software)
    declared = [group for each in closure if isinstance(each, Software) for group in each.os_packages]
    absent = [group for group in declared if not any(name in system.packages for name in group)]
    missing: dict[str, list[str]] = defaultdict(list)
    too_old: dict[tuple[str, str], dict[str, list[str]]] = defaultdict(dict)
    for use in uses:
        library = Library(use.packed_as, ["-"]) if use.packed_as else find(use)
        if is_of_the_driver(use.library) and not use.packed_as:
            message = f"{_named(use.files)} needs {use.library}, which comes with the GPU's driver."
            results.require(use.library, Finding(kind="requirement", message=message))
        elif library and library.defined:  # the loader accepts a library with no versions at all
            if lacking := [version for version in use.versions if version not in library.defined]:
                own = f"the {results.noun}'s own {library.path} lacks"
                key = use.library, own if use.packed_as else _provider(library, lacking, system)
                too_old[key] |= dict.fromkeys(use.files, sorted(lacking, key=version_numbers))
        elif library:
            continue
        elif group := next((group for group in absent if _gives(group, use.library)), None):
            message = f"{_named(use.files)} needs {use.library}, from the OS package {' or '.join(group)}."
            results.require(use.library, Finding(kind="requirement", message=message))
        elif use.may_be_loaded_already:
            where = f"in the {results.noun} but not on its search path"
            message = f"{_named(use.files)} needs {use.library}, which is {where}."
            advice = "That works only if a program has loaded it first."
            results.note(Finding(kind="unreached-library", message=message, advice=advice))
        else:
            missing[use.library] += use.files
    for (name, provider), files in too_old.items():
        results.fail(software, "libraries", _too_old(name, provider, files))
    for name, paths in missing.items():
        results.fail(software, "libraries", _missing(name, sorted(set(paths)), absent, system, results.noun))


def list_os_packages(manifest: Manifest, system: OsLibraries, results: Results) -> None:
    for software in manifest.software:
        for group in software.os_packages:
            installed = next((name for name in group if name in system.packages), None)
            state = f"it was checked with {installed}" if installed else f"{system.title} has none installed"
            message = f"{software.module} declares the OS package {' or '.join(group)}; {state}."
            finding = Finding(kind="requirement", message=message, advice="Every node needs it.")
            results.require(" | ".join(group), finding)


def _gives(packages: Iterable[str], library: str) -> bool:
    stem = re.sub(r"^lib|[-\d.]*\.so.*", "", library)
    patterns = [names for stems, names in _PACKAGES_OF.items() if re.fullmatch(stems, stem)]
    patterns += [rf"(^|lib|-){re.escape(stem)}(?![a-z])"] * bool(stem)
    return any(re.search(pattern, package, re.IGNORECASE) for pattern in patterns for package in packages)


def _provider(library: Library, lacking: Sequence[str], system: OsLibraries) -> str:
    family = max(lacking, key=version_numbers).rpartition("_")[0]
    latest = newest(library.defined, re.escape(family))
    return f"{system.title} lacks" + (f": its {library.path} goes up to {family}_{latest}" if latest else "")


def _too_old(library: str, provider: str, files: dict[str, list[str]]) -> Finding:
    neediest = sorted(files, key=lambda path: version_numbers(files[path][-1]), reverse=True)
    versions = files[neediest[0]]
    return Finding(
        kind="glibc" if versions[-1].startswith("GLIBC_") else "symbol-version",
        message=f"{_named(neediest)} needs {', '.join(versions[-3:])} from {library}, which {provider}.",
        evidence=[f"{path}: {', '.join(files[path])}" for path in neediest[:_MOST_NAMED]]
        if neediest[1:]
        else [],
        advice="Build it on that system or an older one, with --os.",
    )


def _missing(
    library: str, files: Sequence[str], absent: Sequence[Sequence[str]], system: OsLibraries, noun: str
) -> Finding:
    advice = f"Make it a dependency or an OS dependency of the easyconfig. {system.how_to_add}"
    if absent:
        advice = f"It may be in a declared OS package: {', '.join(group[0] for group in absent)}. {advice}"
    return Finding(
        kind="missing-library",
        message=f"{_named(files)} needs {library}, which is in neither the {noun} nor {system.title}.",
        evidence=list(files[:_MOST_NAMED]) if files[1:] else [],
        advice=advice,
    )


def _named(files: Sequence[str]) -> str:
    return files[0] + (f" (and {len(files) - 1} more)" if files[1:] else "")
