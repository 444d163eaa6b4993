"""Whether each action of a run has to run, or is in a cache or a stack."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from ebrig.builds.actions import action, keep_deps
from ebrig.builds.actions.cached import entry_for
from ebrig.builds.finished_run import UNFINISHED, FinishedRun
from ebrig.cache.builds import BuildCache
from ebrig.cache.remote import entries
from ebrig.cache.remote.remotes import RemoteCaches
from ebrig.core.masking import Secrets
from ebrig.core.plan import Decision, KeyedNode, KeyedPlan, Lineage, PlannedNode, Shortcut
from ebrig.core.report import Finding
from ebrig.core.request import BuildRequest
from ebrig.core.text import at_most, counted
from ebrig.easybuild import arguments

_LOOKUPS_AT_ONCE = 8


@dataclass(frozen=True)
class Shortcuts:
    """What can stand for a build: the caches, and the run that is resumed."""

    request: BuildRequest
    cache: BuildCache
    remotes: RemoteCaches
    resumed: FinishedRun | None
    secrets: Secrets

    def shortcut_for(self, node: PlannedNode, key: str = "") -> Shortcut | None:
        """What would let an entry stand for its build. What is requested is otherwise built afresh."""
        if (
            self.request.options.no_cache
            or key in self.request.afresh
            or not arguments.installs(node.arguments)
        ):
            return None
        if not node.requested or node.is_for_another_job:
            return "cache"
        if self.request.options.reuse and arguments.installs(node.asked_with):
            return "reuse"
        if self._passed_in_resumed_run(node):
            return "resume"
        return "earlier run" if key in self.request.passed_keys else None

    def keeping(self, node: KeyedNode, wanted: Lineage) -> KeyedNode:
        """For --keep-deps. The very entry that is wanted comes first, from wherever it is."""
        if (node.requested and not node.is_for_another_job) or node.problem or not self.shortcut_for(node):
            return node
        if entry_for(node, self.cache) or next(entries.offers_for(self.remotes, node), None):
            return node
        return keep_deps.kept(node, wanted, self.cache) or node

    def with_decisions(self, nodes: Sequence[KeyedNode]) -> list[KeyedNode]:
        nodes = [
            node if not node.decision.runs else node.replace(decision=self._decide(node)) for node in nodes
        ]
        if not self.remotes.all:
            return nodes
        with ThreadPoolExecutor(_LOOKUPS_AT_ONCE) as pool:
            return list(pool.map(self._with_offer, nodes))

    def _decide(self, node: KeyedNode) -> Decision:
        if not (shortcut := self.shortcut_for(node, node.key)):
            return Decision(runs=True, reason=self._why_no_shortcut(node))
        if entry_for(node, self.cache) or self.cache.pending.find(node.key, self.secrets.digest):
            return Decision(runs=False, reason="cached", shortcut=shortcut)
        return Decision(runs=True, reason=_why_not_cached(node, self.cache), shortcut=shortcut)

    def _why_no_shortcut(self, node: KeyedNode) -> str:
        if node.key in self.request.afresh:
            return "to be built again"
        if node.requested:
            return "requested"
        return "--no-cache" if self.request.options.no_cache else "not installed"

    def _with_offer(self, node: KeyedNode) -> KeyedNode:
        is_lacking = node.decision.runs and node.decision.shortcut
        if not is_lacking or not (offer := next(entries.offers_for(self.remotes, node), None)):
            return node
        decision = node.decision.replace(runs=False, reason=f"in {offer.remote.url}")
        return node.replace(decision=decision, pull_from=offer.remote.url, pull_bytes=offer.statement.bytes)

    def _passed_in_resumed_run(self, node: PlannedNode) -> bool:
        """A run that goes on with one easyconfig does not repeat the others."""
        if not self.resumed or self.resumed.status_of(node) not in ("built", "cached"):
            return False
        return any(build.status in UNFINISHED for build in self.resumed.builds.values())


def findings(plan: KeyedPlan) -> Iterator[Finding]:
    if kept := [node for node in plan.nodes if node.decision.differs]:
        yield Finding(
            kind="kept-dependencies",
            message=f"--keep-deps kept {counted(len(kept), 'dependency', 'dependencies')} despite a change.",
            evidence=at_most(15, [f"{node.easyconfig}: {', '.join(node.decision.differs)}" for node in kept]),
            advice="This run does not show that they still build.",
        )


def _why_not_cached(node: KeyedNode, cache: BuildCache) -> str:
    if cache.entry(node.key).folder.exists():
        return "its entry is damaged"
    records = [entry.record for entry in cache.earlier(node) if entry.record]
    if not records:
        return "never built, or pruned"
    if unknown := action.unknown_input(node):
        return unknown
    records.sort(key=lambda record: record.created, reverse=True)
    return "; ".join(at_most(4, min((action.changes(each.inputs, node.inputs) for each in records), key=len)))
