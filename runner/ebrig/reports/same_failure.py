"""Whether two failures are the same one, and what is new in the later: for `reproduce` and `--baseline`."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from ebrig.core.report import Build, Finding, Report
from ebrig.core.text import at_most
from ebrig.reports.diagnosis import MOST_FAILURES, diagnose, is_consequence

Outcome = Literal["same-failure", "different-failure", "failed"]
Failures = dict[str, set[str]]  # each as it is shown, with its traits; two that share a trait are the same

# EasyBuild 4 and 5 check and unpack sources in different steps.
_SAME_STEP = dict.fromkeys(["source", "extract"], "fetch")
# Where these strike is a matter of chance.
_WITHOUT_A_SUBJECT = ("disk-full", "out-of-memory", "killed", "timeout", "lock-exists", "gpu-driver")
_ERROR = re.compile(
    r"(?:([\w.+-]+:\d+)(?::\d+)?: )?(?:fatal )?[Ee]rror[: ]+(.{3,})|(undefined reference to .+)"
)
_FILE = re.compile(r"[\w.+-]+\.(?:patch|diff|tar|tgz|zip|whl|gz|xz|bz2|crate|eb|pm)\b")
_CRASH = re.compile(r"Segmentation fault|Fatal Python error|core dumped|Bus error|\bAborted|\bKilled")
_KINDS_ABOUT_FILES = ("download", "checksum", "patch-failed")
_LOG_PREFIX = re.compile(
    r"^== .*? (?:ERROR|WARNING|INFO) (?:EasyBuild \w+ (?:with )?an error(?: \(at .*?\))?: )?"
)
# As GCC, Python, mktemp and EasyBuild name their temporary files.
_RANDOM_NAME = re.compile(r"(?<=/)(?:cc[A-Za-z0-9]{6}(?=\.)|tmp\.?\w{6,10}\b|eb-\w{6,8}\b)")
_MOST_NAMED = 5


@dataclass(frozen=True)
class Similarity:
    outcome: Outcome  # failed: too little is known to tell
    reason: str
    new: list[str] = field(default_factory=list)
    adds_nothing: bool = False  # every failure of the later was in the earlier too


def compare(
    earlier_report: Report, earlier: Build, later_report: Report, later: Build, on_one_system: bool = False
) -> Similarity:
    """On one system, compilers and EasyBuild word a failure alike, so every difference counts."""
    before, after = cause_of(earlier_report, earlier), cause_of(later_report, later)
    tests = None
    if earlier.failed_tests and later.failed_tests:
        tests = _of_lists("failed tests", *(_named(each.failed_tests) for each in (earlier, later)))
        if tests.new or not on_one_system or not (before and after):
            return tests
    steps = [_SAME_STEP.get(step, step) for step in (earlier.failed_step, later.failed_step) if step]
    if len(set(steps)) > 1:
        reason = f"The step that fails is {later.failed_step} here, and was {earlier.failed_step} there."
        return Similarity("different-failure", reason)
    extensions = [str(each.failed_extension).split()[0] for each in (earlier, later) if each.failed_extension]
    if len(set(extensions)) > 1 and later.failed_step != "sanitycheck":
        return Similarity(
            "different-failure", f"It fails at {extensions[1]} here, and failed at {extensions[0]} there."
        )
    if not before:
        return Similarity(
            "failed", "It fails here too, but their report does not say how. Give their log to --their-log."
        )
    if not after or ("unknown" in (before.kind, after.kind) and before.kind != after.kind):
        return Similarity(
            "failed", "It fails here too, but the cause is not known on both sides. Compare the logs."
        )
    if before.kind != after.kind:
        return Similarity(
            "different-failure", f"The cause is {after.kind} here, and was {before.kind} there."
        )
    if tests:
        return _unless_new(tests, [line for line in _new_lines(before, after) if _CRASH.search(line)])
    if after.kind in _WITHOUT_A_SUBJECT:
        return Similarity("same-failure", f"Both fail with the cause {after.kind}.", adds_nothing=True)
    if later.failed_tests:
        return Similarity("failed", "Tests fail on both sides, but are named only here.", later.failed_tests)
    if all(checks := [_checks(earlier, before), _checks(later, after)]):
        others = [line for line in _new_lines(before, after) if not any(name in line for name in checks[1])]
        return _unless_new(_of_lists("failed sanity checks", *checks), others if on_one_system else [])
    if all(errors := [_errors(cause, on_one_system) for cause in (before, after)]):
        return _of_lists("errors", *errors)
    if all(files := [_files(before), _files(after)]):
        return _of_lists("files that fail", *files)
    return _of_evidence(before, after)


def _unless_new(similarity: Similarity, lines: list[str]) -> Similarity:
    if similarity.new or not lines:
        return similarity
    return Similarity("different-failure", f"This is new here: {lines[0]}", lines)


def _new_lines(before: Finding, after: Finding) -> list[str]:
    return _lacking(_lines(after), _lines(before))


def _of_lists(what: str, earlier: Failures, later: Failures) -> Similarity:
    new, gone = _lacking(later, earlier), _lacking(earlier, later)
    if new:
        reason = f"New among the {what} here ({len(new)} of {len(later)}): {_listed(new)}."
        return Similarity("different-failure", reason, new)
    if len(later) >= MOST_FAILURES:
        return Similarity("failed", f"There are too many {what} to compare them all.")
    if not gone:
        return Similarity(
            "same-failure", f"The {what} are the same: {_listed(list(later))}.", adds_nothing=True
        )
    # A few tests vary from run to run, and a parallel make stops at whichever error comes first.
    is_same = len(gone) <= len(later) or what == "errors"
    reason = f"None of the {what} is new, but {len(gone)} of {len(earlier)} are gone here: {_listed(gone)}."
    return Similarity("same-failure" if is_same else "different-failure", reason, adds_nothing=True)


def _of_evidence(before: Finding, after: Finding) -> Similarity:
    """Lines that name no test, check, error or file. They may differ for no reason that matters."""
    earlier, later = _lines(before), _lines(after)
    if not (new := _lacking(later, earlier)):
        if not later and (earlier or after.kind == "unknown"):
            return Similarity(
                "failed", "It fails here too, but shows too little to compare. Compare the logs."
            )
        return Similarity(
            "same-failure", f"Both fail in the same way, with the cause {after.kind}.", adds_nothing=True
        )
    if earlier and len(new) == len(later):
        return Similarity(
            "different-failure", f"Both have the cause {after.kind}, but share no line: {new[0]}", new
        )
    return Similarity("failed", f"Both have the cause {after.kind}, but this is new here: {new[0]}", new)


def _lacking(failures: Failures, others: Failures) -> list[str]:
    known = set().union(*others.values())
    return [shown for shown, traits in failures.items() if known.isdisjoint(traits)]


def _listed(names: Sequence[str]) -> str:
    return ", ".join(at_most(_MOST_NAMED, names))


def _named(names: Sequence[str]) -> Failures:
    return {name: {_without_folders(name)} for name in names}


def _without_folders(text: str) -> str:
    """Two sites have other prefixes, and two builds other temporary folders."""
    return re.sub(r"(?<![\w.:/])/(?!/)[^\s'\"]*/", "", _RANDOM_NAME.sub("temporary", text))


def _checks(build: Build, cause: Finding) -> Failures:
    # A report that was parsed from Markdown has only the evidence.
    return _named(build.failed_checks or diagnose(["\n".join(cause.evidence).encode()], "").failed_checks)


def _errors(cause: Finding, on_one_system: bool) -> Failures:
    """Between compilers an error's place or its words may differ, but hardly both. A patch moves its line."""
    errors = {}
    for line in cause.evidence if cause.kind in ("compile-error", "configure-error") else []:
        match = None if is_consequence(line) or _LOG_PREFIX.match(line) else _ERROR.search(line)
        if not match or re.match(r"in `|at \S+ \(|Cannot continue", match[2] or ""):
            continue
        if on_one_system:
            errors[match[0]] = {re.sub(r"^([^: ]+):[\d:]+", r"\1:", _without_folders(match[0]))}
        else:
            errors[match[0]] = {re.sub(r"\S*/|\W", "", part) for part in match.groups() if part}
    return errors


def _files(cause: Finding) -> Failures:
    return _named(_FILE.findall(" ".join(cause.evidence)) if cause.kind in _KINDS_ABOUT_FILES else [])


def _lines(cause: Finding) -> Failures:
    lines = (_LOG_PREFIX.sub("", line).strip() for line in cause.evidence if not is_consequence(line))
    varying = re.compile(r" \(at easybuild/.*|\S*/|0x\w+|\d+\.\d+ ?s\b|\[\d+\]|\d{4,}|\W")
    plain = {line: varying.sub("", _RANDOM_NAME.sub("temporary", line)) for line in lines}
    of_easybuild = re.compile(r"[Ss]hell command '.*' failed|cmd \".*\" exited with")
    return {line: {words} for line, words in plain.items() if words and not of_easybuild.search(line)}


def cause_of(report: Report, build: Build) -> Finding | None:
    return next((finding for finding in report.findings if finding.easyconfig == build.easyconfig), None)
