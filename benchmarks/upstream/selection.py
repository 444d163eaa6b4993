"""Which of upstream's easyconfigs can be built from Debian's archive, and how each is adapted."""

import random
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ebrig.core.text import version_numbers
from upstream import parameters

COMPILER = "GCC-system.eb"
PACKAGES = ("cmake", "pkgconf", "autoconf", "automake", "libtool", "libtool-bin")
BLOCK = re.compile(r"^\[[\w-]+\]$", re.MULTILINE)  # the heading of one
# What the image has in place of these modules.
_BUILD_TOOLS = {"Autoconf", "Automake", "Autotools", "CMake", "binutils", "libtool", "make", "pkgconf"}
_ONLY_A_COMPILER = ("GCC", "GCCcore", "system")
_NEEDS = ("dependencies", "osdependencies", "exts_list", "components")
_ON_THE_COMPILER = "\ntoolchain = {'name': 'GCC', 'version': 'system'}\nbuilddependencies = []\n"
_DIGEST = re.compile(r"\b[0-9a-f]{64}\b")


@dataclass(frozen=True)
class Easyconfig:
    name: str  # of the software
    file_name: str
    text: str
    origin: Path
    beside: Sequence[Path] = ()  # its patches
    source: str = ""  # relative to a source path
    sha256: str = ""


def unchanged(path: Path) -> Easyconfig:
    return Easyconfig(path.parent.name, path.name, path.read_text(), path)


def shipped(folder: Path, available: Collection[str]) -> list[Easyconfig]:
    """All that qualify, the oldest toolchain first. `available` are the SHA-256 of the archives."""
    found = []
    for path in sorted(folder.glob("?/*/*.eb")):
        text = path.read_text()
        if (digest := _DIGEST.search(text)) and digest[0] in available:
            values = parameters.read(text)
            if _needs_only_build_tools(values):
                age = version_numbers(values["toolchain"]["version"])
                found.append((age, _adapted(path, values, digest[0])))
    return [each for _, each in sorted(found, key=lambda pair: pair[0])]


def distinct(easyconfigs: Sequence[Easyconfig]) -> list[Easyconfig]:
    """The last of those that give the same module."""
    last = {each.file_name: each for each in easyconfigs}
    return [last[name] for name in sorted(last, key=str.lower)]


def narrowed(
    every: Sequence[Easyconfig], only: Sequence[str], sample: int | None, seed: int
) -> list[Easyconfig]:
    def is_called(each: Easyconfig, name: str) -> bool:
        return f"{each.file_name}-".lower().startswith(f"{name}-".lower())

    if missing := [name for name in only if not any(is_called(each, name) for each in every)]:
        raise SystemExit(f"{missing[0]} is not in the selection. See --list.")
    named = [each for each in every if not only or any(is_called(each, name) for name in only)]
    drawn = random.Random(seed).sample(named, min(sample, len(named))) if sample is not None else named
    return [each for each in named if each in drawn]


def toys(folder: Path) -> Iterator[Easyconfig]:
    """Those that need nothing but each other. `folder` holds the easyconfigs of the framework's tests."""
    paths = sorted(folder.glob("?/*toy*/*.eb"))
    names = {path.parent.name for path in paths}
    for path in paths:
        text = path.read_text()
        values = parameters.read(BLOCK.split(text)[0])
        needed = _names(values, "dependencies") | _names(values, "builddependencies")
        if not needed <= names or "crates" in values:
            continue
        if values["toolchain"]["name"] == "system":
            yield unchanged(path)
        else:
            # This also keeps their modules apart from those of the others.
            yield Easyconfig(values["name"], _file_name(values), text + _ON_THE_COMPILER, path)


def _needs_only_build_tools(values: dict[str, Any]) -> bool:
    sources, toolchain = values.get("sources"), values["toolchain"]
    return (
        isinstance(sources, list)
        and len(sources) == 1
        and isinstance(toolchain, dict)
        and toolchain["name"] in _ONLY_A_COMPILER
        and not any(map(values.get, _NEEDS))
        and _names(values, "builddependencies") <= _BUILD_TOOLS
    )


def _names(values: dict[str, Any], parameter: str) -> set[str]:
    entries = values.get(parameter, [])
    return {"?"} if entries is parameters.UNKNOWN else {str(entry[0]) for entry in entries}


def _adapted(path: Path, values: dict[str, Any], sha256: str) -> Easyconfig:
    name = values["name"]
    patches = [path.with_name(parameters.file_name(entry, values)) for entry in values.get("patches", [])]
    source = f"{name[0].lower()}/{name}/{parameters.file_name(values['sources'][0], values)}"
    text = path.read_text() + _ON_THE_COMPILER
    return Easyconfig(name, _file_name(values), text, path, patches, source, sha256)


def _file_name(values: dict[str, Any]) -> str:
    return f"{values['name']}-{values['version']}-GCC-system{values.get('versionsuffix', '')}.eb"
