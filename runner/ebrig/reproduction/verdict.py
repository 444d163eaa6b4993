"""Whether two failures are the same one."""

import re
from collections.abc import Sequence
from typing import Literal

from ebrig.model.report import Build, Finding, Report
from ebrig.model.reproduction import Verdict
from ebrig.reports.comparison import passed
from ebrig.reproduction.reading import cause_of

Likeness = Literal["same-failure", "different-failure", "failed"]
# EasyBuild 4 and 5 check and unpack sources in different steps.
_SAME_STEP = dict.fromkeys(["source", "extract"], "fetch")
_ERROR = re.compile(r"(?:([\w.+-]+:\d+)(?::\d+)?: )?(?:fatal )?error[: ]+(.{3,})|(undefined reference to .+)")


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
            return likeness(other, cause_of(theirs, other), build, cause_of(ours, build))
    build = next((each for each in failures if each.requested), None)
    names_another = bool(their_failures and their_failures[0].easyconfig)
    if not build or names_another:
        first = f"{failures[0].easyconfig} failed here first" if failures else "the run ended first"
        return "inconclusive", f"Their build was not reached: {first}."
    if theirs.status != "failed":
        return "different-failure", "It passed for them, and it fails here."
    other = their_failures[0] if their_failures else Build(easyconfig="", status="failed")
    return likeness(other, cause_of(theirs, other), build, cause_of(ours, build))


def likeness(
    theirs: Build, their_cause: Finding | None, ours: Build, our_cause: Finding | None
) -> tuple[Likeness, str]:
    if theirs.failed_tests and ours.failed_tests:
        if shared := [test for test in theirs.failed_tests if test in ours.failed_tests]:
            count = f"{len(shared)} of their {len(theirs.failed_tests)} failed tests fail here too"
            return "same-failure", f"{count}, of {len(ours.failed_tests)} in all: {', '.join(shared[:5])}."
        return "different-failure", f"Other tests fail here: {', '.join(ours.failed_tests[:5])}."
    steps = [_SAME_STEP.get(step, step) for step in (theirs.failed_step, ours.failed_step) if step]
    if len(set(steps)) > 1:
        said = f"Theirs failed in the {theirs.failed_step} step, and ours in the {ours.failed_step} step."
        return "different-failure", said
    if not their_cause:
        return (
            "failed",
            "It fails here too, but their report does not say how. Give their log to --their-log.",
        )
    if not our_cause or "unknown" in (their_cause.kind, our_cause.kind):
        return "failed", "It fails here too, but the cause is not known on both sides. Compare the logs."
    if their_cause.kind != our_cause.kind:
        return "different-failure", f"Their cause is {their_cause.kind}, and ours is {our_cause.kind}."
    their_errors, our_errors = _errors(their_cause), _errors(our_cause)
    if their_errors and our_errors and not their_errors & our_errors:
        return "different-failure", f"Both are a {our_cause.kind}, but with other errors in other places."
    where = f" in the {ours.failed_step} step" if len(steps) == 2 else "; their log does not name the step"
    return "same-failure", f"Both fail with the cause {our_cause.kind}{where}."


def _errors(cause: Finding) -> set[str]:
    """Each error's place and its words. Either may differ between compilers, but hardly both."""
    if cause.kind not in ("compile-error", "configure-error"):
        return set()
    found = [match for line in cause.evidence if (match := _ERROR.search(line)) and "ld returned" not in line]
    parts = [part for match in found for part in match.groups() if part and not part.startswith("in `")]
    return {re.sub(r"\S*/|\W", "", part) for part in parts}
