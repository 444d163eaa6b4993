"""CPU targets, by archspec's names, and whether this CPU can run code made for one."""

import re
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import archspec.cpu

# New enough to know every target; the flags that name a CPU do not change between releases.
_GCC = "14.2"
# Compilers use these only when the source asks for them, and virtual machines often hide them.
_NEVER_EMITTED = {"mpx", "pku", "clzero", "clwb", "clflushopt", "xsavec", "xsaveopt", "fsgsbase", "flush_l1d"}


def microarchitecture() -> str:
    return str(archspec.cpu.host().name)


def targets(arch: str | None = None) -> list[str]:
    return [name for name, target in archspec.cpu.TARGETS.items() if arch in (None, target.family.name)]


def model() -> str | None:
    line = re.search(r"^model name\s*:(.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return line[1].strip() if line else None


def architecture_of(name: str) -> str:
    return str(archspec.cpu.TARGETS[name].family.name)


def is_generic(name: str) -> bool:
    return bool(archspec.cpu.TARGETS[name].vendor == "generic")


def flags_known_to(name: str, gcc: str) -> str:
    """For this target, or for the nearest before it that this version of GCC knows."""
    target = archspec.cpu.TARGETS[name]
    return next(filter(None, (gcc_flags(each.name, gcc) for each in [target, *target.ancestors])), "")


def gcc_flags(name: str, gcc: str = _GCC) -> str:
    try:
        return str(archspec.cpu.TARGETS[name].optimization_flags("gcc", gcc))
    except archspec.cpu.UnsupportedMicroarchitecture:
        return ""


def target_of(flags: str, arch: str) -> str | None:
    """The target that the last -march or -mcpu in these flags names."""
    chosen = re.findall(r"\bm(?:arch|cpu)=([\w.+-]+)", flags)[-1:]
    chosen = [name.replace("-server", "-client") for name in chosen]  # archspec has one Ice Lake
    if chosen and chosen[0] in targets(arch):
        return str(chosen[0])
    naming = [
        name for name in targets(arch) if re.findall(r"-m(?:arch|cpu)=(\S+)", gcc_flags(name))[:1] == chosen
    ]
    return (
        min(naming, key=lambda name: len(archspec.cpu.TARGETS[name].features)) if chosen and naming else None
    )


def lacks_for(name: str, emulated: str | None = None) -> list[str]:
    """What this CPU, or the emulated one, lacks to run code for that target."""
    target = archspec.cpu.TARGETS[name]
    cpu = archspec.cpu.TARGETS[emulated] if emulated else archspec.cpu.host()
    if not target.features:  # POWER has generations instead
        return [] if target.generation <= cpu.generation else [f"POWER{target.generation} instructions"]
    features = set(cpu.features) | (set() if emulated else _listed_features())
    return sorted(target.features - features - _NEVER_EMITTED)


@cache
def features() -> frozenset[str]:
    """All that code which was compiled on this CPU may use, whatever it was told to compile for."""
    host = archspec.cpu.host()
    known = {feature for name in targets(host.family.name) for feature in archspec.cpu.TARGETS[name].features}
    generations = {f"power{number}" for number in range(8, host.generation + 1)}
    return frozenset((host.features | _listed_features()) & known - _NEVER_EMITTED | generations)


def lacking_here(needed: Iterable[str]) -> list[str]:
    return sorted(set(needed) - features())


def targets_within_reach() -> list[str]:
    """Those whose code this CPU can run, the most capable first."""
    runnable = [
        archspec.cpu.TARGETS[name] for name in targets(archspec.cpu.host().family.name) if not lacks_for(name)
    ]
    return [
        target.name for target in sorted(runnable, key=lambda each: (-each.generation, -len(each.features)))
    ]


def _listed_features() -> set[Any]:
    """A virtual machine may have more than the nearest target that archspec finds for it."""
    line = re.search(r"^(?:flags|Features)\s*:(.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    features = set(line[1].split()) if line else set()
    return features | ({"sse3"} if "pni" in features else set())
