"""How long builds are expected to take."""

from collections.abc import Mapping

from ebrig.cache.builds import BuildCache
from ebrig.core.plan import KeyedNode, KeyedPlan, PlannedNode

_USUAL_SECONDS = 60


# Rough times on a few cores, for software that has not been built here before.
_LONG_SECONDS = {
    **dict.fromkeys(
        ["PyTorch", "TensorFlow", "jax", "Qt5", "Qt6", "R-bundle-CRAN", "R-bundle-Bioconductor"], 20000
    ),
    **dict.fromkeys(
        ["GCCcore", "LLVM", "Clang", "Rust", "R", "SciPy-bundle", "magma", "OpenFOAM", "VTK"], 5000
    ),
    **dict.fromkeys(["Python", "Perl", "OpenBLAS", "FFTW", "Boost", "Bazel", "nodejs", "Mesa", "X11"], 1200),
    **dict.fromkeys(["CMake", "OpenMPI", "HDF5", "FFmpeg", "NCCL", "UCX", "protobuf", "BLIS", "ICU"], 600),
}


def expected_seconds(node: PlannedNode) -> float:
    return _LONG_SECONDS.get(node.software, _USUAL_SECONDS)


def likely_seconds(node: KeyedNode, cache: BuildCache) -> float:
    if node.cached or node.stack:
        return 0.001
    earlier = cache.last_build(node)
    return (earlier and earlier.build.seconds) or expected_seconds(node)


def chain_seconds(plan: KeyedPlan, seconds: Mapping[str, float]) -> dict[str, float]:
    """For each node, the longest way from its start to the end of the run."""
    after = dict.fromkeys(seconds, 0.0)
    chains = {}
    for node in reversed(plan.nodes):
        chains[node.id] = seconds[node.id] + after[node.id]
        for name in node.dependencies:
            after[name] = max(after[name], chains[node.id])
    return chains
