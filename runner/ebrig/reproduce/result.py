"""What `reproduce` says before and after its build, and how it comes to its verdict."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel

from ebrig.builds.sameness import comparing
from ebrig.builds.sameness.comparing import Built
from ebrig.core.host import machine
from ebrig.core.lock import by_name
from ebrig.core.report import Build, FileDifference, Finding, Report
from ebrig.reports import same_failure
from ebrig.reports.comparison import passed

Match = Literal["same", "close", "different", "unknown"]
Verdict = Literal[
    "same-failure", "different-failure", "failed", "not-reproduced", "inconclusive", "both-pass"
]


@dataclass(frozen=True)
class Aspect:
    aspect: str
    theirs: str | None
    ours: str | None
    match: Match
    note: str = ""


class Chosen(BaseModel):
    os: str | None
    arch: str
    easybuild: str
    optarch: str | None
    easyblock_prs: list[int]
    pull_requests: list[int]
    easyconfigs: list[str]
    python: str | None
    gpus: str | None
    compile_only: bool
    eb_args: list[str]


class Reproduction(BaseModel):
    request: Chosen
    fidelity: list[Aspect]
    verdict: Verdict | None = None
    reason: str | None = None
    identical: bool | None = None  # None unless all that they built was compared, or something differs
    differences: list[FileDifference] = []
    picked: int  # which of the reports, counted from 1
    known: list[Finding]  # before any build
    left_out: list[str]
    command: str
    theirs: Report
    report: Report | None = None


def judge(theirs: Report, ours: Report, doubts: Sequence[str]) -> tuple[Verdict, str]:
    """`doubts` are the ways in which a pass of ours proves less than it seems to."""
    if ours.status in ("error", "interrupted"):
        return "inconclusive", f"This run has no verdict on the easyconfigs: its status is {ours.status}."
    if theirs.status in ("error", "interrupted"):
        return "inconclusive", f"Their run has no verdict on the easyconfigs: its status is {theirs.status}."
    their_failures = [build for build in theirs.builds if build.status == "failed"]
    if passed(ours):
        if theirs.status != "failed":
            return "both-pass", "It passed for them, and it passes here."
        ran = {build.easyconfig for build in ours.builds if build.status in ("built", "stopped")}
        if their_failures and their_failures[0].easyconfig not in {*ran, ""}:
            doubts = [*doubts, f"{their_failures[0].easyconfig}, which failed for them, was not built"]
        if doubts:
            return "inconclusive", f"It passes here, but {'; '.join(doubts)}."
        return "not-reproduced", "It failed for them, and it passes here."

    failures = [build for build in ours.builds if build.status == "failed"]
    for other in their_failures:
        if build := next((each for each in failures if each.easyconfig == other.easyconfig), None):
            return _compared(theirs, other, ours, build)
    build = next((each for each in failures if each.requested), None)
    names_another = bool(their_failures and their_failures[0].easyconfig)
    if not build or names_another:
        first = f"{failures[0].easyconfig} failed here first" if failures else "the run ended first"
        return "inconclusive", f"The easyconfig from their report was not built here: {first}."
    if theirs.status != "failed":
        return "different-failure", "It passed for them, and it fails here."
    other = their_failures[0] if their_failures else Build(easyconfig="", status="failed")
    return _compared(theirs, other, ours, build)


def _compared(theirs: Report, their_build: Build, ours: Report, our_build: Build) -> tuple[Verdict, str]:
    result = same_failure.compare(theirs, their_build, ours, our_build)
    return result.outcome, result.reason


def bytes_compared(theirs: Built, ours: Built, report: Report) -> bool | None:
    """Whether the files are identical. Each build in our `report` gets its own answer."""
    answers: dict[str, bool | None] = {name: None for name, each in theirs.builds.items() if each.tree_sha256}
    for name, build in by_name(report.builds).items():
        hosts = [str(build.cores), str(machine.cores())]
        if (found := comparing.differences(theirs, ours, name, hosts, lambda: None)) is not None:
            answers[name] = build.identical = not found
            build.differences = found
            report.findings += (
                [comparing.finding(f"This build of {build.easyconfig}", found)] if found else []
            )
    if False in answers.values():
        return False
    is_whole = all(answers.values()) and any(theirs.builds[name].requested for name in answers)
    return is_whole or None
