"""What each job asks the batch system for."""

import math
from collections.abc import Callable
from dataclasses import dataclass

from ebrig.builds.actions import durations
from ebrig.core.host import machine
from ebrig.core.plan import BuildPlan, KeyedNode
from ebrig.core.report import Build
from ebrig.core.request import BuildRequest, Options, TargetOptions
from ebrig.core.settings.job_tables import JobSettings
from ebrig.jobs.job import PLANNING, Job
from ebrig.jobs.runner import Runner
from ebrig.jobs.settings import JobTable, Resources

_USUAL_CORES = 8
_MOST_MINUTES = 72 * 60  # unless a setting allows more
_MINUTES_TO_PLAN, _MINUTES_IF_UNKNOWN, _MINUTES_IF_LONG = 60, 4 * 60, 24 * 60
_LONG_SECONDS = 5000
_SPARE_MINUTES, _SPARE_MIB, _MIB_TO_PLAN = 10, 1024, 2048
_LEAST_MIB = 256  # a node whose memory was never configured shows 1 MiB
_BRIEF_CPU_SECONDS = 120
_BUSY = 0.6  # a build that used this much of its cores could use more


def with_gpu_choice(plan: BuildPlan, options: TargetOptions, tables: JobSettings[JobTable]) -> BuildPlan:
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
class Estimator:
    options: Options
    tables: JobSettings[JobTable]
    runner: Runner
    tick: Callable[[], None]

    def planning_job(self, request: BuildRequest) -> Job:
        """It has the GPUs of the run, to see what they are."""
        limits = self._limits(self.options.demanded_gpus)
        first = limits.resources(1, _MIB_TO_PLAN, _MINUTES_TO_PLAN)
        return Job(name=PLANNING, request=request, part="plan", resources=first, generous=limits.resources(1))

    def with_resources(self, job: Job, node: KeyedNode, earlier: Build | None) -> Job:
        limits = self._limits(self.options.demanded_gpus if node.uses_gpus else None, node.software)
        settings, own = limits.settings, self.tables.of_software(node.software)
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
        planning = self._limits(self.options.demanded_gpus).settings
        return job.replace(
            resources=limits.resources(cores, memory, minutes, mib_a_process),
            generous=limits.resources(cores, mib_a_process=mib_a_process),
            is_placed_like_planning=(settings.partition, settings.options)
            == (planning.partition, planning.options),
        )

    def _limits(self, gpus: str | None, software: str = "") -> "_Limits":
        table = self.tables.of(str(self.options.arch), bool(gpus), software).with_gpus(gpus)
        return _Limits(Resources.of(table, self.options.arch), self.runner, self.tick)


class _Limits:
    """The most that the settings and the partition allow a job."""

    def __init__(self, settings: Resources, runner: Runner, tick: Callable[[], None]) -> None:
        self.settings, self._nodes = settings, runner.nodes(tick, settings)
        self._has_its_memory = settings.memory == "0" or runner.sets_memory(settings.options)
        cores = [node.cores for node in self._nodes]
        self.cores = min(settings.cores or min([_USUAL_CORES, *cores]), max(cores, default=1 << 16))
        self._node_mib = min((node.memory_mib for node in self._nodes), default=0)
        limits = [node.most_minutes for node in self._nodes]
        self._partition_minutes = max(filter(None, limits), default=None) if all(limits) else None

    def share_of_a_node(self, cores: int) -> int:
        return min((node.memory_mib * cores // node.cores for node in self._nodes), default=0)

    def resources(
        self, cores: int, memory_mib: int | None = None, minutes: int | None = None, mib_a_process: int = 1
    ) -> Resources:
        """What is not given is as much as is allowed."""
        settings = self.settings
        minutes = min(filter(None, [minutes, settings.time or _MOST_MINUTES, self._partition_minutes]))
        # The system keeps a part of a node's memory.
        most_mib = settings.memory_mib or self._node_mib * 9 // 10
        if _LEAST_MIB <= (largest := max((node.memory_mib for node in self._nodes), default=0)) < most_mib:
            most_mib = largest * 9 // 10
        if self._has_its_memory or most_mib < _LEAST_MIB:
            memory_mib = settings.memory_mib
        else:
            memory_mib = min(memory_mib or most_mib, most_mib)
        return settings.replace(
            cores=cores,
            time=minutes,
            memory=settings.memory if memory_mib == settings.memory_mib else f"{memory_mib}M",
            parallel=max(1, min(cores, memory_mib // mib_a_process)) if memory_mib else cores,
            has_most_time=minutes == self._partition_minutes,
        )


def _cores_wanted(earlier: Build | None) -> int:
    unlimited = 1 << 16
    if not earlier or earlier.cpu_seconds is None or not earlier.seconds:
        return unlimited
    if earlier.cpu_seconds < _BRIEF_CPU_SECONDS:
        return 1
    busy_cores = earlier.cpu_seconds / earlier.seconds
    return unlimited if busy_cores >= _BUSY * (earlier.cores or 1) else math.ceil(2 * busy_cores)
