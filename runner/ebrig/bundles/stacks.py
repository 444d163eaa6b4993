"""Describing the modules that a build took from a site's existing installation."""

import posixpath
import re
from collections.abc import Sequence
from pathlib import Path

from ebrig.bundles import modulefiles
from ebrig.bundles.manifest import Module
from ebrig.model.options import Options
from ebrig.model.plan import Node


def modules_of_stacks(nodes: Sequence[Node], options: Options) -> list[Module]:
    """With all that they load in turn, which planning does not follow."""
    pending = [_place_of(node) for node in nodes]
    named = {(folder, name): node for (folder, name), node in zip(pending, nodes, strict=True)}
    roots = [stack / folder for stack in options.stack for folder in options.stack_module_path]
    folders = dict.fromkeys([*(folder for folder, _ in pending), *roots, *(root / "Core" for root in roots)])
    modules: dict[tuple[Path, str], Module] = {}

    def title(place: tuple[Path, str]) -> str:
        return str(named[place].module) if place in named else place[1]

    for place in pending:
        if place in modules:
            continue
        folder, name = place
        facts = modulefiles.facts_at(folder / name)
        found = (next(((f, n) for f in folders if modulefiles.file_of(f / n)), None) for n in facts.loads)
        loads = list(dict.fromkeys(filter(None, found)))
        pending += loads
        modules[place] = Module(
            module=title(place),
            easyconfig=named[place].easyconfig if place in named else "",
            module_path=str(folder),
            load_as=name,
            installation=posixpath.normpath(root) if re.match("/[^/]", root := facts.root or "") else None,
            dependencies=list(map(title, loads)),
            library_path=facts.library_path,
            stack=next((str(stack) for stack in options.stack if folder.is_relative_to(stack)), None),
        )
    return sorted(modules.values(), key=lambda each: each.module)


def _place_of(node: Node) -> tuple[Path, str]:
    """The folder to use, and the name to load."""
    name = str(node.module)
    if name.startswith(("Core/", "Compiler/", "MPI/")):
        name = "/".join(name.split("/")[-2:])
    return Path(str(node.stack_module).removesuffix(modulefiles.LUA).removesuffix(f"/{name}")), name
