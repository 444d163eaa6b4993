"""CPU targets, by archspec's names, and whether this CPU can run code made for one."""

import re
from pathlib import Path
from typing import Any

import archspec.cpu

# New enough to know every target; the flags that name a CPU do not change between releases.
_GCC = "14.2"


def microarchitecture() -> str:
    return str(archspec.cpu.host().name)


def targets(arch: str | None = None) -> list[str]:
    return [name for name, target in archspec.cpu.TARGETS.items() if arch in (None, target.family.name)]


def gcc_flags(name: str) -> str:
    try:
        return str(archspec.cpu.TARGETS[name].optimization_flags("gcc", _GCC))
    except archspec.cpu.UnsupportedMicroarchitecture:
        return ""


def target_of(flags: str, arch: str) -> str | None:
    """The target that the last -march or -mcpu in these flags names."""
    chosen = re.findall(r"\bm(?:arch|cpu)=([\w.+-]+)", flags)[-1:]
    if chosen and chosen[0] in targets(arch):
        return str(chosen[0])
    naming = [
        name for name in targets(arch) if re.findall(r"-m(?:arch|cpu)=(\S+)", gcc_flags(name))[:1] == chosen
    ]
    return (
        min(naming, key=lambda name: len(archspec.cpu.TARGETS[name].features), default=None)
        if chosen
        else None
    )


def lacks_for(name: str, emulated: str | None = None) -> list[str]:
    """What this CPU, or the emulated one, lacks to run code for that target."""
    target = archspec.cpu.TARGETS[name]
    cpu = archspec.cpu.TARGETS[emulated] if emulated else archspec.cpu.host()
    if not target.features:  # POWER has generations instead
        return [] if target.generation <= cpu.generation else [f"POWER{target.generation} instructions"]
    features = set(cpu.features) | (set() if emulated else _listed_features())
    return sorted(target.features - features)


def _listed_features() -> set[Any]:
    """A virtual machine may have more than the nearest target that archspec finds for it."""
    line = re.search(r"^(?:flags|Features)\s*:(.*)", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    features = set(line[1].split()) if line else set()
    return features | ({"sse3"} if "pni" in features else set())
