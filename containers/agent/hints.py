"""The names in the agent's type comments. Python 2 has no typing module, so only mypy sees their values."""

__all__ = ["Any", "Callable", "Deque", "Dict", "Iterator", "List", "Optional", "Record", "Set", "Tuple"]

MYPY = False
if MYPY:
    from typing import Any, Callable, Deque, Dict, Iterator, List, Optional, Set, Tuple

    Record = Dict[str, Any]  # plain values by name, such as a task or a node
else:
    Any = Callable = Deque = Dict = Iterator = List = Optional = Record = Set = Tuple = None
