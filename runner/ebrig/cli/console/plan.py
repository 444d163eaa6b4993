"""What `plan` prints: one screen, unless everything is asked for."""

import textwrap
from collections import Counter
from collections.abc import Sequence

from rich.filesize import decimal

from ebrig.builds.plan_summary import PlannedBuild, PlanSummary
from ebrig.cli.console.results import finding_lines, lines_of, say, table_lines
from ebrig.core.report import Finding
from ebrig.core.text import counted, duration

_SCREEN_LINES = 72  # which leaves room for the lines of progress above it
_WIDTH = 110
_MOST_ROWS = 25
_MOST_EXAMPLES = 4
_FEWEST_LINES_OF_NAMES = 4
_THE_REST = "Add -v or --json for every build and every blocker, with the addresses of missing files."


def show_plan(summary: PlanSummary, everything: bool) -> None:
    whole = [*_table(summary.builds), *lines_of(summary.findings)]
    totals = ["", *_totals(summary)]
    groups = _grouped(summary.findings)
    if everything:
        say([*whole, *_missing_files(summary.builds), *totals])
    elif (
        len(summary.builds) <= _MOST_ROWS
        and len(whole + totals) <= _SCREEN_LINES
        and all(len(g) == 1 for g in groups)
    ):
        say([*whole, *totals])
    else:
        room = _SCREEN_LINES - len(totals) - 1
        findings = _fitted(groups, room - _FEWEST_LINES_OF_NAMES - 2)
        say([*_builds(summary.builds, room - len(findings)), *findings, *totals, _THE_REST])


def _table(builds: Sequence[PlannedBuild]) -> list[str]:
    numbers = {build.easyconfig: str(number) for number, build in enumerate(builds, 1)}
    rows = [
        {
            "#": number,
            "easyconfig": build.easyconfig,
            "plan": _action(build),
            "why": "; ".join(
                [_reason(build), *(f"needs the OS package {group[0]}" for group in build.os_packages)]
            ),
            "needs": ",".join(numbers[name] for name in build.dependencies),
        }
        for number, build in enumerate(builds, 1)
    ]
    return table_lines(rows)


def _reason(build: PlannedBuild) -> str:
    return build.reason if build.download_bytes is None else f"{decimal(build.download_bytes)} {build.reason}"


def _builds(builds: Sequence[PlannedBuild], room: int) -> list[str]:
    if len(builds) <= min(_MOST_ROWS, room - 1):
        return _table(builds)
    fresh = [build for build in builds if not build.cached]
    names = _wrapped([build.short_name for build in fresh], room - 2)
    reason, count = Counter(build.reason for build in fresh).most_common(1)[0] if fresh else ("", 0)
    usual = [f"The most common reason ({count} of them): {reason}."] if count > 1 else []
    return [f"To build, in this order ({len(fresh)}):", *names, *usual]


def _wrapped(names: Sequence[str], most_lines: int) -> list[str]:
    """Those in the middle are left out first: the last are the ones that were asked for."""
    for shown in range(len(names), 0, -1):
        head, tail = names[: (shown + 1) // 2], names[len(names) - shown // 2 :]
        gap = [f"[{len(names) - shown}\N{NO-BREAK SPACE}more]"] if shown < len(names) else []
        lines = textwrap.wrap(", ".join([*head, *gap, *tail]), _WIDTH, break_on_hyphens=False)
        if len(lines) <= most_lines:
            return ["  " + line.replace("\N{NO-BREAK SPACE}", " ") for line in lines]
    return []


def _grouped(findings: Sequence[Finding]) -> list[list[Finding]]:
    """Those that one remedy mends. The rarer come first, as they are the easier to overlook."""
    groups: dict[tuple[str, str, bool], list[Finding]] = {}
    for finding in findings:
        groups.setdefault((finding.kind, finding.advice, not finding.easyconfig), []).append(finding)
    return sorted(groups.values(), key=lambda group: (not group[0].easyconfig, len(group)))


def _fitted(groups: Sequence[Sequence[Finding]], room: int) -> list[str]:
    for examples in range(_MOST_EXAMPLES, 0, -1):
        blocks = [_group_lines(group, examples) for group in groups]
        if sum(map(len, blocks)) <= room:
            return [line for block in blocks for line in block]
    # Every kind is shown once before any is shown twice.
    seen: Counter[str] = Counter()
    turns = []
    for group in groups:
        turns.append(seen[group[0].kind])
        seen[group[0].kind] += 1
    lines: list[str] = []
    left_out = 0
    for number in sorted(range(len(groups)), key=turns.__getitem__):
        if len(lines) + len(blocks[number]) <= room - 2:
            lines += blocks[number]
        else:
            left_out += len(groups[number])
    return [*lines, "", f"There are {left_out} more findings."]


def _group_lines(group: Sequence[Finding], examples: int) -> list[str]:
    first = group[0]
    if len(group) == 1:
        evidence = "\n".join(first.evidence).splitlines()[: examples - 1]
        return finding_lines(first.replace(evidence=evidence))
    lines = ["", f"{len(group)} findings of the kind {first.kind}:"]
    lines += [f"  {finding.message}" for finding in group[:examples]]
    lines += [f"  There are {len(group) - examples} more like these."] if group[examples:] else []
    return [*lines, f"  {first.advice}"] if first.advice else lines


def _missing_files(builds: Sequence[PlannedBuild]) -> list[str]:
    lines = []
    for build in builds:
        lines += ["", f"Files to download for {build.easyconfig}:"] if build.missing_files else []
        for file in build.missing_files:
            lines += [f"  {file.name}", *(f"    {url}" for url in file.urls)]
    return lines


def _totals(summary: PlanSummary) -> list[str]:
    actions = list(map(_action, summary.builds))
    titles = {"build": "to build", "have": "available", "blocked": "blocked"}
    if "pull" in actions:
        size = decimal(sum(build.download_bytes or 0 for build in summary.builds if _action(build) == "pull"))
        titles = {"build": "to build", "pull": f"to pull ({size})"} | titles
    counts = ", ".join(f"{actions.count(action)} {title}" for action, title in titles.items())
    fresh = [build for build in summary.builds if not build.cached]
    known = [build for build in fresh if build.earlier_seconds is not None]
    which = "these" if len(known) == len(fresh) else f"{len(known)} of these {len(fresh)}"
    seconds = sum(build.earlier_seconds or 0 for build in known)
    size = decimal(sum(build.earlier_bytes or 0 for build in known))
    estimate = f"Earlier builds of {which} took {duration(seconds)} in total, and installed {size}."
    return [*[estimate] * bool(known), f"{counted(len(actions), 'easyconfig')}: {counts}."]


def _action(build: PlannedBuild) -> str:
    if build.blocked:
        return "blocked"
    return "pull" if build.download_bytes is not None else "have" if build.cached else "build"
