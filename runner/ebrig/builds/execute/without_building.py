"""The outcomes that need no build: blocked, from a stack, cached or skipped."""

from collections.abc import Callable, Collection, Mapping

from ebrig.builds.execute.outcome import Outcome
from ebrig.builds.plan.step import LOG_NAME
from ebrig.core.plan import KeyedNode
from ebrig.core.run_directory import RunDirectory
from ebrig.easybuild import arguments


def built_first(node: KeyedNode) -> list[str]:
    needed = node.source_dependencies if arguments.only_fetch(node.arguments) else node.dependencies
    return [name for name in node.dependencies if name in needed]


def without_building(
    node: KeyedNode,
    outcomes: Mapping[str, Outcome],
    wanted: Collection[str],
    directory: RunDirectory,
    cached: Callable[[KeyedNode], Outcome | None] = lambda _: None,
) -> Outcome | None:
    """`outcomes` has those of its dependencies."""
    if node.blockers:
        return Outcome.of(node, "failed", node.blockers, log=directory.log_entry(LOG_NAME))
    if node.stack:
        return Outcome.of(node, "cached", origin="stack", reason=node.decision.reason)
    for name in built_first(node):
        if lack := outcomes[name].unusable_because:
            return Outcome.of(node, "skipped", reason=lack)
    if outcome := cached(node):
        return outcome
    if node.id not in wanted and not arguments.only_fetch(node.arguments):
        return Outcome.of(node, "skipped", reason="needed only by what cannot be built")
    return None
