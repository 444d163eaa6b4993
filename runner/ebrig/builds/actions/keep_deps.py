"""`--keep-deps`: taking a dependency from an entry that differs only in what all builds of a run share."""

from collections.abc import Mapping

from ebrig.builds.actions import action
from ebrig.builds.actions.action import Action
from ebrig.builds.actions.cached import take_if_sound
from ebrig.cache.builds import BuildCache
from ebrig.core.files.hashing import short_digest
from ebrig.core.host import cpu
from ebrig.core.plan import Decision, Difference, KeyedNode, Lineage

# How the names of the parts begin. Every other part must be equal.
_SHARED: dict[Difference, tuple[str, ...]] = {
    "hooks": ("the hooks ", f"{action.OPTION}hooks", action.MEMBERSHIP),
    "easybuild": (action.EASYBUILD,),
    "image": (action.IMAGE, action.OS_PACKAGES),
    "mounts": ("the mount ",),
}
_ANY_SHARED = tuple(start for starts in _SHARED.values() for start in starts)


def lineage_of(own: Action, dependencies: Mapping[str, Lineage]) -> Lineage:
    below = sorted(dependencies.items())
    parts = (
        own.parts | {f"{action.DEPENDENCY}{name}": each.own for name, each in below} | {action.HOST_CPU: ""}
    )
    pairs = sorted(parts.items())
    shared = [pair for pair in pairs if pair[0].startswith(_ANY_SHARED)]
    return Lineage(
        digest=own.digest,
        own=short_digest(*(text for pair in pairs if pair not in shared for text in pair)),
        shared={
            aspect: short_digest(
                *(text for pair in shared if pair[0].startswith(starts) for text in pair),
                *(each.shared.get(aspect, "") for _, each in below),
            )
            for aspect, starts in _SHARED.items()
        },
    )


def kept(node: KeyedNode, wanted: Lineage, cache: BuildCache) -> KeyedNode | None:
    """The node as the nearest entry has it. Of equally near ones, that is the newest."""
    builders = {node.inputs[action.HOST_CPU], *node.other_keys.values()}
    candidates = [
        (tuple(name for name in _SHARED if lineage.shared.get(name) != wanted.shared[name]), record, entry)
        for entry in cache.earlier(node)
        if (record := entry.record) and (lineage := record.lineage) and lineage.own == wanted.own
        if record.cpu in builders and not cpu.lacking_here(record.cpu_features)
    ]
    for differs, record, entry in sorted(
        candidates, key=lambda each: (len(each[0]), -each[1].created.timestamp())
    ):
        if take_if_sound(entry, node, cache):
            reason = f"kept; differs in {', '.join(differs)}" if differs else "cached"
            decision = Decision(runs=False, reason=reason, shortcut="keep-deps", differs=differs)
            return node.replace(key=entry.key, other_keys={}, lineage=record.lineage, decision=decision)
    return None
