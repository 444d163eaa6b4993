"""Finding the entry of this host's cache that can stand for a build."""

import itertools

from ebrig.builds.tree import Tree
from ebrig.cache.builds import BuildCache
from ebrig.cache.entry import Entry
from ebrig.core.host import cpu
from ebrig.core.plan import KeyedNode


def entry_for(node: KeyedNode, cache: BuildCache) -> Entry | None:
    others = (cache.entry(key) for key in node.other_keys)
    runnable = (entry for entry in others if entry.record and not cpu.lacking_here(entry.record.cpu_features))
    candidates = itertools.chain([cache.entry(node.key)], runnable)
    return next((entry for entry in candidates if take_if_sound(entry, node, cache)), None)


def take_if_sound(entry: Entry, node: KeyedNode, cache: BuildCache) -> bool:
    """An entry that is taken counts as used, which keeps it from being pruned as old."""
    tree = Tree(node, entry.tree)
    if not entry.record or not cache.is_whole(entry) or not tree.has_module():
        return False
    if entry.record.has_installation and not tree.installation():
        return False
    entry.note_use()
    return True
