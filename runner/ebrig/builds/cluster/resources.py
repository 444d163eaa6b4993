"""What each job asks Slurm for."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass

from ebrig.builds import handover
from ebrig.builds.actions import durations
from ebrig.builds.cluster.records import PLANNING, Allocation, JobPlan
from ebrig.core.host import machine
from ebrig.core.plan import BuildPlan, KeyedNode
from ebrig.core.report import Build
from ebrig.core.request import Options
from ebrig.core.settings.job_tables import JobSettings
from ebrig.slurm import nodes as slurm_nodes
from ebrig.slurm.job_settings import SlurmJob
from ebrig.slurm.nodes import Node

_USUAL_CORES = 8
_MOST_MINUTES = 72 * 60  # unless a setting allows more
_MINUTES_TO_PLAN, _MINUTES_IF_UNKNOWN, _MINUTES_IF_LONG = 60, 4 * 60, 24 * 60
_LONG_SECONDS = 5000
_SPARE_MINUTES, _SPARE_MIB, _MIB_TO_PLAN = 10, 1024, 2048
_LEAST_MIB = 256  # Slurm says that a node has 1 MiB if it was not told
_BRIEF_CPU_SECONDS = 120
_BUSY = 0.6  # a build that used this much of its cores could use more


def with_gpu_choice(plan: BuildPlan, options: Options, tables: JobSettings[SlurmJob]) -> BuildPlan:
    """If no software is known to use a GPU, then --gpus is meant for the requested builds."""
    if not options.demanded_gpus:
        return plan
    is_for_requested = not any(node.uses_gpus for node in plan.nodes)
    nodes = []
    for node in plan.nodes:
        chosen = tables.of_software(node.software).get("gpus")
        uses = chosen != "0" if chosen else node.uses_gpus or (node.requested and is_for_requested)
        nodes.append(node.replace(uses_gpus=uses))
    return BuildPlan(nodes=nodes)


@dataclass(frozen=True)
class Resources:
    options: Options
    tables: JobSettings[SlurmJob]
    nodes: Sequence[Node]

    def for_planning(self, usual_command: Sequence[str]) -> JobPlan:
        """It has the GPUs of the run, to see what they are."""
        limits = _Limits(
            self._settings(bool(self.options.demanded_gpus)), self.nodes, self.options.demanded_gpus
        )
        first = limits.allocation(1, _MIB_TO_PLAN, _MINUTES_TO_PLAN)
        return limits.plan(PLANNING, first, limits.allocation(1), usual_command)

    def for_build(self, node: KeyedNode, earlier: Build | None) -> JobPlan:
        gpus = self.options.demanded_gpus if node.uses_gpus else None
        settings, own = self._settings(bool(gpus), node.software), self.tables.of_software(node.software)
        limits = _Limits(settings, self.nodes, gpus)
        cores = limits.cores if "cores" in own else min(limits.cores, _cores_wanted(earlier))
        measured = (
            math.ceil(earlier.largest_process_mib * 1.25) if earlier and earlier.largest_process_mib else None
        )
        if measured and "memory" not in own:
            memory = measured * cores + _SPARE_MIB
        else:
            memory = settings.memory_mib or max(limits.share_of_a_node(cores), cores * machine.MIB_A_COMPILER)
        if earlier and earlier.seconds and "time" not in own:
            slowdown = max(1, (earlier.cores or cores) / cores)
            minutes = math.ceil(2 * earlier.seconds * slowdown / 60) + _SPARE_MINUTES
        else:
            is_long = durations.expected_seconds(node) >= _LONG_SECONDS
            minutes = settings.time or (_MINUTES_IF_LONG if is_long else _MINUTES_IF_UNKNOWN)
        # Whoever names the cores of one software knows that they fit.
        mib_a_process = 1 if "cores" in own else measured or machine.MIB_A_COMPILER
        first = limits.allocation(cores, memory, minutes, mib_a_process)
        generous = limits.allocation(cores, mib_a_process=mib_a_process)
        like_planning = _placement(settings) == _placement(self._settings(bool(self.options.demanded_gpus)))
        job = limits.plan(node.name, first, generous, handover.THIS_EBRIG)
        return job.replace(software=node.software, is_placed_like_planning=like_planning)

    def _settings(self, has_gpus: bool, software: str = "") -> SlurmJob:
        return self.tables.of(str(self.options.arch), has_gpus, software)


class _Limits:
    """The most that the settings and the partition allow a job."""

    def __init__(self, settings: SlurmJob, nodes: Sequence[Node], gpus: str | None) -> None:
        self._settings, self._gpus = settings, gpus
        named = re.findall(r"(?:^| )(?:--partition[= ]|-p ?)(\S+)", " ".join(settings.options))
        self._nodes = slurm_nodes.in_partition(nodes, named[-1] if named else settings.partition)
        cores = [node.cores for node in self._nodes]
        self.cores = min(settings.cores or min([_USUAL_CORES, *cores]), max(cores, default=1 << 16))
        self._node_mib = min((node.memory_mib for node in self._nodes), default=0)
        limits = [node.most_minutes for node in self._nodes]
        self._partition_minutes = max(filter(None, limits), default=None) if all(limits) else None

    def share_of_a_node(self, cores: int) -> int:
        return min((node.memory_mib * cores // node.cores for node in self._nodes), default=0)

    def allocation(
        self, cores: int, memory_mib: int | None = None, minutes: int | None = None, mib_a_process: int = 1
    ) -> Allocation:
        """What is not given is as much as is allowed."""
        settings = self._settings
        minutes = min(filter(None, [minutes, settings.time or _MOST_MINUTES, self._partition_minutes]))
        # The system keeps a part of a node's memory.
        most_mib = settings.memory_mib or self._node_mib * 9 // 10
        if _LEAST_MIB <= (largest := max((node.memory_mib for node in self._nodes), default=0)) < most_mib:
            most_mib = largest * 9 // 10
        if (
            settings.memory == "0"
            or most_mib < _LEAST_MIB
            or any("--mem" in each for each in settings.options)
        ):
            memory_mib = settings.memory_mib
        else:
            memory_mib = min(memory_mib or most_mib, most_mib)
        memory = settings.memory if memory_mib == settings.memory_mib else f"{memory_mib}M"
        return Allocation(
            options=settings.replace(cores=cores, time=minutes, memory=memory).sbatch_options(self._gpus),
            minutes=minutes,
            memory_mib=memory_mib,
            parallel=max(1, min(cores, memory_mib // mib_a_process)) if memory_mib else cores,
        )

    def plan(self, name: str, first: Allocation, generous: Allocation, command: Sequence[str]) -> JobPlan:
        return JobPlan(
            name=name,
            first=first,
            generous=generous,
            partition_minutes=self._partition_minutes,
            before_script=self._settings.before_script,
            command=self._settings.command or tuple(command),
        )


def _cores_wanted(earlier: Build | None) -> int:
    unlimited = 1 << 16
    if not earlier or earlier.cpu_seconds is None or not earlier.seconds:
        return unlimited
    if earlier.cpu_seconds < _BRIEF_CPU_SECONDS:
        return 1
    busy_cores = earlier.cpu_seconds / earlier.seconds
    return unlimited if busy_cores >= _BUSY * (earlier.cores or 1) else math.ceil(2 * busy_cores)


def _placement(settings: SlurmJob) -> tuple[object, ...]:
    return settings.partition, settings.options
