"""Making the actions of a run, from what they all share and what each node has of its own."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

from ebrig.builds.actions import action, memberships
from ebrig.builds.actions.action import Action
from ebrig.core.container import Image
from ebrig.core.files.hashing import short_digest
from ebrig.core.host import cpu, groups
from ebrig.core.plan import Input, KeyedNode
from ebrig.core.request import TheirBuilds
from ebrig.easybuild import arguments, layout
from ebrig.easybuild.releases import Release
from ebrig.easybuild.tasks import AgentTasks
from ebrig.images import inventory
from ebrig.images.pinned import recipe_digest
from ebrig.images.recipe import Recipe
from ebrig.images.source import ImageSource, ReadyImage

REPRODUCED_CPU = "the reproduced CPU"


@dataclass(frozen=True)
class ActionFactory:
    tasks: AgentTasks
    shared: Action  # it has no command
    own_groups: Sequence[str] = ()

    @classmethod
    def make(
        cls,
        tasks: AgentTasks,
        release: Release,
        image: str,
        mounts: Mapping[str, Input],
        theirs: TheirBuilds | None = None,
    ) -> Self:
        facts = tasks.facts
        platform = {
            "the architecture": tasks.arch,
            action.CPU_TARGET: tasks.optarch or "native",
            action.HOST_CPU: tasks.qemu_model or cpu.microarchitecture(),
        }
        # What is built on their entries is not what would be built on ours.
        if theirs and theirs.optarch != tasks.optarch:
            platform[REPRODUCED_CPU] = f"{theirs.optarch or 'native'} on {theirs.microarch}"
        shared = Action(
            image={
                "the system": f"{facts.os_name} {facts.os_version}",
                action.IMAGE: image,
                action.EASYBUILD: f"{release.version} ({release.sha256[:16]})",
                "the Python": ".".join(facts.python.split(".")[:2]),
            },
            platform=platform,
            command=(),
            environment=tasks.environment(),
            inputs=mounts,
            dependencies={},
            not_secret=tasks.options.not_secret,
        )
        return cls(tasks, shared, list(groups.own()))

    def of(self, node: KeyedNode) -> Action:
        tasks, shared = self.tasks, self.shared
        inputs = {f"{layout.FILES}/{path}": each for path, each in node.own_files.items()}
        image, platform = dict(shared.image), dict(shared.platform)
        if node.derived_image:
            image[action.OS_PACKAGES] = short_digest(json.dumps(node.derived_image.packages, sort_keys=True))
        if gpus := tasks.gpus_for(node):
            platform[action.GPUS] = gpus.vendor
        if node.requested and tasks.options.slurm_env:
            platform[action.SLURM_ENV] = "given"
        if node.names_home:
            platform[action.HOME] = tasks.home
        if node.group:
            platform[action.GROUP] = node.group
        for name in memberships.tested_by(
            node, tasks, (each for each in self.own_groups if each != node.group)
        ):
            platform[f"{action.MEMBERSHIP}{name}"] = "given"
        stacks = tasks.options.stack if node.sees_stacks else ()
        return replace(
            shared,
            image=image,
            platform=platform,
            command=self._command(node, inputs),
            environment=self._environment(node),
            inputs=inputs
            | dict(shared.inputs)
            | {str(each): Input(kind="stack", name=str(each), digest="") for each in stacks},
            dependencies=node.needs,
            # Planning ran easyconfigs, so one of them could have lied about another.
            outputs=[str(node.module), str(node.module_file), str(node.install_dir)],
            uncacheable=next(self._reasons_not_to_cache(node), None),
        )

    def _command(self, node: KeyedNode, inputs: Mapping[str, Input]) -> list[str]:
        places = {each.source: path for path, each in inputs.items() if each.source}
        words = []
        for word in node.arguments:
            flag, _, value = word.partition("=")
            if flag.removeprefix("--") not in arguments.FILE_OPTIONS:
                words.append(word)
                continue
            # One in a mount stays there, and an easyblock that it does not use is left out.
            own = f"{layout.FILES}/{flag.removeprefix('--')}"
            listed = {each.source: path for path, each in inputs.items() if path.startswith(own)}
            paths = [
                listed.get(path) if path.startswith(layout.INPUTS) else path for path in value.split(",")
            ]
            words += [f"{flag}={','.join(filter(None, paths))}"] * any(paths)
        robot_paths = [f"{layout.FILES}/{layout.DEPENDENCIES}"]
        seen = node.replace(path=places.get(node.path, node.path), robot_paths=robot_paths, arguments=words)
        return self.tasks.command_line(seen)[1:]

    def _environment(self, node: KeyedNode) -> dict[str, str]:
        environment = dict(self.shared.environment)
        if node.sees_stacks:
            environment |= self.tasks.module_path(node.module_folders)
        if node.uses_ccache:
            # In its direct mode, ccache misses a new header that hides another. And by itself it would
            # tell compilers apart only by the size and time of their driver.
            compilers = short_digest(
                *self.shared.image.values(),
                *node.needs.values(),
                *(e.digest for e in self.shared.inputs.values()),
            )
            environment |= {
                "CCACHE_NODIRECT": "1",
                "CCACHE_NODEPEND": "1",
                "CCACHE_COMPILERCHECK": f"string:{compilers}",
            }
        defaults = self.tasks.own_variables()
        for name, equals, value in (
            entry.partition("=") for entry in self.tasks.options.requested_env * node.requested
        ):
            environment.pop(name, None)
            if equals or name in defaults:
                environment[name] = value if equals else defaults[name]
        return environment

    def _reasons_not_to_cache(self, node: KeyedNode) -> Iterator[str]:
        if self.tasks.options.no_cache:
            yield "--no-cache was given"
        if not arguments.installs(node.arguments):
            yield "it is not a whole installation"
        if self.tasks.options.is_varied and node.requested:
            yield "it is the second build of --check"
        if node.uses_ccache:
            yield "it uses ccache"
        if unknown := action.unknown_input(node):
            yield unknown
        if any(word.startswith("--force-download") for word in node.arguments):
            yield "--force-download was given"


def image_identity(source: ImageSource, image: Image, packages: dict[str, str]) -> str:
    """Two builds of a catalogued image are alike if they have the same packages, under any engine."""
    if isinstance(source, ReadyImage):
        return short_digest(source.base.reference if source.base.is_made_here else image.digest)
    if isinstance(source, Recipe) and (base := image.labels.get(inventory.BASE_CONTENT)):
        return short_digest(recipe_digest(source, packages), base, json.dumps(packages, sort_keys=True))
    return inventory.id_of(image)
