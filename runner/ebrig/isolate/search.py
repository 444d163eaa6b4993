"""The search for the differences that cause a failure. It builds nothing itself, and knows them by number."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from itertools import accumulate

PERSISTENCE = 3  # a set-up that seems flaky is built this many times as often as a half of the proof

Chosen = frozenset[int]
# Which value of each difference a trial has: 0 is the passing side's, and the last the failing side's.
Mixture = tuple[int, ...]


class Result(StrEnum):
    PASSES = "passes"
    FAILS = "fails"  # in the way that is being isolated
    FAILS_OTHERWISE = "fails otherwise"
    NO_RESULT = "no result"  # it could not be built on this host


class OutOfBudget(Exception):
    """Raised by whoever runs the trials."""


@dataclass(frozen=True)
class Candidate:
    suspicion: float = 1
    steps: int = 1  # from the passing value to the failing one; more if releases lie between them


@dataclass
class Conclusion:
    """What is known so far, however the search ends."""

    is_proven: bool = False
    factors: dict[int, tuple[int, int]] = field(default_factory=dict)  # last passing and first failing value
    # These are no cause, but the failing side does not build unless they are undone too.
    companions: Chosen = frozenset()
    second_cause: Chosen = frozenset()  # factors that keep the failing side failing without the others
    suspects: Chosen = frozenset()  # the failure has been seen with only these
    proof: tuple[Mixture, Mixture] | None = None  # the one that should fail, and the one that should pass
    flaky: Mixture | None = None
    is_out_of_budget: bool = False


class _Flaky(Exception):
    pass


RunTrials = Callable[[Sequence[Mixture]], Sequence[Result]]


def search(
    candidates: Sequence[Candidate],
    run: RunTrials,
    repeat: int,
    before_proof: Callable[[Mixture, Mixture], bool] = lambda failing, passing: False,
) -> Conclusion:
    """The caller has seen the passing side pass and the failing side fail. Each call of `run` builds anew.

    `before_proof` says whether the trials so far have shared a build that the factors affect.
    """
    searcher = _Search(candidates, run)
    try:
        searcher.isolate(repeat, before_proof)
    except _Flaky as flaky:
        searcher.conclusion.flaky = flaky.args[0]
    except OutOfBudget:
        searcher.conclusion.is_out_of_budget = True
    return searcher.conclusion


def odds_of_chance(repeat: int) -> int:
    """One in this many, at most. A coin toss is the likeliest to fail that often and to pass that often.

    The search may choose the proof for how its first two trials ended. The two sides make up for those.
    """
    return int(4**repeat)


class _Search:
    def __init__(self, candidates: Sequence[Candidate], run: RunTrials) -> None:
        self._candidates, self._run = candidates, run
        self._all = frozenset(range(len(candidates)))
        self._seen = {self._mixture(()): [Result.PASSES], self._mixture(self._all): [Result.FAILS]}
        # The two sides count as not yet tried: they were chosen because of how they ended.
        self._uncounted = dict.fromkeys(self._seen, 1)
        self.conclusion = Conclusion(suspects=self._all)

    def isolate(self, repeat: int, before_proof: Callable[[Mixture, Mixture], bool]) -> None:
        factors = self._smallest(frozenset(), self._causes_failure)
        undone = self._with_what_else_must_go(factors, repeat)
        values = {number: self._first_failing_value(number, factors) for number in sorted(factors)}
        if self._result(self._mixture(self._all - factors)) is Result.FAILS:
            self.conclusion.second_cause = undone - factors
            values |= {number: (0, self._candidates[number].steps) for number in sorted(undone - factors)}
        self.conclusion.factors, self.conclusion.companions = values, undone.difference(values)
        failing = self._mixture((), {number: first for number, (_, first) in values.items()})
        passing = self._mixture(self._all - undone, {number: last for number, (last, _) in values.items()})
        self.conclusion.proof = failing, passing
        expected = {failing: Result.FAILS, passing: Result.PASSES}
        self._try([each for each in expected if each not in self._seen])
        if before_proof(failing, passing):
            self._uncounted = {each: len(self._seen[each]) for each in expected}
        self.conclusion.is_proven = self._holds(expected, repeat)
        for mixture, result in expected.items():
            # The search has led here, so chance is the likeliest reason for a surprise.
            while result not in self._seen[mixture] and len(self._seen[mixture]) < PERSISTENCE * repeat:
                self._try([mixture])

    def _causes_failure(self, chosen: Chosen) -> bool | None:
        result = self._result(self._mixture(chosen))
        if result is Result.FAILS and chosen < self.conclusion.suspects:
            self.conclusion.suspects = chosen
        return {Result.FAILS: True, Result.PASSES: False}.get(result)

    def _with_what_else_must_go(self, factors: Chosen, repeat: int) -> Chosen:
        """The smallest set, with the factors, whose undoing makes the failing side pass."""
        rest = self._mixture(self._all - factors)
        if self._result(rest) is Result.FAILS:
            self._holds({rest: Result.FAILS}, repeat)  # before a long search, rule out chance

        def mends(undone: Chosen) -> bool:
            return self._result(self._mixture(self._all - undone)) is Result.PASSES

        return factors if mends(factors) else self._smallest(factors, mends)

    def _smallest(self, start: Chosen, has_effect: Callable[[Chosen], bool | None]) -> Chosen:
        """`start` has no effect, and all differences together have. None stands for no evidence."""
        found, enough, is_clear = start, self._all, True
        while True:
            # What fails in another way alone needs some other difference, so for it that counts as no effect.
            test = has_effect if is_clear else lambda chosen: bool(has_effect(chosen))
            too_few, enough = self._narrowed(found, enough, test)
            found |= enough - too_few
            if effect := has_effect(found):
                return self._without_spares(found, start, has_effect)
            is_clear = effect is not None

    def _narrowed(
        self, too_few: Chosen, enough: Chosen, has_effect: Callable[[Chosen], bool | None]
    ) -> tuple[Chosen, Chosen]:
        """Zeller's delta debugging: it halves the gap, and tries smaller parts if a half is no evidence."""
        count = 2
        while len(gap := enough - too_few) > 1:
            parts = self._split(gap, count)
            for chosen in (each for part in parts for each in (too_few | part, enough - part)):
                if (effect := has_effect(chosen)) is not None:
                    too_few, enough = (too_few, chosen) if effect else (chosen, enough)
                    count = max(2, count - 1)
                    break
            else:
                if len(parts) == len(gap):
                    break
                count *= 2
        return too_few, enough

    def _split(self, gap: Chosen, count: int) -> list[Chosen]:
        """Into parts of about equal suspicion, the most suspicious differences first."""
        order = sorted(gap, key=lambda number: (-self._candidates[number].suspicion, number))
        if count == 2:
            sums = list(accumulate(self._candidates[number].suspicion for number in order))
            end = min(range(1, len(order)), key=lambda size: abs(sums[size - 1] - sums[-1] / 2))
            return [frozenset(order[:end]), frozenset(order[end:])]
        count = min(count, len(order))
        return [
            frozenset(order[n * len(order) // count : (n + 1) * len(order) // count]) for n in range(count)
        ]

    def _without_spares(
        self, found: Chosen, start: Chosen, has_effect: Callable[[Chosen], bool | None]
    ) -> Chosen:
        """Trials that were no evidence may have let one in that is not needed."""
        if any(
            result not in (Result.PASSES, Result.FAILS) for each in self._seen.values() for result in each
        ):
            while spare := [
                n for n in sorted(found - start) if found - {n} != start and has_effect(found - {n})
            ][:1]:
                found = found.difference(spare)
        return found

    def _first_failing_value(self, number: int, factors: Chosen) -> tuple[int, int]:
        last, first = 0, self._candidates[number].steps
        between = list(range(1, first))
        while between:
            value = between.pop(len(between) // 2)
            result = self._result(self._mixture(factors, {number: value}))
            last, first = {Result.PASSES: (value, first), Result.FAILS: (last, value)}.get(
                result, (last, first)
            )
            between = [each for each in between if last < each < first]
        return last, first

    def _holds(self, expected: Mapping[Mixture, Result], repeat: int) -> bool:
        """One trial of each first, since the others are wasted if that goes wrong."""
        for wanted in (1, repeat):
            tried = {each: len(self._seen.get(each, ())) - self._uncounted.get(each, 0) for each in expected}
            self._try([each for turn in range(wanted) for each in expected if turn >= tried[each]])
            if any(set(self._seen[each]) != {result} for each, result in expected.items()):
                return False
        return True

    def _result(self, mixture: Mixture) -> Result:
        self._try([] if mixture in self._seen else [mixture])
        return self._seen[mixture][0]

    def _try(self, mixtures: Sequence[Mixture]) -> None:
        for mixture, result in zip(mixtures, self._run(mixtures) if mixtures else [], strict=True):
            self._seen.setdefault(mixture, []).append(result)
        for mixture in mixtures:
            if is_flaky(self._seen[mixture]):
                raise _Flaky(mixture)

    def _mixture(self, failing: Iterable[int], values: Mapping[int, int] | None = None) -> Mixture:
        chosen = {number: self._candidates[number].steps for number in failing} | dict(values or {})
        return tuple(chosen.get(number, 0) for number in range(len(self._candidates)))


def is_flaky(results: Sequence[Result]) -> bool:
    return Result.PASSES in results and not {Result.FAILS, Result.FAILS_OTHERWISE}.isdisjoint(results)
