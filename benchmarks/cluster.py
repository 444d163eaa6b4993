"""Measure how well a graph is spread over a Slurm of eight nodes on loopback. Exits 1 if an aim is missed.

It needs root, Slurm and an engine. Other options go to ebrig build.
"""

import argparse
import heapq
import json
import os
import re
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import loopback_slurm
from ebrig.builds.actions import durations
from ebrig.core.choices import LAST_EASYBUILD_4
from ebrig.core.plan import KeyedPlan
from ebrig.core.run_directory import RunDirectory
from measuring import EBRIG, Figure, run
from run import cache, easyconfig

_NODES = 8
_PYTORCH = "PyTorch-1.10.0-fosscuda-2020b.eb"
# From the real stack on two cores. All other software counts with the rough times of durations.py.
_MEASURED_SECONDS = {
    "GCCcore": 1864,
    "binutils": 317,
    "OpenMPI": 900,
    "CMake": 674,
    "OpenBLAS": 536,
    "Python": 397,
    "FFTW": 228,
}


def pytorch(scratch: Path, options: Sequence[str]) -> KeyedPlan:
    plan = [EBRIG, "plan", *options, "--easybuild", LAST_EASYBUILD_4]
    run([*plan, _PYTORCH], code=1)  # its sources are absent
    [shipped] = cache().glob(f"easybuild/{LAST_EASYBUILD_4}/easyconfigs/**/p/PyTorch/{_PYTORCH}")
    (scratch / _PYTORCH).write_text(re.sub(r".*\('SciPy-bundle'.*\n", "", shipped.read_text()))
    run([*plan, scratch / _PYTORCH, "--out", scratch / "plan"], code=1)
    return RunDirectory(scratch / "plan").read_plan()


def sleeping(folder: Path, needs: Mapping[str, list[str]], seconds: float) -> Path:
    """Returns the last of them."""
    folder.mkdir()
    work = {"postinstallcmds": [f"sleep {seconds}"]}
    files = [
        easyconfig(folder, name, [], builddependencies=[(each, "1") for each in needs[name]], **work)
        for name in needs
    ]
    return files[-1]


def spreading(scratch: Path, plan: KeyedPlan, options: Sequence[str], seconds: float) -> Iterator[Figure]:
    names = {node.id: f"part{number}" for number, node in enumerate(plan.nodes)}
    needs = {names[node.id]: [names[each] for each in node.dependencies] for node in plan.nodes}
    top = sleeping(scratch / "graph", needs, seconds)
    chain = max(durations.chain_seconds(plan, dict.fromkeys(names, seconds)).values())
    bound = max(chain, len(names) * seconds / _NODES)
    report, cost = run(
        [EBRIG, "build", top, *options, "--executor=slurm", "--out", scratch / "run", "--json"]
    )
    assert json.loads(report)["succeeded"] == len(names)
    detail = f"{cost.seconds:.0f} s against {bound:.0f} s; the longest chain has {chain / seconds:.0f} builds"
    yield Figure(f"{len(names)} builds, against the lower bound", cost.seconds / bound, 1.25, detail)


def submitting(scratch: Path, cluster: loopback_slurm.Cluster, options: Sequence[str]) -> Iterator[Figure]:
    needs = {f"part{number}": [f"part{number // 2}"] * (number > 0) for number in range(199)}
    top = sleeping(scratch / "many", needs | {"top": list(needs)}, 600)
    cost = run([EBRIG, "build", top, *options, "--executor=slurm", "--out", scratch / "queued", "--detach"])[
        1
    ]
    jobs = [job for job in cluster.jobs("%i %j") if not job.endswith("ebrig-plan")]
    cluster.run("scancel", *(job.split()[0] for job in jobs))
    assert len(jobs) == 200
    yield Figure("submitting 200 jobs, planning included, s", cost.seconds, 20)


def estimated_hours(plan: KeyedPlan, nodes: int) -> float:
    """With no waiting in the queue, and the longest chain first."""
    seconds = {n.id: _MEASURED_SECONDS.get(n.software) or durations.expected_seconds(n) for n in plan.nodes}
    chains = durations.chain_seconds(plan, seconds)
    waiting = sorted(plan.nodes, key=lambda node: -chains[node.id])
    now, done, running = 0.0, set[str](), list[tuple[float, str]]()
    while waiting or running:
        for node in [node for node in waiting if done.issuperset(node.dependencies)][: nodes - len(running)]:
            waiting.remove(node)
            heapq.heappush(running, (now + seconds[node.id], node.id))
        now, name = heapq.heappop(running)
        done.add(name)
    return now / 3600


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--sleep", type=float, default=40, help="the seconds of each build")
    parser.add_argument("--only", choices=["submitting", "spreading"])
    own, others = parser.parse_known_args()
    options, figures = ["--os=debian-12", "--offline", *others], list[Figure]()
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as of_slurm:
        Path(of_slurm).chmod(0o755)
        plan = pytorch(scratch := Path(folder), options)
        for nodes in (1, 2, 4, _NODES):
            print(f"PyTorch on {nodes} nodes, estimated: {estimated_hours(plan, nodes):.1f} h", flush=True)
        with loopback_slurm.running(Path(of_slurm), _NODES, cores=1) as cluster:
            os.environ |= cluster.environment
            figures += spreading(scratch, plan, options, own.sleep) if own.only != "submitting" else []
            figures += submitting(scratch, cluster, options) if own.only != "spreading" else []
    print(*figures, sep="\n")
    return int(any(figure.value > figure.aim for figure in figures))


if __name__ == "__main__":
    sys.exit(main())
