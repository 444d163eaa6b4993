"""Setting the results of a row's phases against each other and against the aims."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from upstream.results import Outcome, Result

_SAME_BYTES = 0.95
_TIME_RATIO = 0.40
_SLOWEST = 10
_NO_EASYCONFIG = "files of no easyconfig"
_MODULE = re.compile(r"software/([^/]+/[^/]+)/.*|modules/[^/]+/(.+?)(?:\.lua)?", re.DOTALL)
_Cell = tuple[str, bool]  # the text, and whether it meets the aim


@dataclass(frozen=True)
class Comparison:
    row: str
    names: Sequence[str]
    eb: Result
    ebrig: Result
    again: Result | None

    def differences(self) -> Iterator[str]:
        for name in self.names:
            if not self._same_verdict(name):
                verdicts = self.eb.outcome(name).verdict, self.ebrig.outcome(name).verdict
                yield f"{name}: {verdicts[0]} with eb, {verdicts[1]} with ebrig"
        for name, lines in self._other_names.items():
            yield f"{name}: other file names"
            yield from lines
        for name in _built(self.names, self.ebrig) if self.again else ():
            if (second := self._second(name)).identical is None:
                yield f"{name}: bytes not compared ({second.verdict} the second time)"
            elif not second.identical:
                yield f"{name}: not identical"
                for each in second.differences:
                    yield f"  {each['path']}: {each['cause']}" + f" ({each['where']})" * bool(each["where"])

    def notes(self) -> Iterator[str]:
        if failed := [
            n for n in self.names if self.eb.outcome(n).verdict == "failed" and self._same_verdict(n)
        ]:
            yield f"{self.row}: these fail on both sides: {', '.join(failed)}"
        for phase, result in (("eb", self.eb), ("ebrig", self.ebrig), ("reproduce", self.again)):
            if result:
                ending = ", and reached its time limit" * result.timed_out
                cost = f"{result.seconds:.0f} s and {result.cpu_seconds:.0f} CPU seconds"
                yield f"{self.row}: {phase} took {cost}{ending}"
        if self.eb.invocation != self.ebrig.invocation:
            when = f"eb {self.eb.invocation}, ebrig {self.ebrig.invocation}"
            yield f"{self.row}: * the two times come from different invocations ({when})"
        if self.again and self.again.of != self.ebrig.invocation:
            yield f"{self.row}: * the bytes are those of an earlier run of ebrig ({self.again.of})"

    def slowest(self) -> Iterator[str]:
        seconds = {
            name: (self.eb.outcome(name).seconds, self.ebrig.outcome(name).seconds) for name in self.names
        }
        for name in sorted(seconds, key=lambda name: -max(seconds[name]))[:_SLOWEST]:
            yield f"{name:48} {seconds[name][0]:6.0f} {seconds[name][1]:6.0f}"

    def cells(self) -> list[_Cell]:
        installed = {*_built(self.names, self.eb), *_built(self.names, self.ebrig), *self._other_names}
        built = _built(self.names, self.ebrig)
        same_bytes = _share(
            sum(bool(self._second(name).identical) for name in built), len(built), _SAME_BYTES
        )
        is_earlier = bool(self.again and self.again.of != self.ebrig.invocation)
        ratio = self.ebrig.seconds / self.eb.seconds
        timed_out = self.eb.timed_out or self.ebrig.timed_out
        apart = "*" * (self.eb.invocation != self.ebrig.invocation)
        return [
            _share(sum(map(self._same_verdict, self.names)), len(self.names), 1),
            _share(len(installed) - len(self._other_names), len(installed), 1),
            (same_bytes[0] + "*" * is_earlier, same_bytes[1]) if self.again else ("not run", False),
            ("timed out", False) if timed_out else (f"{ratio:.2f}{apart}", ratio <= _TIME_RATIO),
        ]

    def _same_verdict(self, name: str) -> bool:
        return self.eb.outcome(name).verdict == self.ebrig.outcome(name).verdict != "absent"

    def _second(self, name: str) -> Outcome:
        return self.again.outcome(name) if self.again else Outcome()

    @cached_property
    def _other_names(self) -> dict[str, list[str]]:
        """By easyconfig. What a build that failed on both sides left behind is no installation."""
        sides = self.eb, self.ebrig
        owners = {
            module: name for side in sides for name, each in side.outcomes.items() for module in each.modules
        }
        compared = {_NO_EASYCONFIG, *_built(self.names, self.eb), *_built(self.names, self.ebrig)}
        by_hand, found = set(self.eb.files), defaultdict(list)
        for path in sorted(by_hand.symmetric_difference(self.ebrig.files)):
            module = _MODULE.fullmatch(path)
            owner = owners.get(module[1] or module[2], _NO_EASYCONFIG) if module else _NO_EASYCONFIG
            if owner in compared:
                found[owner].append(f"  only with {'eb' if path in by_hand else 'ebrig'}: {path}")
        return found


def show(rows: Sequence[Comparison]) -> bool:
    """Returns whether every aim is met."""
    table = [["", "same verdict", "same file names", "same bytes twice", "time ratio"]]
    table += [[each.row, *(text + " MISSED" * (not met) for text, met in each.cells())] for each in rows]
    table.append(["aim", "all", "all", f"{_SAME_BYTES:.0%}", f"{_TIME_RATIO:.2f}"])
    sections = [
        [line for each in rows for line in each.differences()],
        [f"{'The slowest, in seconds':48} {'eb':>6} {'ebrig':>6}", *rows[0].slowest()],
        [line for each in rows for line in each.notes()],
        [f"{name:10}{''.join(f'{cell:22}' for cell in cells)}".rstrip() for name, *cells in table],
    ]
    print("\n\n".join("\n".join(lines) for lines in sections if lines))
    return all(met for each in rows for _, met in each.cells())


def _built(names: Sequence[str], result: Result) -> list[str]:
    return [name for name in names if result.outcome(name).verdict == "built"]


def _share(count: int, total: int, aim: float) -> _Cell:
    return f"{count} of {total}", total > 0 and count / total >= aim
