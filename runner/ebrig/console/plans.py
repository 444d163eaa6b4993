"""A plan, and what the cache holds."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ebrig.console.results import finding_lines, say, show_table

if TYPE_CHECKING:
    from ebrig.workflows.plan import Outlook, PlannedBuild

_MOST_FAULTS = 10


def show_outlook(outlook: "Outlook") -> None:
    numbers = {build.easyconfig: str(number) for number, build in enumerate(outlook.builds, 1)}
    rows = [
        {
            "#": number,
            "easyconfig": build.easyconfig,
            "plan": _action(build),
            "why": "; ".join(
                [build.reason, *(f"needs the OS package {group[0]}" for group in build.os_packages)]
            ),
            "needs": ",".join(numbers[name] for name in build.dependencies),
        }
        for number, build in enumerate(outlook.builds, 1)
    ]
    if rows:
        show_table(rows)
    actions = list(map(_action, outlook.builds))
    titles = {"build": "to build", "have": "at hand", "blocked": "blocked"}
    counts = ", ".join(f"{actions.count(action)} {title}" for action, title in titles.items())
    say(
        [
            *(line for finding in outlook.findings for line in finding_lines(finding)),
            "",
            f"{len(actions)} easyconfigs: {counts}.",
        ]
    )


def _action(build: "PlannedBuild") -> str:
    return "blocked" if build.blocked else "have" if build.cached else "build"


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
    if rows:
        show_table(rows)
    print(f"{len(entries)} entries, {_size(entries)}.")


def show_verification(result: Mapping[str, Any]) -> None:
    for entry in result["damaged"]:
        say([f"{entry['path']} is damaged:", *(f"  {fault}" for fault in entry["faults"][:_MOST_FAULTS])])
    outcome = f"{len(result['damaged'])} damaged: the next run that needs one builds it again"
    print(f"Checked {result['checked']} entries; {outcome if result['damaged'] else 'all are sound'}.")


def show_pruning(result: Mapping[str, Sequence[Mapping[str, Any]]]) -> None:
    removed = result["removed"]
    lines = [f"Removed {entry['key']}" for entry in removed]
    lines += [f"Kept {entry['key']}, which is in use" for entry in result["in_use"]]
    say([*lines, f"Freed {_size(removed)}." if removed else "Nothing was removed."])


def _size(entries: Sequence[Mapping[str, Any]]) -> str:
    from rich.filesize import decimal

    return decimal(sum(entry["bytes"] for entry in entries))
