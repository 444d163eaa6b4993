"""What an installed tree holds."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from ebrig.cli.console.results import lines_of, say, show_table
from ebrig.core.text import counted

if TYPE_CHECKING:
    from ebrig.site.status import Status

_Modules = Mapping[str, Sequence[Mapping[str, Any]]]


def show_modules(result: _Modules) -> None:
    rows = [
        {
            "module": each["module"],
            "commit": (each["commit"] or "-")[:12] + " (edited)" * bool(each["edited"]),
            "installed": each["installed_at"] or "-",
            "by": each["installed_by"] or "-",
            "os": each["os"] or "-",
        }
        for each in result["modules"]
    ]
    show_table(rows)
    print(f"{counted(len(rows), 'module')}.")


def show_users(result: _Modules, name: str) -> None:
    show_table(result["modules"])
    say([f"{counted(len(result['modules']), 'module uses', 'modules use')} {name}."])


def show_status(status: "Status", everything: bool) -> None:
    show_table(
        [vars(each) for each in status.modules if everything or each.state != "current" or each.reason]
    )
    counts = Counter(each.state for each in status.modules)
    total = ", ".join(f"{count} {state}" for state, count in sorted(counts.items())) or "No modules"
    say([f"{total}.", *lines_of(status.findings)])
