"""Giving each node of a graph the key of its action, and those of the entries that would serve as well."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache

from ebrig.builds.actions import action, keep_deps
from ebrig.builds.actions.action import CPU_TARGET, HOST_CPU, Action
from ebrig.builds.actions.factory import REPRODUCED_CPU, ActionFactory
from ebrig.builds.resolve.stack_modules import StackModules
from ebrig.core.files.hashing import short_digest
from ebrig.core.host import cpu
from ebrig.core.plan import KeyedNode, Lineage
from ebrig.core.request import TheirBuilds
from ebrig.easybuild import arguments

# It is given the node, and the lineage that it would have if nothing were kept.
Choice = Callable[[KeyedNode, Lineage], KeyedNode]


def with_keys(
    nodes: Sequence[KeyedNode],
    factory: ActionFactory,
    stacks: StackModules,
    theirs: TheirBuilds | None = None,
    choose: Choice = lambda node, _: node,
) -> list[KeyedNode]:
    """`choose` may put another entry in a node's place, which the keys of its dependants then name."""
    keyed = _keyed(nodes, factory.of, stacks, choose)
    if not theirs or REPRODUCED_CPU not in factory.shared.platform:
        return keyed
    # The entries of their run serve too, though it named its CPU target in another way.
    twins = _keyed(nodes, lambda node: _as_theirs(factory.of(node), theirs), stacks, lambda node, _: node)
    return [
        node.replace(other_keys={twin.key: theirs.microarch, **twin.other_keys, **node.other_keys})
        for node, twin in zip(keyed, twins, strict=True)
    ]


def as_built_on(node: KeyedNode, builder: str) -> KeyedNode:
    """For a CPU other than the one that it was planned for."""
    assert node.lineage
    return node.replace(
        inputs=node.inputs | {HOST_CPU: builder}, key=action.key_of(node, node.lineage.digest, builder)
    )


def _keyed(
    nodes: Sequence[KeyedNode], action_of: Callable[[KeyedNode], Action], stacks: StackModules, choose: Choice
) -> list[KeyedNode]:
    done: dict[str, KeyedNode] = {}
    used: dict[str, Lineage] = {}
    wanted: dict[str, Lineage] = {}
    needed = {name for node in nodes for name in node.dependencies}
    within_reach = cache(cpu.targets_within_reach)
    for node in nodes:
        if node.stack:
            digest = stacks.digest(str(node.stack_module)) if node.id in needed else ""
            used[node.id] = wanted[node.id] = Lineage(digest=digest, own=digest, shared={})
            parts = {each.title: each.digest for each in node.own_files.values()}
            parts |= {"the stack": node.stack, "its installation": short_digest(digest)}
            done[node.id] = node.replace(inputs=parts, key=action.key_of(node, digest, ""), sees_stacks=True)
            continue
        below = [done[name] for name in node.dependencies]
        external = {name: stacks.digest_of_external(name) for name in node.external_modules}
        node = node.replace(
            needs={name: used[name].digest for name in node.dependencies} | external,
            sees_stacks=bool(external or node.installed) or any(each.sees_stacks for each in below),
            module_folders=_module_folders(below),
        )
        own = action_of(node)
        builder = own.platform[HOST_CPU]
        # With an explicit CPU target, each entry of a graph may have been built on another CPU.
        is_portable = not ("QEMU_CPU" in own.environment or action.is_native(own.parts))
        others = [name for name in within_reach() if name != builder] if is_portable else []
        node = node.replace(
            inputs=own.parts,
            key=own.key(node),
            other_keys={action.key_of(node, own.digest, each): each for each in others},
            lineage=(lineage := keep_deps.lineage_of(own, _of(node, used))),
        )
        is_as_wanted = all(used[name] is wanted[name] for name in node.dependencies)
        wanted[node.id] = lineage if is_as_wanted else keep_deps.lineage_of(own, _of(node, wanted))
        done[node.id] = choose(node, wanted[node.id])
        used[node.id] = done[node.id].lineage or lineage
    return list(done.values())


def _of(node: KeyedNode, lineages: Mapping[str, Lineage]) -> dict[str, Lineage]:
    return {name: lineages[name] for name in node.dependencies}


def _module_folders(dependencies: Sequence[KeyedNode]) -> list[str]:
    folders = (folder for each in dependencies for folder in [*each.module_folders, each.module_folder])
    return list(dict.fromkeys(filter(None, folders)))


def _as_theirs(ours: Action, theirs: TheirBuilds) -> Action:
    platform = {name: value for name, value in ours.platform.items() if name != REPRODUCED_CPU}
    return replace(
        ours,
        platform=platform | {CPU_TARGET: theirs.optarch or "native", HOST_CPU: theirs.microarch},
        command=[
            *arguments.without(ours.command, ["optarch"]),
            *[f"--optarch={theirs.optarch}"] * bool(theirs.optarch),
        ],
    )
