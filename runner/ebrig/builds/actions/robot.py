"""`--disable-robot`, or `robot: False` in an easystack: no dependency is built for such an easyconfig."""

from collections.abc import Sequence

from ebrig.builds.actions.blockers import blocker
from ebrig.core.plan import KeyedNode, KeyedPlan
from ebrig.easybuild import arguments

_ADVICE = "List them too, give a --stack that has them, or leave that option out."


def with_blockers(nodes: Sequence[KeyedNode]) -> list[KeyedNode]:
    """What a cache or a stack has counts as installed, and so does what the run builds for another reason."""
    goals = [node for node in nodes if node.requested]
    if all(node.has_robot for node in goals):
        return list(nodes)
    plan = KeyedPlan(nodes=nodes)
    allowed = {node.id for node in [*goals, *plan.dependencies_of(node for node in goals if node.has_robot)]}
    unwanted = {node.id for node in nodes if node.decision.runs and node.id not in allowed}
    affected = plan.with_dependants(lambda node: node.id in unwanted)

    def checked(node: KeyedNode) -> KeyedNode:
        if (
            not node.requested
            or node.id not in affected
            or not node.decision.runs
            or arguments.only_fetch(node.arguments)
        ):
            return node
        lacking = [each.easyconfig for each in plan.dependencies_of([node]) if each.id in unwanted]
        summary = "its robot is turned off, and some of its dependencies would have to be built"
        return node.replace(
            blockers=[*node.blockers, blocker(node, "missing-dependency", summary, lacking, _ADVICE)]
        )

    return list(map(checked, nodes))
