"""Whether each action of a run has to run, or is in a cache or a stack."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from ebrig.builds.actions import action, keep_deps
from ebrig.builds.execute import resuming
from ebrig.builds.execute.outcome import cached_outcome
from ebrig.builds.run import Run
from ebrig.cache.builds import BuildCache
from ebrig.cache.remote import entries
from ebrig.core.plan import UNKNOWN, Decision, KeyedNode, KeyedPlan, Lineage, PlannedNode, Shortcut
from ebrig.core.report import Finding
from ebrig.core.text import at_most, counted
from ebrig.easybuild import arguments

_LOOKUPS_AT_ONCE = 8


def shortcut_for(run: Run, node: PlannedNode, key: str = "") -> Shortcut | None:
    """What would let an entry stand for its build. What is requested is otherwise built afresh."""
    if run.options.no_cache or key in run.request.afresh or not arguments.installs(node.arguments):
        return None
    if not node.requested or node.is_for_another_job:
        return "cache"
    if run.options.reuse and arguments.installs(node.asked_with):
        return "reuse"
    if resuming.has_passed(run, node):
        return "resume"
    return "earlier run" if key in run.request.passed_keys else None


def keeping(run: Run, node: KeyedNode, wanted: Lineage) -> KeyedNode:
    """For --keep-deps. The very entry that is wanted comes first, from wherever it is."""
    if (node.requested and not node.is_for_another_job) or node.problem or not shortcut_for(run, node):
        return node
    if cached_outcome(run.cache, node) or next(entries.offers_for(run.remotes, node), None):
        return node
    return keep_deps.kept(node, wanted, run.cache) or node


def with_decisions(run: Run, nodes: Sequence[KeyedNode]) -> list[KeyedNode]:
    nodes = [node if not node.decision.runs else node.replace(decision=_decide(run, node)) for node in nodes]
    if not run.remotes.all:
        return nodes
    with ThreadPoolExecutor(_LOOKUPS_AT_ONCE) as pool:
        nodes = list(pool.map(lambda node: _with_offer(run, node), nodes))
    run.warn(run.remotes.pull_faults.new_findings())
    return nodes


def findings(plan: KeyedPlan) -> Iterator[Finding]:
    if kept := [node for node in plan.nodes if node.decision.differs]:
        yield Finding(
            kind="kept-dependencies",
            message=f"--keep-deps kept {counted(len(kept), 'dependency', 'dependencies')} despite a change.",
            evidence=at_most(15, [f"{node.easyconfig}: {', '.join(node.decision.differs)}" for node in kept]),
            advice="This run does not show that they still build.",
        )


def _decide(run: Run, node: KeyedNode) -> Decision:
    if not (shortcut := shortcut_for(run, node, node.key)):
        reason = "requested" if node.requested else "--no-cache" if run.options.no_cache else "not installed"
        reason = "to be built again" if node.key in run.request.afresh else reason
        return Decision(runs=True, reason=reason)
    if cached_outcome(run.cache, node) or run.cache.pending.find(node.key, run.secrets.digest):
        return Decision(runs=False, reason="cached", shortcut=shortcut)
    return Decision(runs=True, reason=_why_not_cached(node, run.cache), shortcut=shortcut)


def _with_offer(run: Run, node: KeyedNode) -> KeyedNode:
    is_lacking = node.decision.runs and node.decision.shortcut
    if not is_lacking or not (offer := next(entries.offers_for(run.remotes, node), None)):
        return node
    decision = node.decision.replace(runs=False, reason=f"in {offer.remote.url}")
    return node.replace(decision=decision, pull_from=offer.remote.url, pull_bytes=offer.statement.bytes)


def _why_not_cached(node: KeyedNode, cache: BuildCache) -> str:
    if cache.entry(node.key).folder.exists():
        return "its entry is damaged"
    records = [entry.record for entry in cache.earlier(node) if entry.record]
    if not records:
        return "never built, or pruned"
    if unknown := [each for each in node.own_files.values() if each.digest == UNKNOWN]:
        return f"{unknown[0].title} has no checksum, and is not at hand"
    records.sort(key=lambda record: (record.lineage is not None, record.created), reverse=True)
    comparable = [record for record in records if record.lineage] or records
    return "; ".join(
        at_most(4, min((action.changes(each.inputs, node.inputs) for each in comparable), key=len))
    )
