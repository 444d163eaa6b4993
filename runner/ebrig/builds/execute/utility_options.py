"""EasyBuild's options that check or edit the named easyconfigs, and build nothing."""

import importlib.util
import re
import shutil
import time
from collections.abc import Sequence
from datetime import datetime
from pathlib import Path

from ebrig.builds.actions.factory import ActionFactory
from ebrig.builds.actions.laying_out import lay_out
from ebrig.builds.agent import AgentRunner
from ebrig.builds.execute.outcome import Outcome
from ebrig.builds.execute.prefix import Prefix
from ebrig.builds.execute.verdict import cut_short
from ebrig.builds.resolve.staging import CHECKSUMS_FILE
from ebrig.builds.tree import Tree
from ebrig.cache.sources import SourceCache
from ebrig.core.container import Mount
from ebrig.core.errors import EbrigError
from ebrig.core.files.hashing import file_digest
from ebrig.core.files.publishing import scratch_folder
from ebrig.core.files.trees import read_regular
from ebrig.core.plan import KeyedNode
from ebrig.core.report import Finding
from ebrig.core.run_directory import RunDirectory
from ebrig.core.text import at_most
from ebrig.easybuild import arguments, layout
from ebrig.easybuild.events import AgentEvents
from ebrig.easybuild.tasks import AgentTasks

_LARGEST_EDIT = 1 << 24
_MOST_LINES = 60
_NOISE = re.compile(r"== Temporary (log file|directory)|backup of easyconfig file saved to")


def perform(
    node: KeyedNode,
    dependencies: Sequence[KeyedNode],
    trees: Sequence[Tree],
    position: int,
    agent: AgentRunner,
    actions: ActionFactory,
) -> Outcome:
    """Its only dependencies are those that it needs to fetch its sources."""
    tasks, workspace = actions.tasks, agent.workspace
    started, record = time.monotonic(), AgentEvents()
    sources = SourceCache(workspace.cache.directory, tasks.facts.config_guess_sha256)
    with scratch_folder(workspace.scratch) as scratch:
        work, error = scratch / "work", None
        sources.copy_for(node, scratch / "sources")
        prefix = Prefix(Tree(node, scratch / "prefix"), tasks.options.prefix)
        mounts = prefix.assemble(trees, tasks.stack_at_prefix if node.sees_stacks else None)
        (scratch / "tools").mkdir()
        mounts += [Mount(scratch / "tools", layout.TOOLS), Mount(scratch / "sources", layout.KEPT_SOURCES)]
        mounts += lay_out(actions.of(node).inputs, dependencies, tasks, scratch / "files")
        style_checker = importlib.util.find_spec("pycodestyle")
        assert style_checker and style_checker.origin
        shutil.copyfile(style_checker.origin, scratch / "tools" / "pycodestyle.py")
        try:
            agent.perform(node.name, tasks.utility(node, mounts), work, record, position)
        except EbrigError as stop:
            error = stop
        edits = _edits(tasks, node, work / layout.GENERATED) if record.ended_well else {}
        # So that the build which follows need not download them again.
        injected = re.findall(r"\b[0-9a-f]{64}\b", b"".join(edits.values()).decode(errors="replace"))
        sources.keep(node.replace(checksums=injected), work / layout.DOWNLOADS, lambda _: False)

    option, said = f"--{arguments.utility_option_among(node.arguments)}", _what_it_said(agent, node)
    if error:
        outcome = cut_short(node, record, said, error)
    elif record.ended_well:
        told = [_deliver(workspace.directory, node, name, content) for name, content in edits.items()]
        message = " ".join([f"{option} succeeded for {node.easyconfig}; nothing was built.", *told])
        finding = Finding(kind="not-a-build", message=message, evidence=said, easyconfig=node.easyconfig)
        outcome = Outcome.of(node, "stopped", [finding], reason=f"was not built; only {option} was run")
    else:
        message = f"{option} failed for {node.easyconfig}."
        finding = Finding(kind="easyconfig-error", message=message, evidence=said, easyconfig=node.easyconfig)
        outcome = Outcome.of(node, "failed", [finding])
    outcome.build.log = workspace.directory.log_entry(node.name)
    outcome.build.seconds = round(time.monotonic() - started, 3)
    outcome.build.command_line = tasks.command_line(node)
    outcome.reductions, outcome.cut_short_by = [option], error
    return outcome


def _what_it_said(agent: AgentRunner, node: KeyedNode) -> list[str]:
    lines = [line for line in agent.last_lines(node.name, 1000) if not _NOISE.search(line)]
    return at_most(_MOST_LINES, [line.replace(f"{layout.WORK}/{layout.GENERATED}/", "") for line in lines])


def _edits(tasks: AgentTasks, node: KeyedNode, folder: Path) -> dict[str, bytes]:
    """The new content of the easyconfig, and of the checksums beside it, by the name that each has."""
    edits = {}
    given = tasks.on_host(node.path)
    assert given
    for name, before in ((node.easyconfig, given), (CHECKSUMS_FILE, given.with_name(CHECKSUMS_FILE))):
        content = read_regular(folder / before.name, _LARGEST_EDIT + 1)
        if 0 < len(content) <= _LARGEST_EDIT and not (before.is_file() and before.read_bytes() == content):
            edits[name] = content
    return edits


def _deliver(directory: RunDirectory, node: KeyedNode, name: str, content: bytes) -> str:
    """Edit the user's file as eb would have, with a backup. Returns a sentence that says where it is."""
    (copy := directory.edited(node.name) / name).write_bytes(content)
    if not node.origin:
        return f"The new {name} is {copy}."
    easyconfig = Path(node.origin)
    path = easyconfig.with_name(name)
    try:
        if name == node.easyconfig and file_digest(easyconfig) != node.sha256:
            return f"{easyconfig} was changed meanwhile, and is left as it is. The new one is {copy}."
        backup = path.with_name(f"{name}.bak_{datetime.now():%Y%m%d%H%M%S}")
        if path.exists():
            shutil.copy2(path, backup)
        path.write_bytes(content)
    except OSError as error:
        return f"{path} cannot be written: {error.strerror}. The new one is {copy}."
    kept = f", and its earlier text is in {backup.name}" if backup.exists() else ""
    return f"{path} was written{kept}."
