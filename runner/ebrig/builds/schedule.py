"""Which of the builds that are ready start now, and with how many cores."""

from collections.abc import Mapping, Sequence

from ebrig.host import machine
from ebrig.model.plan import BuildPlan, Node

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


def expected_seconds(node: Node) -> float:
    return _LONG_SECONDS.get(node.software, _USUAL_SECONDS)


def chain_seconds(plan: BuildPlan, seconds: Mapping[str, float]) -> dict[str, float]:
    """For each node, the longest way from its start to the end of the run."""
    after = dict.fromkeys(seconds, 0.0)
    chains = {}
    for node in reversed(plan.nodes):
        chains[node.id] = seconds[node.id] + after[node.id]
        for name in node.dependencies:
            after[name] = max(after[name], chains[node.id])
    return chains


class Cores:
    """A build keeps its share until it ends, as make cannot be told of a new one."""

    def __init__(self, jobs: int | None, cores: int | None = None, memory_mib: int | None = None) -> None:
        self._all = cores or machine.cores()
        usable = max(1, min(self._all, (memory_mib or machine.usable_memory_mib()) // machine.MIB_A_COMPILER))
        # Configuring and installing use one core, so even a small host gains from a second build.
        self._jobs = jobs or min(usable, max(2, usable // 4), 16)
        self._total = max(usable, self._jobs)
        self._usable = usable
        self._least = self._total // self._jobs
        self._shares: dict[str, int] = {}

    def room(self) -> int:
        """How many more builds can start."""
        return min(self._jobs - len(self._shares), self._free() // self._least)

    def share_out(self, seconds: Mapping[str, float]) -> dict[str, int | None]:
        """Among builds that start now, by their expected times. None is the whole host."""
        spare, total = self._free() - self._least * len(seconds), sum(seconds.values())
        shares = {name: self._least + int(spare * time / total) for name, time in seconds.items()}
        shares[max(seconds, key=seconds.__getitem__)] += self._free() - sum(shares.values())
        self._shares |= shares
        allowed = {name: min(share, self._usable) for name, share in shares.items()}
        return {name: None if share >= self._all else share for name, share in allowed.items()}

    def give_back(self, name: str) -> None:
        del self._shares[name]

    def _free(self) -> int:
        return self._total - sum(self._shares.values())


def longest_chain_first(ready: Sequence[Node], chains: Mapping[str, float]) -> list[Node]:
    return sorted(ready, key=lambda node: -chains[node.id])
