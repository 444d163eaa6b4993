import pytest
from hypothesis import given, strategies

from ebrig.builds.actions import durations
from ebrig.builds.execute.cores import CoreShares
from ebrig.core.plan import KeyedNode, KeyedPlan


def test_a_chain_counts_from_a_builds_start_to_the_end_of_the_run():
    needs = {"long": [], "short": [], "after-short": ["short"], "top": ["long", "after-short"]}
    plan = KeyedPlan(nodes=[KeyedNode(id=name, path=name, dependencies=each) for name, each in needs.items()])

    chains = durations.chain_seconds(plan, {"long": 50, "short": 1, "after-short": 100, "top": 1})

    assert chains == {"long": 51, "short": 102, "after-short": 101, "top": 1}


@pytest.mark.parametrize(
    ("cores", "memory_gib", "at_once", "alone"),
    [(1, 8, 1, 1), (2, 8, 2, 2), (64, 256, 16, 64), (64, 12, 2, 8)],
)
def test_the_default_fits_the_host(cores, memory_gib, at_once, alone):
    shares = CoreShares(None, None, cores, memory_gib * 1024)

    assert shares.room() == at_once
    assert shares.share_out({"only": 60}) == {"only": alone}


def test_with_memory_enough_each_build_may_use_every_core():
    assert CoreShares(None, None, 2, 8192).share_out({"long": 5000, "short": 1}) == {
        "long": 2,
        "short": 2,
    }


def test_where_memory_is_short_a_build_gets_what_its_neighbour_leaves():
    shares = CoreShares(None, None, 16, 15 * 1024)

    assert shares.share_out({"long": 5000, "short": 1}) == {"long": 5, "short": 5}
    assert shares.share_out({}) == {}
    shares.give_back("short")
    assert shares.share_out({}) == {"long": 10}


def test_no_build_holds_more_than_easybuild_would_use():
    assert CoreShares(None, 16, 64, 1 << 20).share_out({"long": 5000}) == {"long": 16}


@given(
    strategies.integers(1, 128),
    strategies.integers(1, 200),
    strategies.lists(strategies.integers(1, 20000), min_size=1, max_size=40),
)
def test_no_core_is_idle_and_memory_is_never_overrun(cores, compilers_that_fit, seconds):
    shares = CoreShares(None, None, cores, compilers_that_fit * 1536)
    waiting, running = {str(number): time for number, time in enumerate(seconds)}, {}

    while waiting or running:
        running |= shares.share_out({name: waiting.pop(name) for name in list(waiting)[: shares.room()]})
        assert min(cores, compilers_that_fit) <= sum(running.values()) <= min(2 * cores, compilers_that_fit)
        shares.give_back(first := next(iter(running)))
        del running[first]
