"""Giving each build the CPU target, the GPUs and the CUDA capabilities that suit it."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from ebrig.builds.resolve.gpus import probe_gpus
from ebrig.builds.resolve.step import Target
from ebrig.core.errors import HostError
from ebrig.core.host import machine
from ebrig.core.host.gpus import at_hand
from ebrig.core.plan import BuildPlan, Graph, KeyedPlan, PlannedNode
from ebrig.core.report import Finding, Gpu
from ebrig.core.text import version_numbers
from ebrig.easybuild import arguments, optarch
from ebrig.easybuild.tasks import AgentTasks
from ebrig.reports.diagnosis import cuda

NO_GPU = "no-gpu"  # the kind of a finding
_CAPABILITIES = "--cuda-compute-capabilities"
_FOR_GPUS = {
    "nvidia": re.compile(r"cuda|nvhpc|nvidia|\b(gompic|iimpic|goolfc|nvompi|nvofbf)\b", re.IGNORECASE),
    "amd": re.compile(r"rocm|\bhip\b", re.IGNORECASE),
}
_CUDA_NAMES = ("CUDA", "CUDAcore")
_COMPILING_NOTHING = {"Binary", "PackedBinary", "Tarball", "Toolchain", "EB_cuDNN"}


def with_cpu_targets(plan: BuildPlan, tasks: AgentTasks) -> BuildPlan:
    """Name the CPU target as each build's GCC knows it, and apply --compile-for."""
    compile_for = tasks.options.compile_for
    needed = {name for node in plan.nodes for name in node.dependencies}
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


def with_gpu_users(plan: BuildPlan) -> BuildPlan:
    using = plan.with_dependants(lambda node: node.mentions_gpus or _makers_named_by(node))
    return BuildPlan(nodes=[node.replace(uses_gpus=node.id in using) for node in plan.nodes])


def with_gpus_at_hand(target: Target, plan: BuildPlan) -> Target:
    """For --gpus auto. If the engine cannot pass them on, the run goes on without."""
    if target.tasks.options.gpus not in (None, "auto") or target.tasks.arch != machine.architecture():
        return target
    if not any(node.uses_gpus and not node.stack for node in plan.nodes) or not (request := at_hand()):
        return target
    if request.vendor not in (
        {maker for node in plan.nodes for maker in _makers_named_by(node)} or _FOR_GPUS
    ):
        return target
    tasks = replace(target.tasks, gpus=request)
    try:
        return replace(target, tasks=tasks, gpus=probe_gpus(target.agent, tasks))
    except HostError as error:
        target.agent.monitor.warn([Finding.of(error).replace(kind=NO_GPU)])
        return target


def with_capabilities(plan: BuildPlan, target: Target) -> BuildPlan:
    """Give the GPUs' compute capabilities to the builds that can use them."""
    own = sorted(
        {gpu.compute_capability for gpu in target.gpus if gpu.compute_capability}, key=version_numbers
    )
    nodes = []
    for node in plan.nodes:
        if not (node.uses_gpus or node.requested):  # GCC, for one, would build differently if it were told
            node = node.replace(arguments=arguments.without(node.arguments, arguments.FOR_GPUS))
        is_given = node.uses_gpus or (node.requested and target.tasks.options.demanded_gpus)
        if own and is_given and not node.cuda_capabilities:
            node = node.replace(
                cuda_capabilities=own, arguments=[f"{_CAPABILITIES}={','.join(own)}", *node.arguments]
            )
        nodes.append(node)
    return BuildPlan(nodes=nodes)


def cuda_misfits(plan: BuildPlan, gpus: Sequence[Gpu]) -> Iterable[Finding]:
    found: dict[str, Finding] = {}
    for node in plan.nodes if gpus else ():
        if version := _cuda_of(node, plan):
            found |= {each.message: each for each in cuda.misfits(version, gpus, node.cuda_capabilities)}
    return found.values()


def capabilities_that_nvcc_refuses(node: PlannedNode, plan: Graph[PlannedNode]) -> list[Finding]:
    """A dependency may well ignore them, unless it is known to use them."""
    is_compiled = node.requested and _COMPILING_NOTHING.isdisjoint(node.easyblocks)
    uses_them = node.mentions_gpus or node.needs_cuda_capabilities or is_compiled
    version = _cuda_of(node, plan) if uses_them and node.software not in _CUDA_NAMES else None
    return list(cuda.unknown_capabilities(version, node.cuda_capabilities)) if version else []


def built_without_gpu(plan: KeyedPlan) -> Iterator[Finding]:
    using = plan.with_dependants(_makers_named_by)
    fresh = (node for node in plan.nodes if node.decision.runs)
    if names := [node.easyconfig for node in fresh if node.id in using or node.mentions_gpus]:
        yield Finding(
            kind=NO_GPU,
            message="Software for GPUs is built with no GPU: tests that need one are skipped, or fail.",
            evidence=names[-5:],
            advice="Build it on a host with a GPU. On a cluster, --gpus all asks for one.",
        )


def _makers_named_by(node: PlannedNode) -> list[str]:
    modules = " ".join([node.module or "", *node.external_modules])
    return [maker for maker, sign in _FOR_GPUS.items() if sign.search(modules)]


def _cuda_of(node: PlannedNode, plan: Graph[PlannedNode]) -> str | None:
    below = [*plan.dependencies_of([node]), node] if node.uses_gpus else []
    return next((each.version for each in reversed(below) if each.software in _CUDA_NAMES), None)
