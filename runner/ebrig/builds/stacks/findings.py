"""Whether a stack fits the image, and gave the run anything."""

import os
from collections.abc import Iterator
from pathlib import Path

from ebrig.builds.resolve.stack_modules import StackModules
from ebrig.builds.stacks.record import system_of
from ebrig.core.plan import KeyedPlan
from ebrig.core.report import Finding, System
from ebrig.easybuild.tasks import AgentTasks

_MOST_LOOKED_AT = 5
_ADVICE = "Check stack_module_path, stack_naming_scheme and stack_hidden against how it was built."


def of(plan: KeyedPlan, tasks: AgentTasks, stacks: StackModules) -> Iterator[Finding]:
    facts = tasks.facts
    for stack in tasks.options.stack:
        taken = [node for node in plan.nodes if node.stack == str(stack)]
        is_copied = any(node.installed and node.installed.stack == str(stack) for node in plan.nodes)
        roots = [root for root in tasks.stack_module_paths if root.is_relative_to(stack)]
        # A new tree has nothing yet, and under --reuse all that it has may be outdated.
        fits = tasks.options.reuse and (_is_new(stack) or _has_any(roots, plan, tasks))
        if not (taken or is_copied or fits) and any(node.dependencies for node in plan.nodes):
            in_lua = any(next(root.glob("**/*.lua"), None) for root in roots)
            unreadable = in_lua and facts.modules_tool and facts.modules_tool.name != "Lmod"
            advice = "Its modules are in Lua, and this image has no Lmod." if unreadable else _ADVICE
            yield Finding(
                kind="stack",
                message=f"No dependency of this run was found in the stack {stack}.",
                advice=advice,
            )
        records = (stacks.record(str(node.stack_module)) for node in taken[:_MOST_LOOKED_AT])
        systems = filter(None, (system_of(record.parent) for record in records if record))
        if other := next((each for each in systems if not _fits(each, tasks)), None):
            named = f"{other.os_name} {other.os_version}, " if other.os_name else ""
            yield Finding(
                kind="stack",
                message=f"The stack {stack} was built on another system: "
                f"{named}{other.arch}, glibc {other.glibc}.",
                evidence=[
                    f"The image is {facts.os_name} {facts.os_version}, {facts.arch}, glibc {facts.glibc}."
                ],
                advice="Its programs may not run here. Choose that system with --os.",
            )


def _is_new(stack: Path) -> bool:
    return all(name.startswith(".") for name in os.listdir(stack))


def _has_any(roots: list[Path], plan: KeyedPlan, tasks: AgentTasks) -> bool:
    tool = tasks.facts.modules_tool
    suffixes = ["", ".lua"] if tool and tool.name == "Lmod" else [""]
    return any(
        os.path.isfile(f"{r}/{node.module}{s}") for r in roots for node in plan.nodes for s in suffixes
    )


def _fits(theirs: System, tasks: AgentTasks) -> bool:
    """The rebuilds of one release differ in name alone."""
    ours = tasks.facts
    majors = {
        version.partition(".")[0].split()[0] for version in (theirs.os_version, ours.os_version) if version
    }
    same_release = len(majors) < 2 or not all(major.isdigit() for major in majors)
    return theirs.glibc in (None, ours.glibc) and theirs.arch in (None, ours.arch) and same_release
