"""`--ccache`: which builds use a compiler cache, and an image that has the program. They are not cached."""

from collections.abc import Sequence

from ebrig.builds.actions.os_packages import derive
from ebrig.builds.image_supply import ImageSupply
from ebrig.builds.resolve.step import Target
from ebrig.core.plan import KeyedNode
from ebrig.core.report import Finding
from ebrig.easybuild import arguments
from ebrig.images.recipe import Recipe

_PACKAGE = "ccache"


def with_ccache(
    nodes: Sequence[KeyedNode], target: Target, supply: ImageSupply
) -> tuple[list[KeyedNode], list[Finding]]:
    wanting = {
        node.id for node in nodes if target.tasks.options.ccache and node.requested and _compiles(node)
    }
    nodes = [_with_program(node, target, supply) if node.id in wanting else node for node in nodes]
    if all(node.uses_ccache for node in nodes if node.id in wanting):
        return nodes, []
    message = "The image has no ccache package, and none could be added, so --ccache has no effect."
    return nodes, [Finding(kind="ccache", message=message, advice="Install ccache in your image or recipe.")]


def _compiles(node: KeyedNode) -> bool:
    is_a_build = not (arguments.only_fetch(node.arguments) or arguments.utility_option_among(node.arguments))
    return is_a_build and not (node.cached or node.stack or node.problem or node.blockers)


def _with_program(node: KeyedNode, target: Target, supply: ImageSupply) -> KeyedNode:
    if _PACKAGE in (node.derived_image.packages if node.derived_image else target.tasks.facts.packages):
        return node.replace(uses_ccache=True)
    if not isinstance(supply.source, Recipe):
        return node
    image = derive(supply, target.agent, target.tasks, groups := [*node.added_packages, [_PACKAGE]])
    if _PACKAGE not in image.packages:
        return node
    return node.replace(uses_ccache=True, derived_image=image, added_packages=groups)
