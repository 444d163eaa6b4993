"""From `--optarch` to the value that EasyBuild gets."""

import re

from ebrig.core.errors import UsageError, closest, unknown
from ebrig.core.host import cpu

GENERIC = "GENERIC"


def flags_for(choice: str, arch: str) -> str:
    """An archspec name becomes GCC's flags; EasyBuild's own values stay as they are."""
    if choice.upper() == GENERIC:
        return GENERIC
    name = choice.lower().replace("-", "_")
    if name not in cpu.targets(arch):  # it may be GCC's own name, such as znver2
        name = (re.fullmatch(r"[\w.-]+", choice) and cpu.target_of(f"-march={choice}", arch)) or name
    if arch == "ppc64le" and f"{name}le" in cpu.targets(arch):
        name += "le"
    if name in cpu.targets(arch):
        return cpu.gcc_flags(name) or GENERIC
    if name in cpu.targets():
        raise UsageError(f"--optarch {choice} is not a CPU of {arch}.", "Check --arch.")
    if name == "native":
        return "-march=native" if arch == "x86_64" else "-mcpu=native"
    is_one_word = re.fullmatch(r"\w[\w.-]*", choice)
    is_bare_flag = re.match(r"a?x[A-Z]|m[a-z]", choice) and not closest(name, cpu.targets(), cutoff=0.8)
    if is_one_word and not is_bare_flag:
        raise unknown("CPU target", choice, [*cpu.targets(arch), GENERIC])
    return choice


def known_to(flags: str, arch: str, gcc: str | None) -> str:
    """An older GCC lacks the names of newer CPUs, and on one of them takes the last that it knows."""
    only_names_cpu = re.fullmatch(r"-?m(arch|cpu)=\S+( -mtune=\S+)?", flags)
    target = cpu.target_of(flags, arch) if only_names_cpu and gcc else None
    if not target or cpu.gcc_flags(target, str(gcc)) == cpu.gcc_flags(target):
        return flags
    return cpu.flags_known_to(target, str(gcc)) or flags


def made_explicit(value: str, native: str) -> str:
    """A value of EasyBuild's that says "native", with the flags that it meant on that machine."""
    return re.sub(r"-?\bm(?:arch|cpu)=native", native, value) if native else value


def for_release(value: str, version: str) -> str:
    """EasyBuild 4 puts the first dash in front itself, and EasyBuild 5 wants it written."""
    dash = "" if version.startswith("4.") else "-"
    parts = []
    for part in value.split(";"):
        compiler, colon, flags = part.rpartition(":")
        parts.append(compiler + colon + (flags if flags in (GENERIC, "") else dash + flags.removeprefix("-")))
    return ";".join(parts)
