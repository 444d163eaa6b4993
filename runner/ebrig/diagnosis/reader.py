"""Weighing what a log shows: errors in what passed are set aside, and a root cause beats its effects."""

import tomllib
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from pydantic import BaseModel

from ebrig.diagnosis.scanner import Hit, Scanner, last_lines, whole_lines
from ebrig.model.report import Finding

_EVIDENCE_LINES = 15
_LONGEST_EVIDENCE = 400
_MOST_TESTS = 1000
_MOST_FINDINGS = 3
_TAIL = 1 << 16


class _Kind(BaseModel):
    summary: str
    advice: str
    assumed_in: list[str] = []


class _Rule(BaseModel):
    kind: str
    patterns: list[str]
    steps: list[str] = []
    lines_after: int = 0


class _Rules(BaseModel):
    harmless: list[str]
    marks: dict[str, list[str]]
    step_names: dict[str, str]
    rules: list[_Rule]
    kinds: dict[str, _Kind]


@dataclass(frozen=True)
class Diagnosis:
    findings: list[Finding]  # the likeliest cause first; none for a log in which all went well
    failed_tests: list[str]
    step: str | None = None
    easyconfig: str | None = None


@cache
def rules() -> _Rules:
    return _Rules.model_validate(tomllib.loads(Path(__file__).with_name("rules.toml").read_text("utf-8")))


@cache
def _scanner() -> tuple[Scanner, list[str | int]]:
    """With it, what each of its patterns stands for: a mark's name or a rule's number."""
    pairs: list[tuple[str, str | int]] = [(p, name) for name, each in rules().marks.items() for p in each]
    pairs += [(pattern, number) for number, rule in enumerate(rules().rules) for pattern in rule.patterns]
    return Scanner([pattern for pattern, _ in pairs], rules().harmless), [meaning for _, meaning in pairs]


def diagnose(
    chunks: Iterable[bytes], step: str | None = None, kind: str | None = None, ruled_out: Collection[str] = ()
) -> Diagnosis:
    """Give `step`, or "" for none, with the output of what is known to have failed; `kind` if known."""
    scanner, meanings = _scanner()
    reading, tail = _Reading(), b""
    for block in whole_lines(chunks):
        for hit in scanner.hits(block):
            reading.add(meanings[hit.number], hit)
        tail = (tail + block[-_TAIL:])[-_TAIL:]
    if step is None and kind is None and reading.all_passed:
        return Diagnosis(reading.tolerated_tests(), list(reading.tests), easyconfig=reading.easyconfig)

    step = reading.step if step is None else step
    causes: dict[str, list[str]] = {}
    for number, lines in sorted(reading.evidence().items()):
        rule = rules().rules[number]
        if rule.kind not in ruled_out and (not rule.steps or step in rule.steps):
            causes.setdefault(rule.kind, lines)
    assumed = next((name for name, each in rules().kinds.items() if step in each.assumed_in), "unknown")
    kinds = [kind] if kind else list(causes)[:_MOST_FINDINGS] or [assumed]
    findings = [_finding(name, causes.get(name) or last_lines(tail, _EVIDENCE_LINES)) for name in kinds]
    return Diagnosis(findings, list(reading.tests), step or None, reading.easyconfig)


def _finding(kind: str, lines: list[str]) -> Finding:
    shown = [line if len(line) <= _LONGEST_EVIDENCE else line[:_LONGEST_EVIDENCE] + " ..." for line in lines]
    words = rules().kinds[kind]
    return Finding(kind=kind, message=words.summary, evidence=shown, advice=words.advice)


Evidence = dict[int, list[str]]  # by the rule's number


@dataclass
class _Reading:
    pending: Evidence = field(default_factory=dict)  # since the last mark
    confirmed: Evidence = field(default_factory=dict)  # something failed after it, within this step
    earlier: Evidence = field(default_factory=dict)  # from steps that EasyBuild went on from
    tests: dict[str, None] = field(default_factory=dict)
    test_lines: list[str] = field(default_factory=list)
    step: str | None = None
    easyconfig: str | None = None
    ends_well: bool = False
    gave_up: bool = False
    is_over: bool = False  # the first failed build has ended, and another has begun

    @property
    def all_passed(self) -> bool:
        return self.ends_well and not (self.gave_up or self.pending or self.confirmed)

    def evidence(self) -> Evidence:
        latest = _joined(self.confirmed, self.pending)
        return latest if latest or self.gave_up else self.earlier

    def tolerated_tests(self) -> list[Finding]:
        if not self.tests:
            return []
        message = "it passed, but only by tolerating tests that failed"
        return [Finding(kind="test-failures", message=message, evidence=self.test_lines)]

    def add(self, meaning: str | int, hit: Hit) -> None:
        if self.is_over:
            return
        if isinstance(meaning, str):
            self._mark(meaning, hit)
            return
        lines = self.pending.setdefault(meaning, [])
        if len(lines) < _EVIDENCE_LINES:
            new = [line for line in hit.lines(rules().rules[meaning].lines_after) if line not in lines]
            lines += new[: _EVIDENCE_LINES - len(lines)]
        if (names := hit.match.groupdict().get("test")) and len(self.tests) < _MOST_TESTS:
            self.tests |= dict.fromkeys(names.split(", ") if names.startswith("//") else [names])
            self.test_lines = list(dict.fromkeys([*self.test_lines, hit.match.string]))[:_EVIDENCE_LINES]

    def _mark(self, name: str, hit: Hit) -> None:
        if self.gave_up and name in ("step_started", "build_started"):
            self.is_over = True
        elif name == "configured":
            self.pending, self.ends_well = {}, True
        elif name in ("command_failed", "gave_up"):
            self.confirmed, self.pending = _joined(self.confirmed, self.pending), {}
            self.ends_well, self.gave_up = False, self.gave_up or name == "gave_up"
        elif name in ("step_started", "build_passed") and not self.gave_up:
            kept = {} if name == "build_passed" else _joined(self.earlier, self.confirmed, self.pending)
            self.earlier, self.confirmed, self.pending = kept, {}, {}
            self.ends_well, self.step = name == "build_passed", None
        if not self.is_over:
            found = hit.match.groupdict()
            self.easyconfig = found.get("easyconfig") or self.easyconfig
            if (step := found.get("step")) and (name == "step_started" or not self.step):
                self.step = rules().step_names.get(step, step)


def _joined(*parts: Evidence) -> Evidence:
    joined: Evidence = {}
    for part in parts:
        for number, lines in part.items():
            joined[number] = list(dict.fromkeys([*joined.get(number, []), *lines]))[:_EVIDENCE_LINES]
    return joined
