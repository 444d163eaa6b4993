"""Finding the trees of a finished run again, in its directory and in the cache."""

from pathlib import Path

from ebrig.builds.prefix import Tree
from ebrig.cache.builds import BuildCache
from ebrig.errors import HostError, UsageError
from ebrig.model.plan import Node
from ebrig.model.report import Build, Report
from ebrig.store.trees import is_real_folder, reached_without_links


def inside(folder: Path, relative: str) -> Path:
    if ".." in Path(relative).parts or not reached_without_links(folder, relative):
        raise UsageError(f"{folder / relative} leads out of the run directory.")
    return folder / relative


def tree_of(node: Node, build: Build, folder: Path, cache: BuildCache, report: Report) -> Tree:
    root = (
        cache.entry(Path(build.cache_key).name).tree
        if build.cache_key
        else inside(folder, f"trees/{node.name}")
    )
    if not is_real_folder(root):
        message = f"{node.easyconfig}, which is needed, was pruned from the cache, or is on another host."
        raise HostError(message, f"To build it again, run: {report.run.command}" if report.run else "")
    return Tree(node, root)
