"""From the results of a run's jobs to the report that a local build would have written."""

from collections.abc import Mapping

from ebrig.builds.cluster.following import RunFollower
from ebrig.builds.cluster.submitted_run import SubmittedRun
from ebrig.builds.execute.outcome import Outcome
from ebrig.builds.remote import pushing
from ebrig.builds.report import conclude, make_report
from ebrig.builds.resolve.provenance import Provenance
from ebrig.core.errors import EbrigError
from ebrig.core.files.publishing import discard
from ebrig.core.plan import KeyedPlan
from ebrig.core.process import Watchdog
from ebrig.core.progress import Progress
from ebrig.core.report import Finding, Report
from ebrig.jobs import handover
from ebrig.jobs.job import PLANNING
from ebrig.reports import stored


def report_of(follower: RunFollower, watchdog: Watchdog) -> Report:
    run, troubles = follower.run, follower.troubles()
    stopped_by = troubles[0].as_error() if troubles else None
    if planned := run.planned():
        options, plan = run.request.options, planned.plan
        report = conclude(planned.outline, plan.nodes, follower.outcomes, stopped_by, options.not_secret)
        if options.push and not options.no_cache and not follower.ledger.stopped_by:
            report.findings += _push(run, plan, follower.outcomes, follower.progress, watchdog)
    else:
        report = _without_a_plan(run, stopped_by)
    report.findings += follower.repetitions()
    return run.secrets.mask_model(report)


def save(run: SubmittedRun, report: Report) -> Report:
    stored.conclude(report, run.directory)
    discard(run.graph.folder)
    return report


def _without_a_plan(run: SubmittedRun, stopped_by: EbrigError | None) -> Report:
    names = [name.rpartition("/")[2] for name in run.request.easyconfigs if name.endswith(".eb")]
    request = handover.masked(run.request)
    report = make_report(
        Provenance(request, run.directory, None, run.graph.record.time, names), None, {}, stopped_by
    )
    result = run.result(PLANNING)
    learnt = ("system", "engine", "easybuild", "image", "changes")
    return (
        report.replace(**{name: getattr(result.report, name) for name in learnt})
        if result and result.report
        else report
    )


def _push(
    run: SubmittedRun,
    plan: KeyedPlan,
    outcomes: Mapping[str, Outcome],
    progress: Progress,
    watchdog: Watchdog,
) -> list[Finding]:
    """What the jobs could not, as on nodes with no network."""
    builds = [(node, outcomes[node.id].build) for node in plan.nodes if not node.stack]
    keys = [build.cache_key or node.key for node, build in builds if build.status in ("built", "cached")]
    try:
        return pushing.push_all(
            list(map(run.cache.entry, keys)), run.request.options, progress, watchdog
        ).findings()
    except EbrigError as error:  # all verdicts stand
        return [Finding.of(error).replace(kind="push-failed", advice="To try again, run ebrig cache push.")]
