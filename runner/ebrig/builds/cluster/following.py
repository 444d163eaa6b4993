"""From the state of a run's jobs to the outcomes of its builds."""

import re
from collections.abc import Iterator, Mapping, Sequence

from ebrig.builds.cluster.records import PartResult
from ebrig.builds.cluster.submitted_run import SubmittedRun
from ebrig.builds.execute.outcome import Outcome
from ebrig.builds.execute.without_building import built_first, without_building
from ebrig.core.plan import KeyedNode, KeyedPlan
from ebrig.core.progress import Progress
from ebrig.core.report import Finding
from ebrig.jobs.following import Follower
from ebrig.jobs.graph import Ledger, LedgerEntry
from ebrig.jobs.job import PLANNING, Trouble
from ebrig.jobs.runner import JobState

_STEP_OF_A_BUILD = re.compile(r"\[\d+/\d+\] .*?\.eb: (.*?) \(at [\w ]+\)(.*)")


class RunFollower(Follower):
    def __init__(self, run: SubmittedRun, progress: Progress) -> None:
        super().__init__(run.graph, progress)
        self.run = run
        self.outcomes: dict[str, Outcome] = {}
        self._positions: dict[str, int] = {}  # of the builds that have started

    def job_started(self, name: str, where: str | None) -> None:
        nodes = planned.plan.nodes if (planned := self.run.planned()) else []
        for position, node in ((n, node) for n, node in enumerate(nodes, 1) if node.name == name):
            self._positions[name], earlier = position, self.run.cache.last_build(node)
            self.progress.build_started(
                node.easyconfig, position, len(nodes), earlier.build.seconds if earlier else None
            )
            self.progress.relay(position, str(where))

    def job_printed(self, name: str, lines: Sequence[str]) -> None:
        for step in _STEP_OF_A_BUILD.findall("\n".join(lines))[-1:] if name in self._positions else ():
            self.progress.relay(self._positions[name], "".join(step))

    def update(self, ledger: Ledger, states: Mapping[str, JobState]) -> None:
        super().update(ledger, states)
        if ledger.entries[PLANNING].state == "passed" and not self.run.submission.only_plans:
            if planned := self.run.planned():
                self._settle(planned.plan)
            self.has_ended &= bool(planned)

    def repetitions(self) -> Iterator[Finding]:
        for name, entry in self.ledger.entries.items():
            result = self.run.result(name)
            requeued = ["was preempted or lost its node"] * (result.restarts if result else 0)
            if reasons := list(dict.fromkeys([*entry.losses, *requeued])):
                subject = "the planning" if name == PLANNING else name
                yield Finding(
                    kind="job-repeated",
                    message=f"The job for {subject} {reasons[0]}, and ran again.",
                    evidence=reasons[1:],
                )

    def settle_the_rest(self) -> None:
        """A run may be given up while some of its jobs have not ended."""
        for name, entry in self.ledger.entries.items():
            if entry.state == "open":
                entry.state = "failed" if name in self._positions else "skipped"
        if planned := self.run.planned():
            self._settle(planned.plan)

    def _settle(self, plan: KeyedPlan) -> None:
        wanted = plan.worth_building()
        for position, node in enumerate(plan.nodes, 1):
            entry = self.ledger.entries.get(node.name)
            if node.id not in self.outcomes and (outcome := self._outcome_of(node, entry, wanted)):
                self.outcomes[node.id] = outcome
                self.progress.build_finished(outcome.build, position, len(plan.nodes))

    def _outcome_of(self, node: KeyedNode, entry: LedgerEntry | None, wanted: set[str]) -> Outcome | None:
        if entry and entry.state == "open":
            return None
        if entry and entry.state == "failed":
            return _unsuccessful(node, entry.trouble or self.ledger.stopped_by, self.run.result(node.name))
        if (not entry or entry.state == "passed") and (outcome := self.run.outcome(node)):
            return outcome
        if not self.outcomes.keys() >= set(built_first(node)):
            return None
        skipped = without_building(node, self.outcomes, wanted, self.run.directory)
        return skipped or Outcome.of(node, "skipped", reason="the run ended first")


def _unsuccessful(node: KeyedNode, trouble: Trouble | None, result: PartResult | None) -> Outcome:
    outcome = result.outcome(node) if result else None
    if not trouble or (outcome and trouble.cause.kind == "timeout" and outcome.findings):
        return outcome or Outcome.of(node, "skipped", reason="the run ended first")
    outcome = outcome or Outcome.of(node, "skipped")
    build, cause = outcome.build, trouble.cause.replace(easyconfig=node.easyconfig)
    outcome.findings = [
        cause.replace(evidence=cause.evidence or [e for f in outcome.findings for e in f.evidence])
    ]
    if trouble.status == "failed":
        build.status, build.reason = "failed", None
        build.failed_step = build.failed_step or next((step.name for step in reversed(build.steps)), None)
    else:
        build.status, build.failed_step = "interrupted" if build.log else "skipped", None
        build.reason = f"the job of {node.easyconfig} did not finish"
    return outcome
