"""What `isolate` prints."""

from collections.abc import Sequence
from pathlib import Path

from ebrig.cli.console.results import say, table_lines
from ebrig.core.text import counted, duration
from ebrig.isolate.directory import COMMENT, PAGE
from ebrig.isolate.result import Estimate, Factor, Isolation


def show_isolation(found: Isolation) -> None:
    lines = [found.summary, *found.notes] if found.verdict else [*_factors(found.differences), *found.notes]
    if found.suspects:
        lines += ["", "The failure has been seen with only these differences:", *_factors(found.suspects)]
    lines += ["", "Not tested:", *(f"  {each}" for each in found.untested)] * bool(found.untested)
    lines += ["", _cost(found.estimate)] if found.estimate else []
    if found.directory:
        lines += ["", *_trials(found, Path(found.directory))] if found.trials else []
        for title, command in (
            ("This fails:", found.failing_command),
            ("This passes:", found.passing_command),
        ):
            lines += ["", title, f"  {command}"] if command else []
        lines += ["", f"Verdict: {found.verdict}"]
        lines += [f"Comment: {Path(found.directory, COMMENT)}", f"Report: {Path(found.directory, PAGE)}"]
    say(lines)


def _factors(factors: Sequence[Factor]) -> list[str]:
    return table_lines([{name: "-" if value is None else value for name, value in each} for each in factors])


def _trials(found: Isolation, out: Path) -> list[str]:
    return table_lines(
        [
            {
                "trial": Path(trial.directory).relative_to(out),
                "result": trial.result,
                "time": duration(trial.seconds),
                "set-up": trial.description,
            }
            for trial in found.trials
        ]
    )


def _cost(estimate: Estimate) -> str:
    time = "" if estimate.hours is None else f", or {duration(estimate.hours * 3600)} one after another"
    return f"To find and prove one cause takes about {counted(estimate.builds, 'build')}{time}."
