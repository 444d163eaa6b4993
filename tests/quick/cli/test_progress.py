"""What a CI job's log says during a long build."""

import time

import pytest

from ebrig.cli.console.progress import PlainProgress
from ebrig.core.progress import Activity


@pytest.fixture
def clock(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(time, "monotonic", lambda: now[0])
    return now


def test_a_long_step_gives_a_sign_of_life_every_two_minutes_and_short_ones_give_none(clock, capsys):
    progress = PlainProgress(verbose=False)
    progress.build_started("GCC.eb", 1, 2, earlier_seconds=600)
    progress._builds[1].started = 0

    for clock[0] in range(300):
        short = Activity(f"short{clock[0]}", clock[0])
        progress.build_is_at(1, short if clock[0] < 20 else Activity("build", 20, None, "make", "cc a.c"))

    assert capsys.readouterr().err.splitlines() == [
        "[1/2] GCC.eb: started (last time it took 10m 00s)",
        "[1/2] GCC.eb: build (at 30s), about 9m 30s left  $ make  | cc a.c",
        "[1/2] GCC.eb: build (at 2m 30s), about 7m 30s left  $ make  | cc a.c",
        "[1/2] GCC.eb: build (at 4m 30s), about 5m 30s left  $ make  | cc a.c",
    ]
