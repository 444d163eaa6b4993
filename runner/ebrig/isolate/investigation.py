"""The course of one search, from two sides to a verdict."""

import platform
from collections.abc import Sequence
from dataclasses import replace

from ebrig.cache.builds import BuildCache
from ebrig.core.errors import HostError
from ebrig.core.progress import Progress
from ebrig.core.settings import cache_directory, load_options
from ebrig.core.text import counted
from ebrig.isolate import differences, search, setups, untested, wording
from ebrig.isolate.differences import Difference
from ebrig.isolate.judging import Failure
from ebrig.isolate.result import Factor, Flakiness, Isolation, TrialSummary
from ebrig.isolate.search import Conclusion, Mixture, OutOfBudget, Result
from ebrig.isolate.setups import Requests, Setup
from ebrig.isolate.sides import Side, make_comparable
from ebrig.isolate.trials import Trial, TrialRunner


class Investigation:
    def __init__(
        self, subject: str, passing: Side | None, failing: Side, requests: Requests, repeat: int
    ) -> None:
        self.passing, self.failing, self.result = passing, failing, Isolation()
        self.differences: list[Difference] = []
        self._subject, self._requests, self._repeat = subject, requests, repeat
        self._failure = Failure(failing.report, failing.build, is_ours=False)
        self._results: dict[int, Result] = {}
        self.result.untested = list(untested.between(passing, failing)) if passing else []
        if passing and passing.arch == failing.arch:
            self._compare_with(passing)
        else:
            self.passing = None  # a trial cannot mix two architectures
            tries = [description for description, _ in self._likely_to_pass()]
            self.result.notes = [f"To find a passing side, it tries in this order: {wording.listed(tries)}."]

    def carry_out(self, runner: TrialRunner, progress: Progress) -> Isolation:
        self._runner, self._progress = runner, progress
        self.result.verdict, self.result.notes = "inconclusive", []
        try:
            if self._confirm() and (self.passing or self._find_a_passing_side()):
                self._search()
        except OutOfBudget:
            self._end_early()
        self.result.trials = [
            TrialSummary(
                directory=str(trial.directory),
                status=trial.report.status,
                result=self._results.get(trial.number) or self._failure.result_of(trial),
                description=trial.description,
                seconds=(trial.report.run.finished - trial.report.run.started).total_seconds(),
            )
            for trial in runner.finished
            if trial.report and trial.report.run
        ]
        return self.result

    def seconds_of_dependencies(self) -> float:
        cache = BuildCache(cache_directory(load_options(self._requests.settings)))
        others = [build for build in self.failing.report.builds if build is not self._failure.build]
        records = (
            cache.entry(build.cache_key.rpartition("/")[2]).record
            for build in others
            if build.cache_key and not build.seconds
        )
        return sum(build.seconds or 0 for build in [*others, *(record.build for record in records if record)])

    def _compare_with(self, passing: Side) -> None:
        make_comparable(passing, self.failing, self._requests)
        self.differences = differences.between(passing.setup, self.failing.setup, self._requests)
        self.result.differences = _as_factors([(each, 0, -1) for each in self.differences])

    def _end_early(self) -> None:
        self.result.signal = self._runner.signal_number
        why = "was interrupted" if self.result.signal else "has used up its budget"
        self.result.summary = f"The search {why} before it had proven a cause."
        self.result.notes.append("To go on, run the same command with the same --out. No trial is repeated.")

    def _confirm(self) -> bool:
        sides = {Result.FAILS: self.failing} | ({Result.PASSES: self.passing} if self.passing else {})
        names = {Result.FAILS: "the failing side", Result.PASSES: "the passing side"}
        self._runner.stop_after = self._failure.last_step_needed
        for trial in self._build([(names[expected], side.setup) for expected, side in sides.items()]):
            if trial.refusal:
                raise trial.refusal
            if trial.report and trial.report.status == "error":
                cause = trial.report.findings[0]
                raise HostError(
                    f"This host could not build {trial.description}: {cause.message}", cause.advice
                )
        if not all(self._ends_as_reported(side, expected) for expected, side in sides.items()):
            return False
        ours = next(
            t.report for t in self._trials_of(self.failing.setup) if self._results[t.number] is Result.FAILS
        )
        assert ours
        is_known = bool(self._failure.cause)
        self._failure = Failure(ours, self._failure.matching_build(ours), is_ours=True)
        if not is_known and self._failure.cause:
            self.result.notes.append(f"This is about the failure on this host: {self._failure.cause.message}")
            self.result.untested.append("whether theirs is that failure; give their log with --their-log")
        self._runner.stop_after = self._failure.last_step_needed
        return True

    def _ends_as_reported(self, side: Side, expected: Result) -> bool:
        """If not, that is by chance, or through something that this host lacks."""
        suspects, first = list(untested.of_their_host(side)), self._trials_of(side.setup)[0]
        was_here = side.report.system.hostname == platform.node() and not (side.is_a_run and suspects)
        most = self._repeat * (search.PERSISTENCE if was_here else 1)
        while True:
            results = [self._results[trial.number] for trial in self._trials_of(side.setup)]
            if search.is_flaky(results):
                self._conclude_flaky(side.setup)
                return False
            if expected in results:
                return True
            if len(results) >= most:
                break
            self._build([(first.description, side.setup)] * min(2, most - len(results)))
        self.result.untested = list(dict.fromkeys([*suspects, *self.result.untested]))
        trials, passed = counted(len(results), "trial"), Result.PASSES in results
        if expected is Result.PASSES:
            self.result.summary = f"The passing side does not pass on this host, in {trials}."
        else:
            how = "It passes" if passed else "It ends in another way"
            self.result.summary = (
                f"The failure of {self._subject} does not appear on this host in {trials}. {how}."
            )
        self.result.notes += [] if passed else [f"On this host: {_why_not_passed(first)}"]
        if self.result.untested:
            self.result.notes.append("What could not be tested here is the likely reason.")
        return False

    def _find_a_passing_side(self) -> bool:
        tried = []
        for description, setup in self._likely_to_pass():
            [trial] = self._build([(f"the failing side, but with {description}", setup)])
            if self._results[trial.number] is Result.NO_RESULT:
                self.result.untested.append(f"{description}: {_why_not_passed(trial)}")
                continue
            tried.append(description)
            if self._results[trial.number] is Result.PASSES and trial.report:
                # Among several tries, one may pass by chance.
                self._build([(trial.description, setup)])
                if search.is_flaky([self._results[each.number] for each in self._trials_of(setup)]):
                    self._conclude_flaky(setup)
                    return False
                self.passing = replace(self.failing, setup=dict(setup))
                self._compare_with(self.passing)
                return True
        self.result.summary = f"No set-up was found in which {self._subject} passes."
        self.result.notes += [f"It does not pass with {wording.listed(tried)}."] * bool(tried)
        return False

    def _likely_to_pass(self) -> list[tuple[str, Setup]]:
        return differences.likely_to_pass(
            self.failing.setup, self._failure.cause, self._requests.settings["arch"]
        )

    def _search(self) -> None:
        def run(mixtures: Sequence[Mixture]) -> list[Result]:
            trials = self._build(
                [(wording.mixture(self.differences, each), self._setup(each)) for each in mixtures]
            )
            return [self._results[trial.number] for trial in trials]

        has_dependencies = bool(self._failure.report.builds[1:])
        candidates = differences.as_candidates(self.differences, self._failure.cause, has_dependencies)
        conclusion = search.search(candidates, run, self._repeat, self._rebuild_what_differs)
        if conclusion.flaky is not None:
            self._conclude_flaky(self._setup(conclusion.flaky))
        elif conclusion.is_proven:
            self._conclude_isolated(conclusion)
        else:
            self.result.suspects = _as_factors(
                [(self.differences[n], 0, -1) for n in sorted(conclusion.suspects)]
            )
            self.result.summary = "The proof did not hold: one of its trials did not end as it should."
            if conclusion.is_out_of_budget:
                self._end_early()

    def _rebuild_what_differs(self, failing: Mixture, passing: Mixture) -> bool:
        """A dependency that the factors affect may be bad by chance, and would be so in every repeat."""
        assert self.passing

        def keys(setup: Setup) -> set[str]:
            return {key for trial in self._trials_of(setup) for key in trial.dependency_keys()}

        affected = keys(self._setup(failing)) - keys(self.passing.setup)
        affected |= keys(self._setup(passing)) - keys(self.failing.setup)
        self._runner.afresh = tuple(sorted(affected))
        return bool(affected)

    def _conclude_isolated(self, conclusion: Conclusion) -> None:
        assert conclusion.proof
        result, found = self.result, self.differences
        factors = [(found[number], *values) for number, values in conclusion.factors.items()]
        involved = {*conclusion.factors, *conclusion.companions}
        others = [each for number, each in enumerate(found) if number not in involved]
        failing, passing = (self._trials_of(self._setup(each))[-1].report for each in conclusion.proof)
        assert failing and failing.run and passing and passing.run
        result.verdict, result.factors = "isolated", _as_factors(factors)
        result.summary = wording.isolated(self._subject, factors, others, self._runner.stop_after)
        result.failing_command, result.passing_command = failing.run.command, passing.run.command
        if any(each.part == setups.OS for each, _, _ in factors):
            result.notes += wording.behind_the_os(passing, failing)
        times = f"in {self._repeat} of {counted(self._repeat, 'trial')}"
        if conclusion.second_cause:
            second = wording.listed(
                [wording.condition(found[n], -1) for n in sorted(conclusion.second_cause)]
            )
            result.notes.append(f"The causes are independent: without the others, it still fails {second}.")
        if step := self._runner.stop_after:
            result.notes.append(f"The trials were stopped after the {step} step, in which it had failed.")
            result.untested.append(f"the steps after the {step} step")
        if conclusion.companions:
            undone = wording.listed(
                [wording.condition(found[number], 0) for number in sorted(conclusion.companions)]
            )
            result.notes.append(f"Without the cause, the failing side builds only {undone}.")
        result.notes.append(
            f"With only this cause, the passing side failed {times}. Without it, the failing side passed "
            f"{times}. Chance alone does that at most 1 time in {search.odds_of_chance(self._repeat)}."
        )

    def _conclude_flaky(self, setup: Setup) -> None:
        trials = self._trials_of(setup)
        counted_trials = (trial for trial in trials if self._results[trial.number] is not Result.NO_RESULT)
        reports = [trial.report for trial in counted_trials if trial.report]
        failed = [report for report in reports if report.status == "failed"]
        tests = sorted({test for report in failed for build in report.builds for test in build.failed_tests})
        flakiness = self.result.flakiness = Flakiness(
            description=trials[0].description,
            passed=len(reports) - len(failed),
            failed=len(failed),
            varying_tests=tests,
        )
        self.result.verdict = "flaky"
        self.result.summary = (
            f"{self._subject} is flaky: one set-up passed in {flakiness.passed} and failed in "
            f"{flakiness.failed} of {len(reports)} trials."
        )
        self.result.notes += [f"These tests vary: {wording.listed(tests[:30])}."] * bool(tests)
        self.result.failing_command = failed[0].run.command if failed[0].run else None

    def _build(self, wanted: Sequence[tuple[str, Setup]]) -> list[Trial]:
        trials = self._runner.run(wanted)
        for trial in trials:
            result = self._results[trial.number] = self._failure.result_of(trial)
            self._progress.phase(f"Trial {trial.number} {'has ' * (result is Result.NO_RESULT)}{result}")
        return trials

    def _setup(self, mixture: Mixture) -> Setup:
        assert self.passing
        return differences.mixed(self.passing.setup, self.differences, mixture)

    def _trials_of(self, setup: Setup) -> list[Trial]:
        return [trial for trial in self._runner.finished if trial.setup == setup]


def _why_not_passed(trial: Trial) -> str:
    causes = [trial.refusal] if trial.refusal else trial.report.findings if trial.report else []
    return next((cause.message for cause in causes), "it gave no reason.")


def _as_factors(chosen: Sequence[tuple[Difference, int, int]]) -> list[Factor]:
    """A variable counts once, although the target and its dependencies get it separately."""
    factors = [
        Factor(aspect=each.part.aspect, name=each.name, passing=each.shown(last), failing=each.shown(first))
        for each, last, first in chosen
    ]
    return [factor for number, factor in enumerate(factors) if factor not in factors[:number]]
