"""Putting the execute step together, for a whole plan or for one node of it."""

from collections.abc import Iterator, Mapping

from ebrig.builds.actions.factory import ActionFactory
from ebrig.builds.agent import AgentRunner
from ebrig.builds.execute.container_build import Builder
from ebrig.builds.execute.cores import CoreShares
from ebrig.builds.execute.outcome import Outcome
from ebrig.builds.execute.scheduler import BuildScheduler, Outcomes
from ebrig.builds.execute.transfers import Transfers
from ebrig.builds.run import Run
from ebrig.core.host import machine
from ebrig.core.plan import KeyedPlan
from ebrig.engines import Engine


def start_transfers(run: Run, engine: Engine, plan: KeyedPlan) -> Transfers:
    return Transfers(plan, engine, run.images, run.workspace, run.monitor)


def execute_plan(
    run: Run,
    agent: AgentRunner,
    actions: ActionFactory,
    plan: KeyedPlan,
    known: Mapping[str, Outcome] | None = None,
    cores: CoreShares | None = None,
) -> Outcomes:
    """Yields the outcome of each node that is not `known`. Unless given `cores`, it shares out the host's."""
    builder = Builder(
        agent, actions, run.images, run.workspace, run.monitor, run.resumed, run.provenance.started
    )
    cores = cores or CoreShares(run.options.jobs, actions.tasks.most_cores)
    return BuildScheduler(
        plan, known or {}, builder, cores, start_transfers(run, agent.engine, plan)
    ).outcomes()


def execute_node(
    run: Run,
    agent: AgentRunner,
    actions: ActionFactory,
    plan: KeyedPlan,
    known: Mapping[str, Outcome],
    cores: int,
) -> Iterator[Outcome]:
    """Builds the plan's last node, on the `known` outcomes of the others. It yields before it has pushed."""
    *dependencies, node = plan.nodes
    plan = KeyedPlan(nodes=[*dependencies, node.replace(is_goal=True)])
    shares = CoreShares(1, actions.tasks.most_cores, cores, cores * machine.MIB_A_COMPILER)
    return (outcome for _, outcome in execute_plan(run, agent, actions, plan, known, shares))
