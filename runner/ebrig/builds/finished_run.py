"""Opening a run directory again, with the trees that it left there and in the cache."""

from pathlib import Path

from ebrig.builds.journal import load_report
from ebrig.builds.tree import Tree
from ebrig.cache.builds import BuildCache
from ebrig.core.errors import HostError, UsageError
from ebrig.core.files.trees import is_real_folder, reached_without_links
from ebrig.core.plan import PlannedNode
from ebrig.core.run_directory import RunDirectory

UNFINISHED = ("failed", "stopped", "interrupted")


class FinishedRun:
    def __init__(self, path: Path, purpose: str) -> None:
        """`purpose` is a verb, for the message if the run has no builds."""
        self.report, directory = load_report(path), RunDirectory.of(path)
        if not directory.has_plan():
            remedy = "Give the whole run directory of a build that got as far as its plan."
            raise UsageError(f"{path} holds no builds, so there is nothing to {purpose}.", remedy)
        self.folder, self.plan = directory.path, directory.read_plan()
        self.options = directory.read_request().options.without_remote_caches()
        self.builds = dict(zip((node.id for node in self.plan.nodes), self.report.builds, strict=False))
        self.how_to_rebuild = f"To build it again, run: {self.report.run.command}" if self.report.run else ""

    def status_of(self, node: PlannedNode) -> str | None:
        return build.status if (build := self.builds.get(node.id)) else None

    def inside(self, relative: str) -> Path:
        if ".." in Path(relative).parts or not reached_without_links(self.folder, relative):
            raise UsageError(f"{self.folder / relative} leads out of the run directory.")
        return self.folder / relative

    def tree_of(self, node: PlannedNode, cache: BuildCache) -> Tree:
        key = self.builds[node.id].cache_key
        root = cache.entry(Path(key).name).tree if key else self.inside(f"trees/{node.name}")
        if not is_real_folder(root):
            message = f"{node.easyconfig}, which is needed, was pruned from the cache, or is on another host."
            raise HostError(message, self.how_to_rebuild)
        if key and not cache.is_whole(cache.entry(Path(key).name)):
            raise UsageError(
                f"The installation of {node.easyconfig} in {root} is damaged.", self.how_to_rebuild
            )
        return Tree(node, root)
