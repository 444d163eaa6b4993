"""Watching the jobs of runs, saying what they do, and making a run's report when they have ended."""

import re
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress

from ebrig.builds.cluster import dispatcher
from ebrig.builds.cluster.records import PLANNING, JobResult, Ledger, LedgerEntry, Trouble
from ebrig.builds.cluster.submitted_run import SubmittedRun
from ebrig.builds.execute.outcome import Outcome
from ebrig.builds.execute.without_building import built_first, without_building
from ebrig.core.errors import EbrigError, HostError, TimedOut
from ebrig.core.plan import KeyedNode, KeyedPlan
from ebrig.core.process import Watchdog
from ebrig.core.progress import SIGN_OF_LIFE_SECONDS, Progress
from ebrig.core.report import Finding
from ebrig.core.text import counted
from ebrig.slurm import jobs, queue
from ebrig.slurm.queue import JobState

_SECONDS_TO_CANCEL = 90  # a job that is submitting holds the lock
_STEP_OF_A_BUILD = re.compile(r"\[\d+/\d+\] .*?\.eb: (.*?) \(at [\w ]+\)(.*)")


class Follower:
    """What is known of one run, as of the last look."""

    def __init__(self, run: SubmittedRun, progress: Progress) -> None:
        self.run, self._progress = run, progress
        self.ledger = run.ledger()
        self.states: dict[str, JobState] = {}  # by name
        self.outcomes: dict[str, Outcome] = {}
        self.has_ended = False
        self._told: dict[str, tuple[str, str]] = {}  # each running job, and its node
        self._shown: dict[str, int] = {}  # bytes of each job's output
        self._tally, self._said_at = "", 0.0

    def update(self, ledger: Ledger, states: Mapping[str, JobState]) -> None:
        self.ledger, entries = ledger, ledger.entries
        self.states = {
            name: states[each.job] for name, each in entries.items() if each.job and each.job in states
        }
        planned = self.run.planned() if entries[PLANNING].state == "passed" else None
        if planned:
            self._settle(planned.plan)
        self._say_the_tally()
        # A job that has its verdict may still be pushing. One on a dead node is completing for ever.
        is_busy = any(
            not (state.has_ended or state.name == "COMPLETING" or entries[name].is_borrowed)
            for name, state in self.states.items()
        )
        awaits_the_plan = entries[PLANNING].state == "passed" and not (
            planned or self.run.submission.only_plans
        )
        self.has_ended = not (is_busy or ledger.is_open or ledger.to_cancel or awaits_the_plan)

    def troubles(self) -> list[Trouble]:
        """The gravest first."""
        found = [self.ledger.stopped_by, *(entry.trouble for entry in self.ledger.entries.values())]
        order = ("interrupted", "error", "failed")
        return sorted(filter(None, found), key=lambda trouble: order.index(trouble.status))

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
        """For a run that is given up while some of its jobs have not ended."""
        for name, entry in self.ledger.entries.items():
            if entry.state == "open":
                entry.state = "failed" if name in self._told else "skipped"
        if planned := self.run.planned():
            self._settle(planned.plan)

    def _settle(self, plan: KeyedPlan) -> None:
        wanted = plan.worth_building()
        for position, node in enumerate(plan.nodes, 1):
            entry = self.ledger.entries.get(node.name)
            if node.id in self.outcomes:
                continue
            if entry and not entry.is_borrowed:
                self._show(node, entry, position, len(plan.nodes))
            if outcome := self._outcome_of(node, entry, wanted):
                self.outcomes[node.id] = outcome
                self._progress.build_finished(outcome.build, position, len(plan.nodes))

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

    def _show(self, node: KeyedNode, entry: LedgerEntry, position: int, total: int) -> None:
        state = self.states.get(node.name)
        if entry.job and state and state.name == "RUNNING" and entry.state == "open":
            if self._told.get(node.name) != (entry.job, state.detail):
                self._told[node.name], self._shown[node.name] = (entry.job, state.detail), 0
                earlier = self.run.cache.last_build(node)
                self._progress.build_started(
                    node.easyconfig, position, total, earlier.build.seconds if earlier else None
                )
                self._progress.relay(
                    position, f"job {queue.number_of(entry.job)} is running on {state.detail}"
                )
            with suppress(OSError), self.run.output(node.name).open("rb") as output:
                output.seek(self._shown[node.name])
                news = output.read()
                self._shown[node.name] += len(news := news[: news.rfind(b"\n") + 1])
                for step in _STEP_OF_A_BUILD.findall(news.decode(errors="replace"))[-1:]:
                    self._progress.relay(position, "".join(step))

    def _say_the_tally(self) -> None:
        entries = {name: entry for name, entry in self.ledger.entries.items() if entry.state == "open"}
        if PLANNING in entries and (state := self.states.get(PLANNING)):
            number = queue.number_of(str(entries[PLANNING].job))
            where = f" ({state.detail})" if state.detail else ""
            tally = f"The planning job {number} is {state.name.lower()}{where}"
        else:
            names = Counter(_standing(entry, self.states.get(name)) for name, entry in entries.items())
            tally = f"{counted(len(entries), 'build')} left: " + ", ".join(
                f"{n} {name}" for name, n in names.items()
            )
        is_news = tally != self._tally and (
            PLANNING in entries or self._tally.startswith("The planning") or not self._tally
        )
        if entries and (is_news or time.monotonic() - self._said_at > SIGN_OF_LIFE_SECONDS):
            self._tally, self._said_at = tally, time.monotonic()
            self._progress.phase(tally)


def look(followers: Sequence[Follower], tick: Callable[[], None], stop: Trouble | None = None) -> None:
    ledgers, states = dispatcher.advance([each.run for each in followers], tick, stop)
    for follower, ledger in zip(followers, ledgers, strict=True):
        follower.update(ledger, states)


def follow(
    followers: Sequence[Follower],
    progress: Progress,
    watchdog: Watchdog,
    is_done: Callable[[Follower], bool] = lambda follower: follower.has_ended,
) -> Iterator[Follower]:
    """Yields each when it is done. Raises HostError if Slurm stays silent."""
    polling, left = jobs.Polling(progress, watchdog), list(followers)
    while left:
        with polling.bearing_silence():
            look(left, watchdog.check)
        for follower in list(filter(is_done, left)):
            left.remove(follower)
            yield follower
        # A job ends a moment after it has written its result.
        if any(not each.ledger.is_open for each in left):
            polling.hurry()
        if left:
            polling.pause(lambda: [each.run.result_files() for each in left])


def cancel(followers: Sequence[Follower], reason: EbrigError, progress: Progress) -> None:
    """It gives the jobs a moment to say how far they got."""
    progress.phase(f"{reason.message} Cancelling the jobs")
    stop, remedy = Trouble.of(reason), "The jobs may continue. Check them with squeue, or collect them later."
    try:
        look(followers, Watchdog(_SECONDS_TO_CANCEL).check, stop)
    except (HostError, TimedOut):
        raise HostError("Slurm does not answer, so no job was cancelled.", remedy, kind="slurm") from None
    patience = Watchdog(jobs.GRACE_SECONDS)
    with suppress(HostError, TimedOut):
        while not all(each.has_ended for each in followers):
            time.sleep(1)
            look(followers, patience.check, stop)
    if left := [queue.number_of(job) for each in followers for job in each.ledger.to_cancel]:
        raise HostError("scancel failed.", remedy, [f"scancel {' '.join(left)}"], "slurm")
    for each in followers:
        each.settle_the_rest()


def _standing(entry: LedgerEntry, state: JobState | None) -> str:
    if entry.is_borrowed:
        return "in the jobs of another run"
    if not state:
        return "to be submitted"
    return state.name.lower() + (f" ({state.detail})" if state.name == "PENDING" and state.detail else "")


def _unsuccessful(node: KeyedNode, trouble: Trouble | None, result: JobResult | None) -> Outcome:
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
