"""What the nodes of a partition offer, according to sinfo."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ebrig.slurm import queue

_ROW = re.compile(r"^([^|\s]+)\|([^|]+?)(\*?)\|(\d+)\|(\d+)\|([^|]*)\|(.*)$", re.MULTILINE)


@dataclass(frozen=True)
class Node:
    name: str
    partition: str
    is_default: bool  # its partition is
    cores: int
    memory_mib: int
    most_minutes: int | None
    features: str

    @property
    def kind(self) -> tuple[int, int, str]:
        """Slurm does not know a node's CPU, but nodes that differ in it mostly differ in this too."""
        return self.cores, self.memory_mib, self.features


def all_nodes(tick: Callable[[], None]) -> list[Node]:
    """Once for each partition that a node is in. There are none if sinfo does not answer."""
    text = queue.answer_to(["sinfo", "--noheader", "--all", "--Node", "--format=%N|%P|%c|%m|%l|%f"], tick)
    return [
        Node(name, partition, bool(mark), int(cores), int(memory), _minutes(limit), features)
        for name, partition, mark, cores, memory, limit, features in _ROW.findall(text)
    ]


def in_partition(nodes: Sequence[Node], partitions: str | None) -> list[Node]:
    names = partitions.split(",") if partitions else []
    return [node for node in nodes if (node.partition in names if names else node.is_default)]


def _minutes(limit: str) -> int | None:
    clock = re.fullmatch(r"(?:(\d+)-)?(?:(\d+):)?(\d+):\d+", limit)
    days, hours, minutes = map(int, clock.groups("0")) if clock else (0, 0, 0)
    return (days * 24 + hours) * 60 + minutes or None
