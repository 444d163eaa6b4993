"""The CPU target of a run, and whether this CPU can run its code."""

from collections.abc import Iterator
from dataclasses import dataclass

from ebrig.core.choices import EMULATED_CPUS
from ebrig.core.host import cpu, machine
from ebrig.core.report import Finding
from ebrig.core.request import TargetOptions
from ebrig.easybuild import optarch

_QEMU_NAMES = {"power9": "power9le", "power10": "power10le", "cortex-a72": "cortex_a72"}


@dataclass(frozen=True)
class CpuChoice:
    optarch: str | None  # as flags, or GENERIC
    qemu_model: str | None  # None on the host's own architecture

    @property
    def emulated_target(self) -> str | None:
        return _QEMU_NAMES.get(self.qemu_model or "")


def choose_cpu(options: TargetOptions) -> CpuChoice:
    arch = str(options.arch)
    if options.compile_for:
        optarch.flags_for(options.compile_for, arch)  # refused now, if at all
    flags = optarch.flags_for(options.optarch, arch) if options.optarch else None
    if arch == machine.architecture():
        return CpuChoice(flags, None)
    # Under qemu, "native" would mean whatever qemu lets the compiler see.
    if flags in (None, optarch.GENERIC):
        return CpuChoice(optarch.GENERIC, EMULATED_CPUS.get(arch, "max"))
    if arch == "ppc64le":
        return CpuChoice(flags, "power10" if "power10" in str(flags) else EMULATED_CPUS[arch])
    return CpuChoice(flags, "max")


def cpu_warnings(choice: CpuChoice, arch: str) -> Iterator[Finding]:
    target = cpu.target_of(flags := choice.optarch or "", arch)
    if not target or (choice.qemu_model and not choice.emulated_target):
        return
    if lacking := cpu.lacks_for(target, choice.emulated_target):
        yield Finding(
            kind="cpu-flags",
            message=f"This CPU cannot run code for {target}: it lacks {', '.join(lacking)}.",
            evidence=[flags],
            advice="Configure scripts, tests and sanity checks may crash with an illegal instruction.",
        )
