"""Going through a log once: what the rules saw in it, without the errors of what passed."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cache

from ebrig.reports.diagnosis.evidence import MOST_LINES
from ebrig.reports.diagnosis.rules import rules
from ebrig.reports.diagnosis.scanner import NEARBY_BYTES, Hit, Scanner, whole_lines

MOST_FAILURES = 10_000  # of tests, and of checks


@dataclass
class RuleMatch:
    """The lines that one rule knows, and the text on either side of the first."""

    order: int
    before: bytes
    after: bytes
    lines: list[str] = field(default_factory=list)


Sightings = dict[int, RuleMatch]  # by the rule's number


@dataclass
class Reading:
    pending: Sightings = field(default_factory=dict)  # since the last mark
    confirmed: Sightings = field(default_factory=dict)  # something failed after it, within this step
    earlier: Sightings = field(default_factory=dict)  # from steps that EasyBuild went on from
    tests: dict[str, None] = field(default_factory=dict)
    test_lines: list[str] = field(default_factory=list)
    checks: dict[str, None] = field(default_factory=dict)
    step: str | None = None
    easyconfig: str | None = None
    tail: bytes = b""
    hits: int = 0
    ends_well: bool = False
    gave_up: bool = False
    is_over: bool = False  # the first failed build has ended, and another has begun

    @property
    def all_passed(self) -> bool:
        signs = [number for number in {**self.pending, **self.confirmed} if rules().rules[number].kind]
        return self.ends_well and not (self.gave_up or signs)

    def sightings(self) -> Sightings:
        latest = _joined(self.confirmed, self.pending)
        return latest if latest or self.gave_up else self.earlier

    def add(self, meaning: str | int, hit: Hit) -> None:
        if self.is_over:
            return
        if isinstance(meaning, str):
            self._mark(meaning, hit)
            return
        rule, self.hits = rules().rules[meaning], self.hits + 1
        if meaning not in self.pending:
            self.pending[meaning] = RuleMatch(self.hits, hit.text_before(self.tail), hit.text_after())
        lines = self.pending[meaning].lines
        if len(lines) < MOST_LINES:
            lines += [line for line in hit.lines(rule.lines_after) if line not in lines][
                : MOST_LINES - len(lines)
            ]
        if rule.names_checks and len(self.checks) < MOST_FAILURES:
            self.checks[hit.match[0]] = None
        if (names := hit.match.groupdict().get("test")) and len(self.tests) < MOST_FAILURES:
            self.tests |= dict.fromkeys(names.split(", ") if names.startswith("//") else [names])
            self.test_lines = list(dict.fromkeys([*self.test_lines, hit.match.string]))[:MOST_LINES]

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


def read(chunks: Iterable[bytes]) -> Reading:
    scanner, meanings = _scanner()
    reading = Reading()
    for block in whole_lines(chunks):
        for hit in scanner.hits(block):
            reading.add(meanings[hit.number], hit)
        reading.tail = (reading.tail + block[-NEARBY_BYTES:])[-NEARBY_BYTES:]
    return reading


@cache
def _scanner() -> tuple[Scanner, list[str | int]]:
    """With it, what each of its patterns stands for: a mark's name or a rule's number."""
    pairs: list[tuple[str, str | int]] = [(p, name) for name, each in rules().marks.items() for p in each]
    pairs += [(pattern, number) for number, rule in enumerate(rules().rules) for pattern in rule.patterns]
    return Scanner([pattern for pattern, _ in pairs], rules().harmless), [meaning for _, meaning in pairs]


def _joined(*parts: Sightings) -> Sightings:
    joined: Sightings = {}
    for part in parts:
        for number, sighting in part.items():
            first = joined.get(number, sighting)
            joined[number] = replace(
                first, lines=list(dict.fromkeys([*first.lines, *sighting.lines]))[:MOST_LINES]
            )
    return joined
