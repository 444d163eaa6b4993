"""Building set-ups side by side. An earlier search's trial stands while its actions are the same."""

import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from ebrig.builds import earlier_run, side_by_side
from ebrig.core.errors import EbrigError, Interrupted, TimedOut, UsageError
from ebrig.core.files.hashing import short_digest
from ebrig.core.files.publishing import discard
from ebrig.core.host import machine
from ebrig.core.process import Watchdog
from ebrig.core.progress import SIGN_OF_LIFE_SECONDS, Progress
from ebrig.core.report import ImageInfo, Report
from ebrig.core.request import BuildRequest
from ebrig.core.run_directory import RunDirectory
from ebrig.core.settings.layers import BASE_CHOICES
from ebrig.core.text import duration
from ebrig.isolate import setups
from ebrig.isolate.search import OutOfBudget
from ebrig.isolate.setups import Requests, Setup
from ebrig.jobs import following
from ebrig.jobs.following import Follower
from ebrig.reports import stored

_MOST_AT_ONCE = 2
_VERDICTS = ("success", "partial", "failed")


@dataclass
class Trial:
    number: int
    description: str
    setup: Setup
    directory: Path | None = None  # None if it was refused
    report: Report | None = None
    refusal: EbrigError | None = None
    has_started: bool = False

    def dependency_keys(self) -> set[str]:
        has_plan = self.directory and RunDirectory(self.directory).has_plan()
        nodes = RunDirectory(self.directory).read_plan().nodes if self.directory and has_plan else []
        return {node.key for node in nodes if not (node.requested or node.stack)}


@dataclass
class TrialRunner:
    requests: Requests
    out: Path
    progress: Progress
    watchdog: Watchdog  # its time limit is the budget
    images: dict[str | None, ImageInfo]  # of the two sides, by their OS; the engine may still have them
    jobs: int | None  # builds at once, over all trials
    stop_after: str | None = None
    afresh: tuple[str, ...] = ()  # the keys of dependencies that each trial builds again
    signal_number: int | None = None  # that ended the search
    finished: list[Trial] = field(default_factory=list)
    _times_built: Counter[str] = field(default_factory=Counter)

    def run(self, wanted: Sequence[tuple[str, Setup]]) -> list[Trial]:
        """Each is a description and a set-up. A signal, like the time limit, raises OutOfBudget."""
        trials = [Trial(number, *each) for number, each in enumerate(wanted, len(self.finished) + 1)]
        started = said_at = time.monotonic()
        try:
            requests = {
                str(trial.number): request for trial in trials if (request := self._request_for(trial))
            }
            with side_by_side.running(requests, self._at_once()) as follower:
                waiting = {str(trial.number): trial for trial in trials if str(trial.number) in requests}
                for _ in following.follow([follower] if requests else [], self.progress, self.watchdog):
                    self._look_at(waiting, follower)
                    if time.monotonic() - said_at > SIGN_OF_LIFE_SECONDS:
                        said_at, numbers = time.monotonic(), " and ".join(follower.running)
                        self.progress.phase(
                            f"Still building trial {numbers} (at {duration(said_at - started)})"
                        )
        except (TimedOut, Interrupted) as reason:
            self.signal_number = reason.signal_number if isinstance(reason, Interrupted) else None
            raise OutOfBudget from None
        finally:
            self.finished += [trial for trial in trials if trial.report or trial.refusal]
        return trials

    def _look_at(self, waiting: dict[str, Trial], follower: Follower) -> None:
        for name, trial in list(waiting.items()):
            if follower.ledger.entries[name].last_job and not trial.has_started:
                trial.has_started = True
                self.progress.phase(f"Trial {trial.number}: {trial.description}")
            if follower.is_over(name):
                _collect(waiting.pop(name), follower)

    def _at_once(self) -> int:
        return min(self.jobs, _MOST_AT_ONCE) if self.jobs else machine.runs_that_fit()

    def _request_for(self, trial: Trial) -> BuildRequest | None:
        """None if it is refused, or an earlier search has its report."""
        try:
            request = self.requests.of(trial.setup, self.out / "inputs", self.stop_after)
        except UsageError as error:
            trial.refusal = error
            return None
        trial.directory = self._directory_for(request)
        with suppress(UsageError):
            earlier = stored.load(trial.directory)
            if (
                earlier.status in _VERDICTS
                and not earlier_run.decide(request, trial.directory, self.watchdog).runs
            ):
                trial.report = earlier
                return None
        self.watchdog.check()
        if trial.directory.exists():
            discard(trial.directory)
        request = request.replace(afresh=self.afresh).with_options(
            out=trial.directory, jobs=self.jobs and self.jobs // self._at_once()
        )
        chose_a_base = any(getattr(request.options, name) for name in BASE_CHOICES)
        return request.replace(
            earlier_image=None if chose_a_base else self.images.get(trial.setup.get(setups.OS))
        )

    def _directory_for(self, request: BuildRequest) -> Path:
        """Named for all that it builds, and for how often this search has built that."""
        words = request.with_options(jobs=None).to_arguments()
        name = short_digest(*(word.replace(str(self.out), "") for word in words))[:10]
        self._times_built[name] += 1
        return self.out / "trials" / f"{name}-{self._times_built[name]}"


def _collect(trial: Trial, follower: Follower) -> None:
    try:
        report = side_by_side.report_of(follower, str(trial.number))
    except Interrupted:
        raise
    except EbrigError as error:
        trial.directory, trial.refusal = None, error
        return
    if report.status == "interrupted":  # a scheduler signals the trials too
        raise Interrupted(report.exit_code - 128)
    trial.report = report
