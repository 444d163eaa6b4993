"""The search, on thousands of planted causes. Seeds make each run of these tests the same."""

import math
import random
from collections import Counter

import pytest

from ebrig.isolate.search import Candidate, OutOfBudget, Result, odds_of_chance, search

REPEAT = 3


def searched(candidates, result_of, most_builds=math.inf):
    """With the number of builds. `result_of` takes the value of each difference."""
    built = []

    def run(mixtures):
        built.extend(mixtures)
        if len(built) > most_builds:
            raise OutOfBudget
        return [result_of(each) for each in mixtures]

    return search(candidates, run, REPEAT), len(built)


def failing_with(*causes):
    """Each cause is a set of differences that act only together."""
    return lambda values: (
        Result.FAILS if any(all(values[n] for n in each) for each in causes) else Result.PASSES
    )


def planted(count):
    for seed in range(count):
        chance = random.Random(seed)
        size = chance.randint(4, 60)
        yield chance, [Candidate(chance.choice([1, 1, 1, 3, 4, 12])) for _ in range(size)], list(range(size))


@pytest.mark.parametrize("size", [1, 2, 3, 14, 50, 200])
def test_one_cause_takes_the_logarithm_and_the_proof(size):
    for cause in range(size):
        found, builds = searched([Candidate()] * size, failing_with({cause}))

        assert (found.is_proven, found.factors) == (True, {cause: (0, 1)})
        assert builds <= math.ceil(math.log2(size)) + 2 * REPEAT


def test_the_suspect_is_tried_first():
    candidates = [*[Candidate()] * 20, Candidate(suspicion=32)]

    assert searched(candidates, failing_with({20}))[1] == 2 * REPEAT


def test_causes_that_act_only_together_are_found_together():
    for chance, candidates, numbers in planted(2000):
        cause = set(chance.sample(numbers, chance.randint(1, 4)))

        found, builds = searched(candidates, failing_with(cause))

        assert (found.is_proven, set(found.factors)) == (True, cause)
        assert builds <= len(cause) * (2 * math.log2(len(numbers)) + 2) + 2 * REPEAT


def test_of_two_independent_causes_both_are_named():
    for chance, candidates, numbers in planted(500):
        first, second = chance.sample(numbers, 2)

        found, _ = searched(candidates, failing_with({first}, {second}))

        assert (found.is_proven, set(found.factors)) == (True, {first, second})


def test_a_trial_that_fails_in_another_way_is_no_evidence():
    for chance, candidates, numbers in planted(2000):
        cause, (dependant, needed) = chance.choice(numbers), chance.sample(numbers, 2)

        def result_of(values, cause=cause, dependant=dependant, needed=needed):
            return (
                Result.FAILS_OTHERWISE
                if values[dependant] > values[needed]
                else failing_with({cause})(values)
            )

        found, _ = searched(candidates, result_of)

        assert (found.is_proven, set(found.factors)) == (
            True,
            {cause, needed} if cause == dependant else {cause},
        )
        assert found.companions == ({dependant} if cause == needed else set())


def test_among_releases_the_first_that_fails_is_found_also_past_one_that_does_not_build():
    for chance, candidates, numbers in planted(500):
        cause, first, broken = chance.choice(numbers), chance.randint(1, 30), chance.randint(1, 29)
        candidates[cause] = Candidate(steps=30)

        def result_of(values, cause=cause, first=first, broken=broken):
            by_release = Result.FAILS if values[cause] >= first else Result.PASSES
            return Result.NO_RESULT if values[cause] == broken else by_release

        found, _ = searched(candidates, result_of)

        expected = first - 1 - (broken == first - 1), first + (broken == first)
        assert (found.is_proven, found.factors) == (True, {cause: expected})


def test_chance_is_rarely_taken_for_a_cause():
    ends = Counter()
    for chance, candidates, _ in planted(3000):
        found, _ = searched(candidates, lambda _, toss=chance.choice: toss([Result.PASSES, Result.FAILS]))
        ends["proven" if found.is_proven else "flaky" if found.flaky is not None else "neither"] += 1

    # Only one search in four begins: the passing side must have passed, and the failing side failed.
    assert ends["proven"] / 4 < 3000 / odds_of_chance(REPEAT)
    assert ends["neither"] < 10


def test_a_budget_leaves_the_suspects_that_remain():
    found, _ = searched([Candidate()] * 16, failing_with({11}), most_builds=2)

    assert (found.is_proven, found.is_out_of_budget) == (False, True)
    assert 11 in found.suspects and len(found.suspects) < 16
