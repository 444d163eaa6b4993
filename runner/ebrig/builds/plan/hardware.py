"""Giving each build the CPU target and the CUDA capabilities that suit it."""

import re
from collections.abc import Iterable, Iterator, Sequence

from ebrig.core.plan import BuildPlan, KeyedPlan
from ebrig.core.report import Finding, Gpu
from ebrig.core.text import version_numbers
from ebrig.easybuild import arguments, optarch
from ebrig.easybuild.tasks import AgentTasks
from ebrig.reports.diagnosis import cuda

_CAPABILITIES = "--cuda-compute-capabilities"


_FOR_GPUS = re.compile(
    r"cuda|nvhpc|nvidia|rocm|\bhip\b|\b(gompic|iimpic|goolfc|nvompi|nvofbf)\b", re.IGNORECASE
)


_CUDA_NAMES = ("CUDA", "CUDAcore")


def with_cpu_targets(plan: BuildPlan, tasks: AgentTasks) -> BuildPlan:
    """Name the CPU target as each build's GCC knows it, and apply --compile-for."""
    compile_for, needed = (
        tasks.options.compile_for,
        {name for node in plan.nodes for name in node.dependencies},
    )
    compilers: dict[str, str | None] = {}
    nodes = []
    for node in plan.nodes:
        inherited = next(filter(None, map(compilers.get, node.dependencies)), None)
        gcc = re.match(r"\d+\.\d+", node.version) if node.software in ("GCC", "GCCcore") else None
        compilers[node.id] = gcc[0] if gcc else inherited
        flags, words = tasks.optarch, node.arguments
        if is_compile_only := bool(compile_for and node.requested and node.id not in needed):
            flags = optarch.flags_for(str(compile_for), tasks.arch)
            words = [*arguments.without(words, ["stop"]), "--stop=build"]
        known = optarch.known_to(flags, tasks.arch, inherited or tasks.facts.gcc) if flags else None
        if known and (is_compile_only or known != flags):
            words = [f"--optarch={optarch.for_release(known, tasks.easybuild)}", *words]
        nodes.append(node.replace(arguments=words))
    return BuildPlan(nodes=nodes)


def with_capabilities(plan: BuildPlan, gpus: Sequence[Gpu]) -> BuildPlan:
    """Give the GPUs' compute capabilities to the builds that can use them."""
    own = sorted({gpu.compute_capability for gpu in gpus if gpu.compute_capability}, key=version_numbers)
    using = plan.with_dependants(lambda node: node.mentions_gpus or _FOR_GPUS.search(node.module or ""))
    nodes = []
    for node in plan.nodes:
        if node.id in using:
            node = node.replace(uses_gpus=True)
        elif not node.requested:  # GCC, for one, would build differently if it were told of them
            node = node.replace(arguments=arguments.without(node.arguments, arguments.FOR_GPUS))
        if own and not node.cuda_capabilities and (node.uses_gpus or node.requested):
            node = node.replace(
                cuda_capabilities=own, arguments=[f"{_CAPABILITIES}={','.join(own)}", *node.arguments]
            )
        nodes.append(node)
    return BuildPlan(nodes=nodes)


def cuda_misfits(plan: BuildPlan, gpus: Sequence[Gpu]) -> Iterable[Finding]:
    found: dict[str, Finding] = {}
    for node in (node for node in plan.nodes if gpus and node.uses_gpus):
        toolkits = [each for each in [*plan.dependencies_of([node]), node] if each.software in _CUDA_NAMES]
        for toolkit in toolkits[-1:]:
            found |= {
                each.message: each for each in cuda.misfits(toolkit.version, gpus, node.cuda_capabilities)
            }
    return found.values()


def cuda_without_gpu(plan: KeyedPlan) -> Iterator[Finding]:
    on_cuda = plan.with_dependants(lambda node: node.software in _CUDA_NAMES)
    if names := [
        node.easyconfig for node in plan.nodes if node.id in on_cuda and not (node.cached or node.stack)
    ]:
        yield Finding(
            kind="gpu-driver",
            message="CUDA software is built with no GPU: tests that need one will be skipped, or fail.",
            evidence=names[-5:],
            advice="On a host with one, add --gpus all.",
        )
