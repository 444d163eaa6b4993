"""Finding the installation that --sanity-check-only, --module-only and --skip are to work on."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from ebrig.builds.actions import action
from ebrig.builds.actions.blockers import blocker
from ebrig.builds.actions.cached import take_if_sound
from ebrig.builds.actions.factory import ActionFactory
from ebrig.builds.resolve.step import Target
from ebrig.builds.stacks import outdated
from ebrig.cache.builds import BuildCache
from ebrig.core.files.hashing import short_digest
from ebrig.core.host import cpu
from ebrig.core.plan import UNKNOWN, BuildPlan, Installed, KeyedNode, Lineage, PlannedNode
from ebrig.core.report import Finding
from ebrig.core.request import Options
from ebrig.core.text import at_most
from ebrig.easybuild import arguments

KIND = "installed-software"
_MUST_AGREE = ("format", "the system", "the architecture", "the prefix", action.CPU_TARGET)


def _options_of(node: PlannedNode) -> list[str]:
    is_asked = node.requested and node.module and not node.is_for_another_job
    return [word for word in node.asked_with if is_asked and word in arguments.ON_INSTALLED]


def from_stacks(plan: BuildPlan, target: Target) -> BuildPlan:
    """A sanity check needs no build dependency, and a stack that came from bundles has none."""
    if not any(map(_options_of, plan.nodes)):
        return plan
    lacking = {node.id for node in plan.nodes if not (node.stack or node.requested)}
    nodes = []
    for node in plan.nodes:
        if installed := _in_a_stack(node, target) if _options_of(node) else None:
            unneeded = lacking.intersection(node.build_dependencies if installed.is_only_checked else ())
            needed = [name for name in node.dependencies if name not in unneeded]
            node = node.replace(installed=installed, dependencies=needed)
        nodes.append(node)
    ids = {node.id for node in BuildPlan(nodes=nodes).dependencies_of(n for n in nodes if n.requested)}
    return BuildPlan(nodes=[node for node in nodes if node.requested or node.id in ids])


def _in_a_stack(node: PlannedNode, target: Target) -> Installed | None:
    """The plan came out of a container, so nothing outside the stack is taken."""
    tasks, words = target.tasks, _options_of(node)
    for stack in tasks.options.stack:
        files = (
            f"{root}/{node.module}{suffix}" for root in tasks.stack_module_paths for suffix in (".lua", "")
        )
        module = next((file for file in files if os.path.isfile(file) and _is_within(file, stack)), None)
        record = target.stacks.record(module) if module else None
        places = [*([record.parent] if record else []), stack / str(node.install_dir)]
        folder = next((place for place in places if place.is_dir() and _is_within(place, stack)), None)
        if not folder or (not module and "--skip" in words):
            continue
        as_installed = node.replace(stack_module=module or "")
        return Installed(
            options=words,
            stack=str(stack),
            folder=str(folder),
            module_file=module,
            digest=target.stacks.digest(module) if module else short_digest(str(folder)),
            differs=list(outdated.changes_of(as_installed, target.stage, folder / "easybuild")),
            is_moved=str(folder) != f"{tasks.options.prefix}/{node.install_dir}",
        )
    return None


def _is_within(path: str | Path, stack: Path) -> bool:
    return stack.resolve() in Path(path).resolve().parents


def as_full_builds(nodes: Sequence[KeyedNode]) -> list[KeyedNode]:
    """So that their keys can be compared with those of the cache."""
    names = [word.removeprefix("--") for word in arguments.ON_INSTALLED]
    return [
        n.replace(arguments=arguments.without(n.arguments, names)) if _options_of(n) else n for n in nodes
    ]


def standing_for(node: KeyedNode, cache: BuildCache | None) -> KeyedNode:
    """With the lineage of its installation, by which the cache knows what was built on that."""
    if node.installed:
        digest = node.installed.digest
        return node.replace(lineage=Lineage(digest=digest, own=digest, shared={}))
    if not cache or not _options_of(node):
        return node
    builders = {node.inputs[action.HOST_CPU], *node.other_keys.values()}
    candidates = [
        (_differences(record.inputs, node), record, entry)
        for entry in cache.earlier(node)
        if (record := entry.record) and record.cpu in builders and not cpu.lacking_here(record.cpu_features)
        if all(record.inputs.get(name) == node.inputs.get(name) for name in _MUST_AGREE)
    ]
    # The very entry of its key, and else the newest, which is the one that plain eb would have.
    candidates.sort(key=lambda each: (bool(each[0]), -each[1].created.timestamp()))
    for differs, record, entry in candidates:
        installed = Installed(options=_options_of(node), key=entry.key, digest=entry.key, differs=differs)
        if not installed.has_other_sources and take_if_sound(entry, node, cache):
            return node.replace(installed=installed, lineage=record.lineage or node.lineage)
    return node


def _differences(then: dict[str, str], node: KeyedNode) -> list[str]:
    """A source without a checksum is not downloaded for an option that needs none."""
    unknown = [each.title for each in node.own_files.values() if each.digest == UNKNOWN]
    return action.changes(
        then, node.inputs | {name: then[name] for name in [*unknown, action.HOST_CPU] if name in then}
    )


def with_own_actions(nodes: Sequence[KeyedNode], actions: ActionFactory) -> Iterator[KeyedNode]:
    """Gives the options back. One that others need, and that is installed nowhere, stays a full build."""
    needed = {name for node in nodes for name in node.dependencies}
    for node in nodes:
        if (words := _options_of(node)) and (node.installed or node.id not in needed):
            own = {str(node.module): node.installed.digest} if node.installed else {}
            # The old module is not the user's to keep here, and its backup would be exported.
            words = ["--disable-backup-modules", *node.arguments, *words]
            node = node.replace(arguments=list(map(str, arguments.parse(words))), needs=node.needs | own)
            made = actions.of(node)
            lineage = Lineage(digest=made.digest, own=made.digest, shared={})
            node = node.replace(inputs=made.parts, key=made.key(node), other_keys={}, lineage=lineage)
            node = node.replace(blockers=[*node.blockers, *_blockers(node, actions.tasks.options)])
        yield node


def _blockers(node: KeyedNode, options: Options) -> Iterator[Finding]:
    is_mounted = any(mount.target.startswith(f"{options.prefix}/") for mount in options.mount)
    if "--sanity-check-only" in node.arguments and not (node.installed or is_mounted):
        advice = "Give the tree that has it with --stack, or build it first, with the same --prefix."
        summary = (
            "--sanity-check-only needs its installation, and neither a stack nor the cache has one that fits"
        )
        yield blocker(node, KIND, summary, [], advice)


def findings(nodes: Sequence[KeyedNode]) -> Iterator[Finding]:
    found = [(node, node.installed) for node in nodes if node.installed]
    lines = []
    for node, installed in sorted(found, key=lambda pair: not pair[1].differs):
        since = f", although {'; '.join(at_most(4, installed.differs))}" * bool(installed.differs)
        lines.append(f"{node.easyconfig} starts as a copy from {installed.stack or 'the cache'}{since}")
    moved = next((installed.stack for _, installed in found if installed.is_moved), None)
    advice = f"The copy lies at another path. To keep its own, give --prefix {moved}." if moved else ""
    for first in lines[:1]:
        yield Finding(kind=KIND, message=f"{first}.", evidence=at_most(15, lines[1:]), advice=advice)
    if absent := [
        n.easyconfig for n in nodes if _options_of(n) and not (n.installed or n.blockers or n.problem)
    ]:
        message = f"Neither a stack nor the cache has an installation of {', '.join(at_most(3, absent))}."
        yield Finding(kind=KIND, message=message)
