"""Weighing what a log shows: a cause ranks above a weak sign, and both above what only follows from them."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from ebrig.core.report import Finding
from ebrig.reports.diagnosis import evidence
from ebrig.reports.diagnosis.reader import Reading, RuleMatch, read
from ebrig.reports.diagnosis.rules import Rule, rules

_MOST_FINDINGS = 3
Seen = tuple[Rule, RuleMatch]


@dataclass(frozen=True)
class Diagnosis:
    findings: list[Finding]  # the likeliest cause first; none for a log in which all went well
    failed_tests: list[str]
    step: str | None = None
    easyconfig: str | None = None
    failed_checks: list[str] = field(default_factory=list)


def diagnose(
    chunks: Iterable[bytes], step: str | None = None, kind: str | None = None, ruled_out: Collection[str] = ()
) -> Diagnosis:
    """Give `step`, or "" for none, with the output of what is known to have failed; `kind` if known."""
    reading = read(chunks)
    if step is None and kind is None and reading.all_passed:
        return Diagnosis(_tolerated_tests(reading), list(reading.tests), easyconfig=reading.easyconfig)
    step = reading.step if step is None else step
    seen = [(rules().rules[number], sighting) for number, sighting in sorted(reading.sightings().items())]
    ranked = _ranked(
        [(r, s) for r, s in seen if r.kind not in ruled_out and (not r.steps or step in r.steps)]
    )
    assumed = next((name for name, each in rules().kinds.items() if step in each.assumed_in), "unknown")
    kinds = [kind] if kind else list(dict.fromkeys(rule.kind for rule, _ in ranked if rule.kind)) or [assumed]
    findings = [_finding(name, ranked, reading) for name in kinds[:_MOST_FINDINGS]]
    return Diagnosis(findings, list(reading.tests), step or None, reading.easyconfig, list(reading.checks))


def is_consequence(line: str) -> bool:
    rules_seen = [rules().rules[number] for number in read([line.encode()]).sightings()]
    return bool(rules_seen) and all(rule.role == "consequence" for rule in rules_seen)


def _ranked(seen: Sequence[Seen]) -> list[Seen]:
    """A weak sign counts for more if the first error closely follows it, or quotes it."""
    first_error = _first_consequence(seen)
    nearby = set(_lines_near(*first_error)) if first_error else set()

    def rank(each: Seen) -> int:
        rule, sighting = each
        if rule.role == "weak sign":
            return 3 if first_error and nearby.isdisjoint(sighting.lines) else 1
        return 0 if rule.role == "cause" else 2

    return sorted(seen, key=rank)


def _lines_near(rule: Rule, error: RuleMatch) -> list[str]:
    return evidence.lines_before(error.before) + (
        evidence.output_after(error.after) if rule.looks_ahead else []
    )


def _first_consequence(seen: Sequence[Seen]) -> Seen | None:
    consequences = (each for each in seen if each[0].role == "consequence")
    return min(consequences, key=lambda each: each[1].order, default=None)


def _finding(kind: str, ranked: Sequence[Seen], reading: Reading) -> Finding:
    words, own = rules().kinds[kind], [each for each in ranked if each[0].kind == kind]
    finding = Finding(kind=kind, message=words.summary, advice=words.advice)
    if own and own[0][0].role != "consequence":
        rule, first = own[0]
        lines = [line for other, sighting in own if other.role == rule.role for line in sighting.lines]
        finding.evidence = evidence.around(
            list(dict.fromkeys(lines)), first.before, first.after, rule.looks_back
        )
        finding.message, finding.advice = rule.summary or finding.message, rule.advice or finding.advice
    elif first_error := _first_consequence(ranked):
        rule, error = first_error
        lines = list(dict.fromkeys([*error.lines[:1], *(sighting.lines[0] for _, sighting in own)]))
        if rule.looks_ahead:
            finding.evidence = evidence.ahead(lines, error.before, error.after)
        else:
            finding.evidence = evidence.around(lines, error.before, error.after, looks_back=True)
    else:
        finding.evidence = evidence.at_the_end(reading.tail)
    return _with_the_hosts_part(finding, ranked) if kind == "test-failures" else finding


def _with_the_hosts_part(finding: Finding, ranked: Sequence[Seen]) -> Finding:
    """To ignore tests that the host made fail would install software that was never tested."""
    for rule, sighting in ranked:
        if rule.kind and (words := rules().kinds[rule.kind]).is_of_the_host:
            summary, advice = rule.summary or words.summary, rule.advice or words.advice
            finding.advice = f"The host may be the cause, since the log also shows that {summary}. {advice}"
            if (sign := evidence.around(sighting.lines[:1], b"", b"", False)[0]) not in finding.evidence:
                finding.evidence[evidence.MOST_LINES - 1 :] = [sign]
            break
    return finding


def _tolerated_tests(reading: Reading) -> list[Finding]:
    message = "it passed, but only by tolerating tests that failed"
    return (
        [Finding(kind="test-failures", message=message, evidence=reading.test_lines)] if reading.tests else []
    )
