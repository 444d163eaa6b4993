"""The CPU target and the GPUs of a run, and what the user should know of them before the long wait."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ebrig.builds.bench import Bench
from ebrig.diagnosis import cuda
from ebrig.easybuild import arguments, optarch
from ebrig.easybuild.events import Record
from ebrig.easybuild.tasks import Setup
from ebrig.errors import HostError
from ebrig.host import cpu, machine
from ebrig.host import gpus as host_gpus
from ebrig.model.choices import EMULATED_CPUS
from ebrig.model.container import GpuRequest
from ebrig.model.options import Options
from ebrig.model.plan import BuildPlan
from ebrig.model.report import Finding, Gpu
from ebrig.model.text import version_numbers

_CAPABILITIES = "--cuda-compute-capabilities"
_FOR_GPUS = re.compile(
    r"cuda|nvhpc|nvidia|rocm|\bhip\b|\b(gompic|iimpic|goolfc|nvompi|nvofbf)\b", re.IGNORECASE
)
_CUDA_NAMES = ("CUDA", "CUDAcore")
_QEMU_NAMES = {"power9": "power9le", "power10": "power10le", "cortex-a72": "cortex_a72"}


@dataclass(frozen=True)
class CpuChoice:
    optarch: str | None  # as flags, or GENERIC
    qemu_model: str | None  # None on the host's own architecture

    @property
    def emulated_target(self) -> str | None:
        return _QEMU_NAMES.get(self.qemu_model or "")


def choose_cpu(options: Options) -> CpuChoice:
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


def cpu_warnings(flags: str, choice: CpuChoice, arch: str) -> Iterator[Finding]:
    target = cpu.target_of(flags, arch)
    if not target or (choice.qemu_model and not choice.emulated_target):
        return
    if lacking := cpu.lacks_for(target, choice.emulated_target):
        yield Finding(
            kind="cpu-flags",
            message=f"This CPU cannot run code for {target}: it lacks {', '.join(lacking)}.",
            evidence=[flags],
            advice="Configuring, tests and sanity checks may die of an illegal instruction.",
        )


def probe_gpus(bench: Bench, setup: Setup) -> list[Gpu]:
    """What a container really sees. Easyblocks that find no GPU skip their tests, and pass."""
    assert setup.gpus
    bench.progress.phase("Looking for the GPUs from inside a container")
    record = Record()
    try:
        bench.perform("gpus", setup.probe_gpus(), bench.scratch / "gpus", record)
    except HostError as error:
        raise gpus_missing(setup.gpus, bench.engine.name, [error.message, *error.evidence]) from None
    if not record.ended_well or len(record.gpus or []) < max(1, len(setup.gpus.ids)):
        raise gpus_missing(setup.gpus, bench.engine.name, bench.last_lines("gpus", 5), len(record.gpus or []))
    seen = Counter((gpu.model, gpu.driver, gpu.compute_capability) for gpu in record.gpus or [])
    is_nvidia = setup.gpus.vendor == "nvidia"
    return [
        Gpu(
            count=count,
            vendor=setup.gpus.vendor.upper(),
            model=model,
            driver=driver,
            compute_capability=capability or (cuda.capability_of(model) if is_nvidia else None),
        )
        for (model, driver, capability), count in seen.items()
    ]


def gpus_missing(request: GpuRequest, engine: str, evidence: Sequence[str], seen: int = 0) -> HostError:
    asked = f"--gpus {','.join(request.ids) or 'all'}"
    message = f"{asked} was given, but a container sees {f'only {seen}' if seen else 'no GPU'}."
    return HostError(message, host_gpus.remedy(request.vendor, engine), evidence, kind="gpu")


def fit_to_compilers(plan: BuildPlan, setup: Setup) -> None:
    """Name the CPU target as each build's GCC knows it, and apply --compile-for."""
    arch, wish = setup.declared_arch or setup.facts.arch, setup.options.compile_for
    needed = {name for node in plan.nodes for name in node.dependencies}
    compilers: dict[str, str | None] = {}
    for node in plan.nodes:
        inherited = next(filter(None, map(compilers.get, node.dependencies)), None)
        gcc = re.match(r"\d+\.\d+", node.version) if node.software in ("GCC", "GCCcore") else None
        compilers[node.id] = gcc[0] if gcc else inherited
        flags = setup.optarch
        if is_compile_only := bool(wish and node.requested and node.id not in needed):
            flags, node.is_reusable = optarch.flags_for(str(wish), arch), False
            node.arguments = [*arguments.without(node.arguments, ["stop"]), "--stop=build"]
        known = optarch.known_to(flags, arch, inherited or setup.facts.gcc) if flags else None
        if known and (is_compile_only or known != flags):
            node.arguments = [f"--optarch={optarch.for_release(known, setup.easybuild)}", *node.arguments]


def cuda_without_gpu(plan: BuildPlan) -> Iterator[Finding]:
    on_cuda = plan.spreading(lambda node: node.software in _CUDA_NAMES)
    if names := [
        node.easyconfig for node in plan.nodes if node.id in on_cuda and not (node.cached or node.stack)
    ]:
        yield Finding(
            kind="gpu-driver",
            message="CUDA software is built with no GPU: tests that need one will be skipped, or fail.",
            evidence=names[-5:],
            advice="On a host with one, add --gpus all.",
        )


def fit_to_gpus(plan: BuildPlan, gpus: Sequence[Gpu]) -> Iterator[Finding]:
    """Give the GPUs' capabilities to the builds that can use them, and yield what does not fit."""
    own = sorted({gpu.compute_capability for gpu in gpus if gpu.compute_capability}, key=version_numbers)
    using = plan.spreading(lambda node: node.mentions_gpus or _FOR_GPUS.search(node.module or ""))
    warned = set()
    for node in plan.nodes:
        node.uses_gpus = node.id in using
        if not node.uses_gpus:
            node.is_reusable &= not node.requested or not (gpus or node.cuda_capabilities)
            # GCC, for one, would build differently if it were told of them.
            node.arguments = (
                node.arguments if node.requested else arguments.without(node.arguments, arguments.FOR_GPUS)
            )
        if own and not node.cuda_capabilities and (node.uses_gpus or node.requested):
            node.cuda_capabilities = own
            node.arguments = [f"{_CAPABILITIES}={','.join(own)}", *node.arguments]
        closure = [*plan.dependencies_of([node]), node] if gpus and node.uses_gpus else []
        toolkits = [each for each in closure if each.software in _CUDA_NAMES]
        for toolkit in toolkits[-1:]:
            for finding in cuda.misfits(toolkit.version, gpus, node.cuda_capabilities):
                if finding.message not in warned:
                    warned.add(finding.message)
                    yield finding
