"""Whether a stack's software was built from the files that the user has now."""

import json
import stat
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

from ebrig.builds.resolve.stack_modules import StackModules
from ebrig.builds.resolve.staging import StagedInputs
from ebrig.core.files.hashing import file_digest
from ebrig.core.files.trees import is_real_folder
from ebrig.core.plan import UNKNOWN, Decision, Input, KeyedNode, PlannedNode
from ebrig.core.report import Finding
from ebrig.core.text import at_most
from ebrig.easybuild.easyconfig import code_digest

_BUILT_FROM = "ebrig-inputs.json"
_COMPARED = ("easyconfig", "patch", "source", "easyblock", "file")


def note_files(node: PlannedNode, installation: Path) -> None:
    """EasyBuild's own record has nothing of the sources, and a bundle drops its copies of the easyblocks."""
    if is_real_folder(record := installation / "easybuild"):
        with suppress(OSError):
            mode = record.stat().st_mode
            record.chmod(mode | stat.S_IWUSR)
            (record / _BUILT_FROM).unlink(missing_ok=True)
            (record / _BUILT_FROM).write_text(json.dumps(_digests(node), indent=1, sort_keys=True) + "\n")
            (record / _BUILT_FROM).chmod(mode & 0o666)
            record.chmod(mode)


def is_outdated(node: PlannedNode, stage: StagedInputs, stacks: StackModules) -> bool:
    """For a requested easyconfig. If nothing says what was installed, it is."""
    if not (record := stacks.record(str(node.stack_module))):
        return not Path(str(node.stack_module)).name.startswith(".modulerc")
    with suppress(OSError, ValueError):
        then, now = json.loads((record / _BUILT_FROM).read_bytes()), _digests(node)
        return bool(then != now | {name: then.get(name) for name in now if now[name] == UNKNOWN})
    return any(_differs_from_copy(each, node, stage, record) for each in node.own_files.values())


def with_decisions(
    nodes: Sequence[KeyedNode], stage: StagedInputs, stacks: StackModules
) -> tuple[list[KeyedNode], list[Finding]]:
    """A dependency comes from a stack even if the user has edited its easyconfig, which is then said."""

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
            edited = ", ".join(filter(was_edited, dict.fromkeys([*names, *node.declared_dependencies])))
            reason = f"from the stack {node.stack}" + f", where {edited} differs from yours" * bool(edited)
            lines += [f"{node.easyconfig} comes {reason}"] * bool(edited)
            node = node.replace(decision=Decision(runs=False, reason=reason, shortcut="stack"))
        decided.append(node)
    advice = "To test your version with them, build them without --reuse, or without the stack."
    found = [
        Finding(kind="stack-differs", message=f"{first}.", evidence=at_most(15, lines[1:]), advice=advice)
        for first in lines[:1]
    ]
    return decided, found


def _digests(node: PlannedNode) -> dict[str, str]:
    return {
        path: each.digest
        for path, each in node.own_files.items()
        if each.kind in _COMPARED and each.name != "checksums.json"
    }


def _differs_from_copy(given: Input, node: PlannedNode, stage: StagedInputs, record: Path) -> bool:
    """With what plain eb has recorded."""
    name, ours = Path(given.name).name, stage.on_host(given.source or "")
    if given.kind == "easyconfig":
        copy = record / str(node.usual_name)
        return not copy.is_file() or code_digest(copy.read_bytes()) != given.digest
    if given.kind == "easyblock" and (copy := record / "reprod/easyblocks" / name).is_file():
        return code_digest(copy.read_bytes()) != given.digest
    return bool(
        given.kind == "patch"
        and ours
        and (record / name).is_file()
        and file_digest(record / name) != file_digest(ours)
    )
