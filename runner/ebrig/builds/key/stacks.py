"""What a run takes from a site's existing installation, and whether that fits."""

import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ebrig.core.errors import UsageError
from ebrig.core.files.hashing import listing_digest, text_digest
from ebrig.core.plan import KeyedPlan, PlannedNode
from ebrig.core.report import Finding, System
from ebrig.easybuild.tasks import AgentTasks
from ebrig.reports import parsing

_MOST_LOOKED_AT = 5
_ADVICE = "Check stack_module_path, stack_naming_scheme and stack_hidden against how it was built."


def inputs_of(node: PlannedNode) -> dict[str, str]:
    # EasyBuild writes a new log there each time that it installs.
    records = _own_records(node)
    return {
        "the stack": str(node.stack),
        "its module": text_digest(_module_text(node)),
        "its installation": listing_digest(records) if records else "",
    }


def findings(plan: KeyedPlan, tasks: AgentTasks) -> Iterator[Finding]:
    facts = tasks.facts
    for stack in tasks.options.stack:
        taken = [node for node in plan.nodes if node.stack == str(stack)]
        if not taken:
            roots = [root for root in tasks.stack_module_paths if root.is_relative_to(stack)]
            in_lua = any(next(root.glob("**/*.lua"), None) for root in roots)
            unreadable = in_lua and facts.modules_tool and facts.modules_tool.name != "Lmod"
            advice = "Its modules are in Lua, and this image has no Lmod." if unreadable else _ADVICE
            yield Finding(
                kind="stack",
                message=f"No dependency of this run was found in the stack {stack}.",
                advice=advice,
            )
        systems = filter(None, map(_built_on, taken[:_MOST_LOOKED_AT]))
        if other := next((each for each in systems if not _fits(each, tasks)), None):
            yield Finding(
                kind="stack",
                message=f"The stack {stack} was built on another system: {other.os_name} {other.os_version}, "
                f"{other.arch}, glibc {other.glibc}.",
                evidence=[
                    f"The image is {facts.os_name} {facts.os_version}, {facts.arch}, glibc {facts.glibc}."
                ],
                advice="Its programs may not run here. Choose that system with --os.",
            )


def _fits(theirs: System, tasks: AgentTasks) -> bool:
    """The rebuilds of one release differ in name alone."""
    ours = tasks.facts
    majors = {
        version.partition(".")[0].split()[0] for version in (theirs.os_version, ours.os_version) if version
    }
    same_release = len(majors) < 2 or not all(major.isdigit() for major in majors)
    return theirs.glibc in (None, ours.glibc) and theirs.arch in (None, ours.arch) and same_release


def _module_text(node: PlannedNode) -> str:
    path = Path(str(node.stack_module))
    with suppress(OSError):
        return "" if ".." in path.parts else path.read_text(errors="replace")
    return ""


def _own_records(node: PlannedNode) -> Path | None:
    root = re.search(r"""^(?:local root = "|set root "?)(/[^"\n]+)""", _module_text(node), re.MULTILINE)
    return Path(root[1], "easybuild") if root else None


def _built_on(node: PlannedNode) -> System | None:
    records = _own_records(node)
    for path in sorted(records.glob("*test_report.md"))[-1:] if records else []:
        with suppress(OSError, UsageError):
            return parsing.parse(path.read_text(errors="replace"))[0].system
    return None
