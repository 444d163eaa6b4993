"""All that goes into one build. The same value gives its container and its key, so the two cannot part."""

import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from ebrig.builds import unkeyed
from ebrig.builds.actions.laying_out import lay_out
from ebrig.builds.resolve import mount_inputs
from ebrig.builds.unkeyed import Surroundings
from ebrig.cache.builds import name_in_keys
from ebrig.core.container import Mount
from ebrig.core.files.contents import Scan, content_digest
from ebrig.core.files.hashing import short_digest, text_digest
from ebrig.core.host import groups
from ebrig.core.plan import UNKNOWN, Input, PlannedNode, groups_of
from ebrig.core.settings import cache_directory
from ebrig.easybuild import arguments, layout
from ebrig.easybuild.tasks import AgentTasks, Task

FORMAT = "3"
# The names of some parts.
IMAGE, OS_PACKAGES, EASYBUILD = "the image", "the set of OS packages", "EasyBuild"
CPU_TARGET, HOST_CPU = "the CPU target", "the host's CPU"
GPUS, SLURM_ENV = "the GPUs", "the option --slurm-env"
HOME, GROUP, MEMBERSHIP = "the home directory", "the group", "the membership of the group "
EASYCONFIG, MODULE = "the easyconfig", "what it resolves to"
OPTION, DEPENDENCY = "the option --", "the dependency "

_NATIVE = re.compile(r"native|xHost")


@dataclass(frozen=True)
class Action:
    image: Mapping[str, str]  # the OS and its packages, and the EasyBuild that is mounted into it
    platform: Mapping[str, str]
    command: Sequence[str]  # the arguments of eb
    environment: Mapping[str, str]
    inputs: Mapping[str, Input]  # by their paths in the container
    dependencies: Mapping[str, str]  # for each module, the digest of the action that made it
    outputs: Sequence[str] = ()  # its module file and its installation
    uncacheable: str | None = None  # completes the sentence "It is not cached, because ..."
    not_secret: tuple[str, ...] = ()

    @cached_property
    def parts(self) -> dict[str, str]:
        """Every field above, under names that tell a user why a key is new."""
        parts = {"format": FORMAT, **self.image, **self.platform, MODULE: short_digest(*self.outputs)}
        for name, value in self._options():
            parts[name] = f"{parts[name]} {value}" if name in parts else value
        for name, value in unkeyed.keyed_variables(self.environment, self.not_secret).items():
            parts[f"the variable {name}"] = value
        for path, each in self.inputs.items():
            parts[f"{each.title} in {path}" if each.title in parts else each.title] = short_digest(
                path, each.digest
            )
        return parts | {f"{DEPENDENCY}{name}": digest for name, digest in self.dependencies.items()}

    @cached_property
    def digest(self) -> str:
        """The same for every CPU that builds it."""
        return text_digest(json.dumps({**self.parts, HOST_CPU: None}, sort_keys=True))[:32]

    def key(self, node: PlannedNode) -> str:
        return key_of(node, self.digest, self.platform[HOST_CPU])

    def container(self, tasks: AgentTasks, node: PlannedNode, around: Surroundings, folder: Path) -> Task:
        """It lays out its files in the new `folder`."""
        seen = [*lay_out(self.inputs, around.dependencies, tasks, folder), *around.prefix]
        seen += tasks.mounts_at(
            {path for path, each in self.inputs.items() if each.kind in ("mount", "stack")}
        )
        seen += [Mount(around.kept_sources, layout.KEPT_SOURCES), Mount(around.cores, layout.SHARES)]
        seen += [Mount(around.ccache, layout.CCACHE, writable=True)] if around.ccache else []
        environment = {**(tasks.slurm_variables if around.is_in_the_job else {}), **self.environment}
        task = tasks.build(
            node, self.command, environment, seen, around.may_download_config_guess, around.resumes
        )
        # A hook would not recognise the caller's primary group under the builder's name.
        tested = [name for name in list(groups.own())[:1] if f"{MEMBERSHIP}{name}" in self.platform]
        return replace(task, groups=groups_of([node, *around.dependencies]) or tested)

    def changed_input(self, tasks: AgentTasks, tick: Callable[[], None]) -> Input | None:
        """What is only mounted or linked can be edited, or written to, while a build runs."""
        cache, given = cache_directory(tasks.options), {mount.target: mount for mount in tasks.options.mount}
        for path, each in self.inputs.items():
            if each.kind == "mount":
                source = given[path].source
                if (
                    not source.exists()
                    or mount_inputs.as_input(given[path], Scan(source), cache, tick) != each
                ):
                    return each
            if each.sha256:
                file = tasks.on_host(str(each.source))
                if not file or content_digest(file, cache, tick) != each.sha256:
                    return each
        return None

    def _options(self) -> Iterator[tuple[str, str]]:
        """By name, so that their order does not count."""
        for word in self.command:
            flag, _, value = word.partition("=")
            name = arguments.Argument(flag).name
            # The easyconfig, too, is among the inputs.
            if flag.startswith("-") and unkeyed.is_keyed_option(name, value):
                yield "the prefix" if name == "installpath" else f"{OPTION}{name}", value or word


def key_of(node: PlannedNode, digest: str, builder: str) -> str:
    return f"{name_in_keys(node.module or node.easyconfig)}-{text_digest(digest, builder)[:24]}"


def unknown_input(node: PlannedNode) -> str | None:
    """Says which of its files the key cannot stand for, if there is one."""
    unknown = [each for each in node.own_files.values() if each.digest == UNKNOWN]
    return f"{unknown[0].title} has no checksum, and is not at hand" if unknown else None


def is_native(parts: Mapping[str, str]) -> bool:
    return bool(_NATIVE.search(parts[CPU_TARGET]))


def changes(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    """Between the parts of two actions, in words."""
    names = [name for name in {**old, **new} if old.get(name) != new.get(name)]
    # These follow from other parts, unless they are all that differs.
    implied = (
        MODULE,
        *(f"{OPTION}{name}" for name in (*arguments.FILE_OPTIONS, *["optarch"] * (CPU_TARGET in names))),
    )
    return [
        _change(name, old.get(name), new.get(name))
        for name in [n for n in names if n not in implied] or names
    ]


def _change(name: str, old: str | None, new: str | None) -> str:
    if old is None or new is None:
        return f"{name} {'is gone' if new is None else 'is new'}"
    return f"{name} changed" if re.search(r"[0-9a-f]{24}$", new) else f"{name} changed from {old} to {new}"
