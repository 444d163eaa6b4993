"""Which builds a stack stands for, and whether the user has edited their easyconfigs since."""

from collections.abc import Sequence
from functools import cache

from ebrig.builds.resolve.stack_modules import StackModules
from ebrig.builds.resolve.staging import StagedInputs
from ebrig.core.plan import Decision, KeyedNode
from ebrig.core.report import Finding
from ebrig.core.text import at_most
from ebrig.easybuild.easyconfig import code_digest


def with_decisions(
    nodes: Sequence[KeyedNode], stage: StagedInputs, stacks: StackModules
) -> tuple[list[KeyedNode], list[Finding]]:
    """Without --reuse, a dependency comes from a stack even if its easyconfig was edited, which is said."""

    @cache
    def was_edited(name: str) -> bool:
        own, installed = stage.easyconfigs_named(name), stage.installed_easyconfig(name)
        return bool(
            own and installed and code_digest(own[0].read_bytes()) != code_digest(installed.read_bytes())
        )

    @cache
    def easyconfigs_of(module: str) -> list[str]:
        return [path.name for path in record.glob("*.eb")] if (record := stacks.record(module)) else []

    decided, lines = [], []
    for node in nodes:
        if node.stack:
            names = [
                name for module in stacks.closure(str(node.stack_module)) for name in easyconfigs_of(module)
            ]
            edited = ", ".join(filter(was_edited, dict.fromkeys(names)))
            reason = f"from the stack {node.stack}" + f", where {edited} differs from yours" * bool(edited)
            lines += [f"{node.easyconfig} comes {reason}"] * bool(edited)
            node = node.replace(decision=Decision(runs=False, reason=reason, shortcut="stack"))
        decided.append(node)
    advice = "To test your version with them, add --reuse, or build without the stack."
    found = [
        Finding(kind="stack-differs", message=f"{first}.", evidence=at_most(15, lines[1:]), advice=advice)
        for first in lines[:1]
    ]
    return decided, found
