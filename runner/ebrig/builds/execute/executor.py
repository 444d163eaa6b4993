"""What runs the builds that the scheduler finds ready. It decides nothing about keys or verdicts."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from ebrig.builds.execute.outcome import Outcome
from ebrig.builds.execute.prefix import Tree
from ebrig.core.plan import KeyedNode


@dataclass(frozen=True)
class ReadyBuild:
    node: KeyedNode
    dependencies: Sequence[KeyedNode]  # direct or not
    trees: Sequence[Tree]  # of those that are not in a stack
    position: int  # as progress counts, from 1
    expected_seconds: float


class Executor(Protocol):
    def room(self) -> int:
        """How many more builds can start now."""

    def start(self, builds: Sequence[ReadyBuild]) -> None:
        """Called often, also with no builds."""

    def finished(self) -> Iterator[tuple[KeyedNode, Outcome | BaseException]]:
        """Waits for a moment, and yields the builds that have ended since the last call."""
