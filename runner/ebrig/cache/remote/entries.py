"""Moving the entries of the build cache to and from remote caches."""

import os
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from ebrig.cache.builds import BuildCache
from ebrig.cache.entry import FILES, RECORD, TREE, UNVERIFIED, Entry
from ebrig.cache.remote.faults import RemoteFault
from ebrig.cache.remote.remotes import Offer, RemoteCaches
from ebrig.core.files.trees import is_real_folder
from ebrig.core.host import cpu
from ebrig.core.plan import KeyedNode

_CONTENTS = (RECORD, FILES, TREE)


def offers_for(remotes: RemoteCaches, node: KeyedNode) -> Iterator[Offer]:
    """Those that this CPU can run, the closest first."""
    for offer in remotes.offers(_keys_worth_asking_for(remotes, node), node.easyconfig):
        with remotes.pull_faults.noting(offer.remote.url, node.easyconfig):
            if lacking := cpu.lacking_here(offer.statement.cpu_features):
                if offer.statement.name != node.key:
                    continue
                remotes.note_unusable(offer)
                raise RemoteFault(f"this CPU lacks features that its builder had ({', '.join(lacking[:5])})")
            yield offer


def pull(
    remotes: RemoteCaches,
    cache: BuildCache,
    offer: Offer,
    is_sound: Callable[[], bool],
    tick: Callable[[], None],
) -> None:
    """The caller holds the claim on the offer's key. `is_sound` looks at the entry in the cache."""
    try:
        with cache.receiving(offer.statement.name, tick) as draft:
            remotes.pull(offer, draft)
            _check_layout(draft)
            if offer.statement.name in offer.remote.unverified:
                (draft / UNVERIFIED).touch()
        if not is_sound():
            raise RemoteFault("it does not hold the expected module")
    except RemoteFault:
        remotes.note_unusable(offer)
        raise


def push(remotes: RemoteCaches, entry: Entry) -> bool:
    """Returns False if the remote cache has it already."""
    assert entry.record
    if remotes.pushed(entry.key):
        return False
    if remotes.signs and entry.is_unverified:
        what = "a dependency" if entry.record.is_built_on_unverified else "it"
        raise RemoteFault(f"{what} was pulled under --trust any, so your key must not vouch for it")
    if entry.check():
        raise RemoteFault("it is damaged in the local cache")
    if not remotes.pushed(marker := _marker(str(entry.record.cpu))):
        remotes.push([marker], entry.folder, [])
    remotes.push([entry.key], entry.folder, _CONTENTS, cpu_features=entry.record.cpu_features)
    return True


def is_named(entry: Entry, names: Collection[str]) -> bool:
    """By its software, its module or its easyconfig."""
    assert entry.record
    build = entry.record.build
    known = {str(each).lower() for each in (entry.record.software, build.module, build.easyconfig)}
    return any(name.lower() in known or Path(name).name.lower() in known for name in names)


def _keys_worth_asking_for(remotes: RemoteCaches, node: KeyedNode) -> Iterator[str]:
    yield node.key
    # Asking once for each CPU spares asking for each CPU and each entry.
    for key, builder in node.other_keys.items():
        if any(remotes.offers([_marker(builder)], "the entries of other CPUs")):
            yield key


def _marker(builder: str) -> str:
    return f"built-on-{builder}"


def _check_layout(folder: Path) -> None:
    """A link in one of these places would be followed."""
    has_files = all(
        (folder / name).is_file() and not (folder / name).is_symlink() for name in (RECORD, FILES)
    )
    if sorted(os.listdir(folder)) != sorted(_CONTENTS) or not has_files or not is_real_folder(folder / TREE):
        raise RemoteFault("its archive is damaged or unsafe")
