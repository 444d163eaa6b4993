"""What the cache holds."""

from collections.abc import Mapping, Sequence
from typing import Any

from ebrig.cli.console.results import lines_of, say, show_table
from ebrig.core.text import counted

_MOST_FAULTS = 10


def show_entries(entries: Sequence[Mapping[str, Any]]) -> None:
    rows = [
        {
            "key": entry["key"],
            "system": entry["system"],
            "size": _size([entry]),
            "last used": entry["last_used"] + (" (damaged)" if entry["damaged"] else ""),
        }
        for entry in entries
    ]
    show_table(rows)
    print(f"{counted(len(entries), 'entry', 'entries')}, {_size(entries)}.")


def show_verification(result: Mapping[str, Any]) -> None:
    for entry in result["damaged"]:
        say([f"{entry['path']} is damaged:", *(f"  {fault}" for fault in entry["faults"][:_MOST_FAULTS])])
    for line in _not_permitted(result, "Could not read"):
        say([line])
    outcome = f"{len(result['damaged'])} damaged: the next run that needs one builds it again"
    checked = counted(result["checked"], "entry", "entries")
    print(f"Checked {checked}; {outcome if result['damaged'] else 'all are intact'}.")


def show_pushing(result: Mapping[str, Any]) -> None:
    lines = lines_of(result["findings"])
    pushed, there = len(result["pushed"]), len(result["already_there"])
    total = f"{counted(pushed, 'item was', 'items were')} pushed to {result['remote_cache']}"
    say([*lines, *[""] * bool(lines), f"{total}, and {counted(there, 'was', 'were')} already there."])


def show_pruning(result: Mapping[str, Sequence[Mapping[str, Any]]]) -> None:
    removed = result["removed"]
    lines = [f"Removed {entry['key']}" for entry in removed]
    lines += [f"Kept {entry['key']}, which is in use" for entry in result["in_use"]]
    lines += _not_permitted(result, "Could not remove")
    say([*lines, f"Freed {_size(removed)}." if removed else "Nothing was removed."])


def _not_permitted(result: Mapping[str, Any], what: str) -> list[str]:
    remedy = "The user who built it can give the group access by running ebrig cache verify."
    return [
        f"{what} {entry['path']}: permission denied. {remedy}" for entry in result.get("not_permitted", [])
    ]


def _size(entries: Sequence[Mapping[str, Any]]) -> str:
    from rich.filesize import decimal

    return decimal(sum(entry["bytes"] for entry in entries))
