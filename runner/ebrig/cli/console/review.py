"""What `review` prints."""

import textwrap

from ebrig.cli.console.results import lines_of, say, table_lines
from ebrig.matrix.cell import VERDICTS
from ebrig.matrix.review.result import UNFINISHED, Review

_BASELINES = {
    "passes": "passes",
    "same-failure": "fails too",
    "different-failure": "fails differently",
    "failed": "fails too",
    "inconclusive": "not built",
    "absent": "none",
}


def show_review(review: Review, posts: bool) -> None:
    lines, rows = lines_of(review.findings), []
    has_baselines = any(system.baseline for each in review.pull_requests for system in each.systems)
    alike: dict[tuple[str, str | None], list[str]] = {}
    for each in review.pull_requests:
        for finding in each.findings:
            alike.setdefault((finding.message, finding.advice), []).append(str(each.number))
        for system in each.systems:
            base = ", ".join(dict.fromkeys(_BASELINES[outcome] for outcome in system.baseline))
            row = {"pr": each.number, "system": system.system, "verdict": system.status}
            row |= {"base": base or "-"} if has_baselines else {}
            rows.append(row | {"cause": textwrap.shorten(system.cause or "-", 160, placeholder=" ...")})
    for (message, advice), numbers in alike.items():
        lines += ["", f"PR {', '.join(numbers)}: {message}", *([f"  {advice}"] if advice else [])]
    lines += ["", *table_lines(rows), ""]
    lines += [f"Comment on {each.number}: {each.comment}" for each in review.pull_requests if each.comment]
    lines += [f"Status: {review.status}", f"Report: {review.directory / 'matrix.html'}"]
    if any(each.status == UNFINISHED for each in review.pull_requests):
        lines.append("The jobs continue. To see their verdicts, run this command again.")
    elif posts and any(system.status not in VERDICTS for e in review.pull_requests for system in e.systems):
        lines.append("A pull request gets its comment only when it has a verdict on every system.")
    say(lines)
