"""Checking that a container sees the GPUs that were asked for."""

from collections.abc import Sequence

from ebrig.builds.agent import AgentRunner
from ebrig.core.container import GpuRequest
from ebrig.core.errors import HostError
from ebrig.core.host import gpus as host_gpus
from ebrig.core.report import Gpu
from ebrig.easybuild.tasks import AgentTasks
from ebrig.reports.diagnosis import cuda


def probe_gpus(agent: AgentRunner, tasks: AgentTasks) -> list[Gpu]:
    """Easyblocks that find no GPU skip their tests, and pass."""
    assert tasks.gpus
    agent.monitor.progress.phase("Looking for the GPUs from inside a container")
    try:
        record = agent.ask("gpus", tasks.probe_gpus())
    except HostError as error:
        raise gpus_missing(tasks.gpus, agent.engine.name, [error.message, *error.evidence]) from None
    if not record.ended_well or len(record.gpus or []) < max(1, len(tasks.gpus.ids)):
        raise gpus_missing(tasks.gpus, agent.engine.name, agent.last_lines("gpus", 5), len(record.gpus or []))
    seen = [(gpu.model, gpu.driver, gpu.compute_capability) for gpu in record.gpus or []]
    return cuda.counted(tasks.gpus.vendor.upper(), seen)


def gpus_missing(request: GpuRequest, engine: str, evidence: Sequence[str], seen: int = 0) -> HostError:
    asked = f"the GPUs {','.join(request.ids)}" if request.ids else "all GPUs"
    message = f"A container of {engine} was given {asked}, but it sees {f'only {seen}' if seen else 'none'}."
    return HostError(message, host_gpus.remedy(request.vendor, engine), evidence, kind="gpu")
