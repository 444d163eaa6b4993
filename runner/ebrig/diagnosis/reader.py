"""One pass over a failure's output, in bounded memory."""

import itertools
import re
import tomllib
from collections import deque
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from pydantic import BaseModel

from ebrig.model.report import Finding
from ebrig.model.text import printable
from ebrig.store.trees import open_regular

_EVIDENCE_LINES = 15
_LONGEST_LINE = 4096
_LONGEST_EVIDENCE = 400
_MOST_TESTS = 1000


class _Rule(BaseModel):
    kind: str
    summary: str
    advice: str
    pattern: re.Pattern[str] | None = None
    steps: list[str] = []
    assumed_in: list[str] = []
    lines_after: int = 0


class _Rules(BaseModel):
    causes: list[_Rule]
    failed_tests: list[re.Pattern[str]]


@dataclass(frozen=True)
class Diagnosis:
    finding: Finding
    failed_tests: list[str]


@cache
def _rules() -> _Rules:
    return _Rules.model_validate(tomllib.loads(Path(__file__).with_name("rules.toml").read_text()))


def lines_of(path: Path) -> Iterator[str]:
    if file := open_regular(path):
        with file:
            while line := file.readline(_LONGEST_LINE):
                yield line.decode(errors="replace")


def diagnose(
    lines: Iterable[str], step: str = "", kind: str | None = None, ruled_out: Collection[str] = ()
) -> Diagnosis:
    """The first rule that holds names the cause, unless `kind` says that it is known already."""
    rules = [
        rule for rule in _rules().causes if rule.kind not in ruled_out and step in (rule.steps or [step])
    ]
    evidence: list[list[str]] = [[] for _ in rules]
    wanted_after = [0] * len(rules)
    last_lines: deque[str] = deque(maxlen=_EVIDENCE_LINES)
    tests: dict[str, None] = {}

    for raw_line in lines:
        if not (line := printable(raw_line[:_LONGEST_LINE]).rstrip()):
            continue
        last_lines.append(line)
        for number, rule in enumerate(rules):
            if rule.pattern and len(evidence[number]) < _EVIDENCE_LINES:
                if rule.pattern.search(line):
                    wanted_after[number] = rule.lines_after + 1
                if wanted_after[number]:
                    wanted_after[number] -= 1
                    evidence[number].append(line)
        if len(tests) < _MOST_TESTS:
            tests |= {found[1]: None for test in _rules().failed_tests if (found := test.search(line))}

    rule, matched = next(
        itertools.chain(
            (pair for pair in zip(rules, evidence, strict=True) if pair[0].kind == kind),
            (pair for pair in zip(rules, evidence, strict=True) if pair[1]),
            ((rule, []) for rule in rules if step in rule.assumed_in or rule.kind == "unknown"),
        )
    )
    shown = matched or last_lines
    shortened = [
        line if len(line) <= _LONGEST_EVIDENCE else line[:_LONGEST_EVIDENCE] + " ..." for line in shown
    ]
    finding = Finding(kind=rule.kind, message=rule.summary, evidence=shortened, advice=rule.advice)
    return Diagnosis(finding, list(tests))
