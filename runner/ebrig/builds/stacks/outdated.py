"""Whether a stack's software was built from the files that the user has now."""

import json
import os
import re
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from ebrig.builds.resolve.stack_modules import StackModules
from ebrig.builds.resolve.staging import StagedInputs
from ebrig.core.files.trees import is_real_folder, reached_without_links, read_regular
from ebrig.core.plan import UNKNOWN, BuildPlan, Input, PlannedNode
from ebrig.core.text import at_most
from ebrig.easybuild.easyconfig import code_digest

_BUILT_FROM = "ebrig-inputs.json"
_COMPARED = ("easyconfig", "patch", "source", "easyblock", "file")
_LARGEST_COPY = 256 << 20


def note_files(node: PlannedNode, installation: Path) -> None:
    """EasyBuild's own record has nothing of the sources, and a bundle drops its copies of the easyblocks."""
    record = installation / "easybuild"
    # A copy was built from what its own record says. If that is only eb's, it has just been overwritten.
    if node.installed and (not node.installed.differs or os.path.lexists(record / _BUILT_FROM)):
        return
    if is_real_folder(record):
        digests = {path: UNKNOWN if node.installed else each.digest for path, each in _compared(node).items()}
        with suppress(OSError):
            mode = record.stat().st_mode
            record.chmod(mode | stat.S_IWUSR)
            (record / _BUILT_FROM).unlink(missing_ok=True)
            (record / _BUILT_FROM).write_text(json.dumps(digests, indent=1, sort_keys=True) + "\n")
            (record / _BUILT_FROM).chmod(mode & 0o666)
            record.chmod(mode)


def reasons(
    plan: BuildPlan,
    stage: StagedInputs,
    stacks: StackModules,
    record_of: Callable[[str], Path | None] | None = None,
) -> dict[str, str]:
    """By id, why each outdated module is so. `record_of` gives the easybuild/ folder for a module file."""
    # No bundle brings what only builds need. If that outdated others, no installation could mend them.
    shipped, found = plan.needed_to_run(), dict[str, str]()
    for node in (node for node in plan.nodes if node.stack):
        changes = list(changes_of(node, stage, (record_of or stacks.record)(str(node.stack_module))))
        below = [f"the dependency {n} is outdated" for n in node.dependencies if n in found and n in shipped]
        # Nothing shows that it fits the one that is built in its place.
        below += [f"the dependency {name} is missing" for name in _lost(node, plan, stacks)]
        if changes := changes or below:
            found[node.id] = "; ".join(at_most(4, changes))
    return found


def _lost(node: PlannedNode, plan: BuildPlan, stacks: StackModules) -> Iterator[str]:
    """What its module loads or lies below, and no stack has. It may have been built without some others."""
    for name in node.dependencies:
        if not plan.nodes[plan.positions[name]].stack and name not in node.build_dependencies:
            short = "/".join(name.split("/")[-2:])
            if {name, short} & {*stacks.names_in(str(node.stack_module))} or f"/{short}/" in str(node.module):
                yield name


def _moved(node: PlannedNode) -> Iterator[str]:
    """For an alias, of which the last line counts."""
    text = read_regular(Path(str(node.stack_module)).resolve(), _LARGEST_COPY).decode(errors="replace")
    version = re.escape(os.path.basename(str(node.module)))
    targets = re.findall(rf"""(?m)^\s*module[-_]version\W+([^\s"',]+)["',\s]+{version}["']?\)?\s*$""", text)
    if targets and node.dependencies and not f"/{node.dependencies[0]}".endswith(f"/{targets[-1]}"):
        yield f"it stands for {targets[-1]}, and its easyconfig names {node.dependencies[0]}"


def changes_of(node: PlannedNode, stage: StagedInputs, record: Path | None) -> Iterator[str]:
    if not node.own_files or stage.is_of_a_stack(node.path):
        return
    if os.path.basename(str(node.stack_module)).startswith(".modulerc"):
        yield from _moved(node) if "ModuleRC" in node.easyblocks else ()
        return
    now = _compared(node)
    # The other files of an easyconfig that does not parse are not known.
    if record and node.software and (then := _noted_in(record)) is not None:
        for path, each in now.items():
            if each.digest not in (UNKNOWN, then.get(path)):
                yield f"{each.title} {'changed' if path in then else 'is new'}"
        yield from (f"the file {os.path.basename(path)} is gone" for path in then if path not in now)
    elif record and _copy(record, str(node.usual_name)):
        yield from (f"{each.title} changed" for each in now.values() if _differs(each, node, stage, record))
    elif node.requested:  # a dependency may have been installed by other means
        yield "nothing says what it was built from"


def _compared(node: PlannedNode) -> dict[str, Input]:
    files = node.own_files.items()
    return {path: each for path, each in files if each.kind in _COMPARED and each.name != "checksums.json"}


def _noted_in(record: Path) -> dict[str, str] | None:
    with suppress(ValueError, RecursionError):
        return noted if isinstance(noted := json.loads(_copy(record, _BUILT_FROM)), dict) else None
    return None


def _copy(record: Path, name: str) -> bytes:
    is_inside = reached_without_links(record.parent, os.path.dirname(f"{record.name}/{name}"))
    return read_regular(record / name, _LARGEST_COPY) if is_inside else b""


def _differs(given: Input, node: PlannedNode, stage: StagedInputs, record: Path) -> bool:
    """From the copy that plain eb has left, if there is one."""
    name = os.path.basename(given.name)
    places = {"easyconfig": str(node.usual_name), "easyblock": f"reprod/easyblocks/{name}", "patch": name}
    if given.kind not in places or not (ours := stage.on_host(given.source or "")):
        return False
    if not (copy := _copy(record, places[given.kind])) or copy == ours.read_bytes():
        return False
    return given.kind == "patch" or code_digest(copy) != given.digest
