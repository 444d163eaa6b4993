import pytest
from hypothesis import given, strategies

from ebrig.builds import schedule
from ebrig.model.plan import BuildPlan, Node


def test_the_longest_chain_starts_first():
    needs = {"long": [], "short": [], "after-short": ["short"], "top": ["long", "after-short"]}
    plan = BuildPlan(nodes=[Node(id=name, path=name, dependencies=each) for name, each in needs.items()])

    chains = schedule.chain_seconds(plan, {"long": 50, "short": 1, "after-short": 100, "top": 1})

    assert [node.id for node in schedule.longest_chain_first(plan.nodes[:2], chains)] == ["short", "long"]


@pytest.mark.parametrize(
    ("cores", "memory_gib", "at_once", "alone"),
    [(1, 8, 1, None), (2, 8, 2, None), (64, 256, 16, None), (64, 12, 2, 8)],
)
def test_the_default_fits_the_host(cores, memory_gib, at_once, alone):
    shares = schedule.Cores(None, cores, memory_gib * 1024)

    assert shares.room() == at_once
    assert shares.share_out({"only": 60}) == {"only": alone}


@given(strategies.integers(1, 128), strategies.lists(strategies.integers(1, 20000), min_size=1, max_size=16))
def test_builds_that_start_together_use_every_core_and_no_more(cores, seconds):
    shares = schedule.Cores(None, cores, 1 << 20)

    given_out = shares.share_out({str(n): time for n, time in enumerate(seconds[: shares.room()])})

    assert sum(share or cores for share in given_out.values()) == cores
    assert min(share or cores for share in given_out.values()) >= 1
