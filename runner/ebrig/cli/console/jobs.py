"""What a build prints when it leaves its jobs running."""

from collections import Counter

from ebrig.builds.cluster.attending import Unfinished, how_to_collect
from ebrig.cli.console.results import say
from ebrig.jobs.job import PLANNING


def show_unfinished(run: Unfinished) -> None:
    tally = ", ".join(f"{count} {state}" for state, count in Counter(job.state for job in run.jobs).items())
    if [job.name for job in run.jobs] == [PLANNING]:
        tally = "the planning job will submit the builds"
    say(["", f"Status: unfinished ({tally})", how_to_collect(run.directory)])
