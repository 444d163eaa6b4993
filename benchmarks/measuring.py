"""Timing commands in turns, and setting each figure against its aim."""

import itertools
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

EBRIG = str(Path(sys.executable).with_name("ebrig"))
Command = Sequence[str | Path]


@dataclass(frozen=True)
class Cost:
    seconds: float
    megabytes: float  # of the command's own process, at its peak


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    aim: float  # at most
    detail: str = ""

    def __str__(self) -> str:
        missed = "MISSED" if self.value > self.aim else "met"
        return f"{self.name:44} {self.value:7.2f}  aim {self.aim:<5g} {missed:6} {self.detail}"


def run(command: Command, code: int = 0) -> tuple[str, Cost]:
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        started = time.perf_counter()
        process = subprocess.Popen(command, stdout=output, stderr=errors)
        _, status, usage = os.wait4(process.pid, 0)
        cost = Cost(time.perf_counter() - started, usage.ru_maxrss * 1024 / 1e6)
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        if process.returncode != code:
            sys.exit(f"{' '.join(map(str, command))} failed:\n{output.read()[-3000:]}{errors.read()[-3000:]}")
        return output.read(), cost


def in_turns(commands: Mapping[str, Callable[[], Cost]], rounds: int) -> dict[str, Cost]:
    """Medians. They take turns, so that a busy spell hits all alike."""
    costs: dict[str, list[Cost]] = {name: [] for name in commands}
    for _, (name, command) in itertools.product(range(rounds), commands.items()):
        costs[name].append(command())
    return {
        name: Cost(statistics.median(cost.seconds for cost in each), max(cost.megabytes for cost in each))
        for name, each in costs.items()
    }


def ratio(name: str, costs: Mapping[str, Cost], aim: float, ours: str = "ours", peer: str = "peer") -> Figure:
    own, other = costs[ours].seconds, costs[peer].seconds
    return Figure(name, own / other, aim, f"{own:.2f} s against {other:.2f} s")
