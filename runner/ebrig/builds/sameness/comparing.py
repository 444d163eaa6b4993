"""Comparing the files of two runs. Their locks say which differ, and the files that are at hand say why."""

import os
import platform
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from ebrig.builds.sameness import causes
from ebrig.cache import outputs
from ebrig.cache.builds import BuildCache
from ebrig.cache.entry import listing
from ebrig.core.files.reading import read_bytes
from ebrig.core.files.trees import is_real_folder, reached_without_links
from ebrig.core.lock import LOCK, Lock, by_name
from ebrig.core.report import Cause, FileDifference, Finding, Report
from ebrig.core.text import at_most, counted, printable

KIND = "reproducibility"
LARGEST_EXPLAINED = 256 << 20
_MOST_LISTED = 15
_HOW_TO_PIN: dict[Cause, str] = {
    "time": "For a time, have the build use $SOURCE_DATE_EPOCH, in UTC.",
    "path": "For a temporary path, have the build use a fixed folder, or -ffile-prefix-map.",
    "host": "For a fact of the host, such as its name or its cores, give the build a fixed value.",
    "order": "For an order, sort the list, or set maxparallel = 1.",
    "unknown": "diffoscope shows more.",
}


class Built:
    """What a lock says was built. A build goes by its name in `by_name`."""

    def __init__(self, lock: Lock, cache: BuildCache, trees: Mapping[str, Path] | None = None) -> None:
        self.lock, self.builds = lock, by_name(lock.builds)
        self._cache, self._trees = cache, trees or {}

    @classmethod
    def in_run(cls, run: Path, report: Report, cache: BuildCache) -> Self:
        named = ((name, each.tree) for name, each in by_name(report.builds).items() if each.tree)
        trees = {name: run / "trees" / Path(str(tree)).name for name, tree in named}
        inside = {
            name: tree for name, tree in trees.items() if is_real_folder(tree.parent) and tree.name != ".."
        }
        return cls(Lock.decode(read_bytes("lock", run / LOCK), str(run / LOCK)), cache, inside)

    def tree(self, name: str) -> Path | None:
        if (tree := self._trees.get(name)) and is_real_folder(tree):
            return tree
        build = self.builds[name]
        entry = self._cache.with_tree(build.module or build.easyconfig, str(build.tree_sha256))
        return entry.tree if entry else None

    def outputs(self, name: str, tick: Callable[[], None]) -> dict[str, str] | None:
        """None if only their one hash is known."""
        if (listed := self.builds[name].outputs) is None and (tree := self.tree(name)):
            return outputs.as_text(outputs.outputs_among(listing(tree, tick)[0], tree))
        return listed

    def tells_of(self, name: str, path: str) -> bool:
        """Whether its outputs would have this path, if the build had made it."""
        return True

    def contents(self, name: str, paths: Collection[str]) -> Iterator[tuple[str, bytes]]:
        """Of those that are at hand."""
        for path in paths if (tree := self.tree(name)) else ():
            with suppress(OSError):
                if tree and reached_without_links(tree, path):
                    yield path, outputs.content_of(tree / path, LARGEST_EXPLAINED)


def differences(
    first: Built, second: Built, name: str, hosts: Collection[str], tick: Callable[[], None]
) -> list[FileDifference] | None:
    """None unless both have built it. `hosts` are the words by which the second build could tell its host."""
    digests = [each.builds[name].tree_sha256 if name in each.builds else None for each in (first, second)]
    if not all(digests):
        return None
    if digests[0] == digests[1]:
        return []
    old, new, found = first.outputs(name, tick), second.outputs(name, tick), {}
    if old is not None and new is not None and (tree := second.tree(name)):
        paths = [
            path for path in {*old, *new} if old.get(path) != new.get(path) and first.tells_of(name, path)
        ]
        hosts = [*hosts, platform.release()]
        found = {
            path: why for path in paths if (why := _from_listings(path, old.get(path), new.get(path), hosts))
        }
        unexplained = set(paths) - found.keys()
        for path, content in first.contents(name, unexplained):
            tick()
            found[path] = _from_contents(content, tree / path, hosts)
        for path in unexplained - found.keys():
            tick()
            found[path] = _from_contents(None, tree / path, hosts)
    whole = {
        second.builds[name].installation or name: ("unknown", "somewhere: the lock has one hash for it all")
    }
    return [
        FileDifference(path=printable(p), cause=c, where=printable(w))
        for p, (c, w) in sorted((found or whole).items())
    ]


def finding(summary: str, found: Sequence[FileDifference], advice: str = "") -> Finding:
    """`summary` names the build that differs."""
    counts = Counter(each.cause for each in found)
    tally = ", ".join(f"{cause}: {count}" for cause, count in counts.most_common())
    return Finding(
        kind=KIND,
        message=f"{summary} differs in {counted(len(found), 'file')} ({tally}).",
        evidence=at_most(_MOST_LISTED, [f"{each.path}: {each.cause}, {each.where}" for each in found]),
        advice=" ".join([advice, *(text for cause, text in _HOW_TO_PIN.items() if cause in counts)]).strip(),
    )


def _from_listings(
    path: str, old: str | None, new: str | None, hosts: Collection[str]
) -> causes.Explanation | None:
    if not (old and new):
        cause = causes.in_text(b"", os.fsencode(path.rpartition("/")[2]), hosts)
        return cause, f"only in the {'first' if old else 'second'} build"
    if old.startswith(outputs.LINK) or new.startswith(outputs.LINK):
        return causes.in_text(os.fsencode(old), os.fsencode(new), hosts), "in the target of the link"
    if old.replace("*", "") == new.replace("*", ""):
        return "unknown", "in whether it is executable"
    if int(new.rpartition(" ")[2]) >= LARGEST_EXPLAINED:
        return "unknown", "in a file that is too large to look into"
    return None


def _from_contents(first: bytes | None, second: Path, hosts: Collection[str]) -> causes.Explanation:
    try:
        content, clues = (
            outputs.content_of(second, LARGEST_EXPLAINED),
            causes.Clues(hosts, second.stat().st_mtime),
        )
    except OSError:
        return "unknown", "in a file that cannot be read"
    if first is not None:
        return causes.explain(first, content, clues)
    cause, where = causes.guess(content, clues) or ("unknown", "somewhere")
    return cause, f"{where}, as far as the second file alone can tell"
