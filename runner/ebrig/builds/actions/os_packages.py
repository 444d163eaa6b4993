"""OS dependencies that the image lacks. A build sees its own and its dependencies', and no others."""

from collections.abc import Collection, Sequence

from ebrig.builds.actions.blockers import blocker
from ebrig.builds.agent import AgentRunner
from ebrig.builds.image_supply import ImageSupply
from ebrig.builds.remote import images as remote_images
from ebrig.builds.resolve.step import Target
from ebrig.core.container import DerivedImage, Image
from ebrig.core.errors import ImageError
from ebrig.core.plan import BuildPlan, KeyedNode
from ebrig.core.report import Finding
from ebrig.core.settings import cache_directory
from ebrig.easybuild import arguments
from ebrig.easybuild.tasks import AgentTasks
from ebrig.images import inventory
from ebrig.images.pinned import PinnedDerived, PinnedRecipe
from ebrig.images.recipe import Derived, Recipe
from ebrig.images.source import ImageSource

Groups = Sequence[Sequence[str]]  # one name of each group will do


def with_images(
    plan: BuildPlan, own: Collection[str], target: Target, supply: ImageSupply
) -> list[KeyedNode]:
    """Nodes that need the same packages share an image. Nothing is added to a site's own image.

    No image is built for a node that is not the run's `own`: without one, no remote cache has its entry.
    """
    images: dict[tuple[tuple[str, ...], ...], DerivedImage] = {}
    nodes: dict[str, KeyedNode] = {}
    for planned in plan.nodes:
        node = KeyedNode.model_construct(**dict(planned))
        lacking = [] if arguments.only_fetch(node.arguments) else node.os_packages
        inherited = (group for name in node.dependencies for group in nodes[name].added_packages)
        if groups := tuple(sorted(set(map(tuple, [*lacking, *inherited])))):
            if isinstance(supply.source, Recipe):
                image = images.get(groups) or _offered(supply, target.agent, groups)
                if not image and (node.id in own or target.tasks.options.own_image):
                    image = derive(supply, target.agent, target.tasks, groups)
                node = node.replace(derived_image=image, added_packages=list(map(list, groups)))
                if image:
                    images[groups] = image
                    lacking = [group for group in lacking if image.packages.keys().isdisjoint(group)]
            node = node.replace(blockers=[_blocker(node, lacking, supply.source)] if lacking else [])
        nodes[node.id] = node
    return list(nodes.values())


def derived_image(
    supply: ImageSupply, agent: AgentRunner, groups: Groups, at_hand: Image | None = None
) -> Image:
    assert isinstance(supply.source, Recipe)
    recipe, request = supply.source, supply.request
    source = Derived(recipe, agent.image, agent.engine, groups)
    if isinstance(recipe, PinnedRecipe):
        has = inventory.known_packages(agent.image, cache_directory(request.options)) or {}
        source = PinnedDerived(recipe, agent.image, agent.engine, groups, has, request.pins.os_packages)
    return supply.ensure(agent.engine, source, at_hand)


def derive(
    supply: ImageSupply, agent: AgentRunner, tasks: AgentTasks, groups: Groups, at_hand: Image | None = None
) -> DerivedImage:
    agent = agent.in_image(derived_image(supply, agent, groups, at_hand))
    return DerivedImage(agent.image, packages_of(agent, tasks))


def _offered(supply: ImageSupply, agent: AgentRunner, groups: Groups) -> DerivedImage | None:
    """A stack has many of these, and few are needed. A compute node may be unable to pull one later."""
    assert isinstance(supply.source, Recipe)
    name = Derived(supply.source, agent.image, agent.engine, groups).remote_name()
    options = supply.request.options
    may_wait = options.executor == "local" and not options.own_image and not supply.source.pins
    return remote_images.offered(supply.remotes, agent.engine, name) if name and may_wait else None


def packages_of(agent: AgentRunner, tasks: AgentTasks) -> dict[str, str]:
    cache = cache_directory(tasks.options)
    if (packages := inventory.known_packages(agent.image, cache)) is None:
        record = agent.ask("prepare", tasks.probe_image())
        if not record.ended_well or not record.image:
            message = f"The packages of the image {agent.image.reference} could not be listed."
            raise ImageError(message, evidence=agent.last_lines("prepare", 10))
        inventory.note_packages(agent.image, packages := record.image.packages, cache)
    return packages


def _blocker(node: KeyedNode, groups: Groups, source: ImageSource) -> Finding:
    names = ", ".join(" or ".join(group) for group in groups)
    reason, advice = "which the image lacks", "Add it to your image or recipe, which ebrig uses as it is."
    if isinstance(source, Recipe):
        reason = f"which {source.system.title} does not offer"
        advice = "Add this OS's name for the package to osdependencies, or add -- --ignore-osdeps."
    return blocker(
        node, "missing-os-dependency", f"it needs the OS package {names}, {reason}", [names], advice
    )
