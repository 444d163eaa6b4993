"""A build is five steps. Each takes what the one before it returned."""

from ebrig.builds.execute.outcome import Outcome
from ebrig.builds.executing import execute_plan
from ebrig.builds.journal import KILLED
from ebrig.builds.planning import plan_run
from ebrig.builds.report import make_report
from ebrig.builds.run import Run
from ebrig.core.errors import EbrigError, UsageError, as_host_error
from ebrig.core.plan import BuildPlan, KeyedPlan
from ebrig.core.report import Report


def build(run: Run) -> Report:
    """Whatever goes wrong becomes part of the report, unless it is a UsageError."""
    plan: BuildPlan | KeyedPlan | None = None
    outcomes: dict[str, Outcome] = {}
    stopped_by: EbrigError | None = None

    def note(graph: BuildPlan) -> BuildPlan:
        nonlocal plan
        return (plan := graph)

    try:
        with run.using_cache():
            run.journal.add_report(make_report(run.provenance, plan, outcomes, KILLED))
            planned = plan_run(run, amend=note)
            plan = planned.plan
            run.journal.add_report(make_report(run.provenance, plan, outcomes, KILLED))
            for node, outcome in execute_plan(run, planned.target.agent, planned.actions, plan):
                outcomes[node.id] = outcome
                run.journal.add_build(plan.positions[node.id], outcome.build, outcome.findings)
    except UsageError:
        raise
    except Exception as error:
        stopped_by = error if isinstance(error, EbrigError) else as_host_error(error)
    return run.secrets.mask_model(make_report(run.provenance, plan, outcomes, stopped_by))
