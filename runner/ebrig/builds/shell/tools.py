"""What a shell has that the build did not: the commands module and eb, and more OS packages."""

from collections.abc import Sequence
from pathlib import Path

from ebrig.builds.actions.os_packages import derived_image, packages_of
from ebrig.builds.agent import AgentRunner
from ebrig.builds.image_supply import ImageSupply
from ebrig.core import templating
from ebrig.core.container import Mount
from ebrig.core.errors import UsageError
from ebrig.core.plan import PlannedNode
from ebrig.easybuild import arguments, layout
from ebrig.easybuild.tasks import AgentTasks
from ebrig.images.recipe import Recipe

_COMMANDS = "/ebrig/shell"
START = ["bash", "--norc", f"{_COMMANDS}/start.sh"]  # followed by the command to run


def commands(tasks: AgentTasks, node: PlannedNode, folder: Path) -> Mount:
    assert tasks.facts.modules_tool
    python = [tasks.facts.python_path, "-O", "-E", "-s", f"{layout.LIBRARY}/agent/eb.py"]
    saved = [f"{layout.INPUTS}/{folder.name}" for folder in sorted(tasks.inputs.glob("folder*"))]
    node = node.replace(robot_paths=[f"{layout.FILES}/{layout.DEPENDENCIES}", *saved, *node.robot_paths])
    given = arguments.without(tasks.command_line(node)[2:], ["rebuild", "use-ccache", *arguments.REDUCING])
    context = {
        "commands": _COMMANDS,
        "modules_tool": tasks.facts.modules_tool.path,
        "own_module": f"{layout.WORK}/{layout.OWN_MODULE}",
        "eb": [*python, layout.BYTECODE, layout.SHIPPED_ROOT, *given],
    }
    folder.mkdir()
    for name in ("start.sh", "eb"):
        (folder / name).write_text(templating.render(f"shell/{name}.j2", **context))
        (folder / name).chmod(0o750)
    return Mount(folder, _COMMANDS)


def with_packages(
    supply: ImageSupply, agent: AgentRunner, tasks: AgentTasks, names: Sequence[str]
) -> AgentRunner:
    if not isinstance(supply.source, Recipe):
        raise UsageError("ebrig cannot add packages to your own image or recipe.", "Leave out --packages.")
    agent = agent.in_image(derived_image(supply, agent, [[name] for name in names]))
    if lacking := [name for name in names if name not in packages_of(agent, tasks)]:
        remedy = "Check the name that this system has for it."
        raise UsageError(f"{supply.source.system.title} does not offer the package {lacking[0]}.", remedy)
    return agent
