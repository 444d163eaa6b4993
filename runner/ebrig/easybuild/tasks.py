"""The three tasks that the agent performs, each as what its container needs."""

import json
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ebrig.easybuild import arguments, layout
from ebrig.easybuild.events import ImageFacts
from ebrig.host import machine
from ebrig.model.container import ContainerSpec, GpuRequest, Image, Mount
from ebrig.model.options import Options
from ebrig.model.plan import Node


@dataclass(frozen=True)
class Task:
    instructions: Mapping[str, Any]
    mounts: Sequence[Mount]
    python: Sequence[str]  # the command that starts it
    network: str = "none"
    environment: Mapping[str, str] = field(default_factory=dict)
    gpus: GpuRequest | None = None

    def container(self, image: Image, work: Path, scratch: Path) -> ContainerSpec:
        """Lay out the work folder, and describe the container that performs the task in it."""
        for name in (layout.HOME, layout.TMP, layout.DOWNLOADS, layout.GENERATED):
            (work / name).mkdir(parents=True)
        paths = {"events": _in_work(layout.EVENTS), "python_path": [layout.SHIPPED_ROOT]}
        (work / layout.TASK).write_text(json.dumps({**self.instructions, **paths}))
        # -O as the eb script has it; -u since the output is followed live.
        python = [*self.python, "-O", "-u", "-s", f"{layout.LIBRARY}/agent/__main__.py"]
        user = machine.user_name()
        return ContainerSpec(
            image=image,
            command=[*python, layout.BYTECODE, _in_work(layout.TASK)],
            mounts=[Mount(work, layout.WORK, True), Mount(work / layout.TMP, "/tmp", True), *self.mounts],
            workdir=_in_work(layout.HOME),
            network=self.network,
            scratch=scratch,
            gpus=self.gpus,
            environment={"HOME": _in_work(layout.HOME), "USER": user, "LOGNAME": user, **self.environment},
        )


def prepare(runtime: Path, python: str | None, qemu_model: str | None) -> Task:
    finder = ["/bin/sh", f"{layout.LIBRARY}/agent/with-python.sh", python or ""]
    mounts = [Mount(runtime, layout.RUNTIME, writable=True)]
    return Task({"task": "prepare"}, mounts, finder, environment=_qemu_variables(qemu_model))


def _qemu_variables(model: str | None) -> dict[str, str]:
    return {"QEMU_CPU": model} if model else {}


@dataclass(frozen=True)
class Setup:
    """What the planning container and every build of a run have in common."""

    options: Options
    variables: Mapping[str, str]  # from --env
    unrecorded: Sequence[str]  # those of them whose values stay out of reports
    facts: ImageFacts
    runtime: Path
    shipped: Path | None
    inputs: Path
    input_folders: Sequence[str]
    optarch: str | None  # as this release of EasyBuild wants it
    qemu_model: str | None
    gpus: GpuRequest | None

    @property
    def robot_paths(self) -> list[str]:
        return [*self.input_folders, *([layout.SHIPPED] if self.shipped else [])]

    def plan(
        self,
        easyconfigs: Sequence[str],
        words: Sequence[str],
        known: Sequence[str],
        generated: str,
        prefix: Path,
    ) -> Task:
        """Easyconfigs that planning writes will be found at `generated`; modules in `known` are planned."""
        instructions = {
            "task": "plan",
            "arguments": [*self._own_arguments(self.robot_paths), *words],
            "easyconfigs": easyconfigs,
            "known_modules": known,
            "lasting_folders": [layout.INPUTS, layout.SHIPPED],
            "generated": _in_work(layout.GENERATED),
            "generated_later": generated,
        }
        return self._task(instructions, [Mount(prefix, self.options.prefix, writable=True)])

    def command_line(self, node: Node) -> list[str]:
        own = [*self._own_arguments(node.robot_paths), "--rebuild", *(["--hidden"] if node.hidden else [])]
        return ["eb", node.path, *own, *node.arguments]

    def build(self, node: Node, prefix_mounts: Sequence[Mount], kept_sources: Path) -> Task:
        instructions = {
            "task": "build",
            "arguments": self.command_line(node)[1:],
            "reducing_options": arguments.REDUCING,
            "failed_output": _in_work(layout.FAILED_OUTPUT),
        }
        sources = [
            Mount(path, f"{layout.SOURCES}/{number}") for number, path in enumerate(self.options.sources)
        ]
        mounts = [*prefix_mounts, *sources, Mount(kept_sources, layout.KEPT_SOURCES)]
        return self._task(instructions, mounts, self.gpus)

    def probe_gpus(self) -> Task:
        return self._task({"task": "gpus"}, [], self.gpus)

    def _task(
        self, instructions: Mapping[str, Any], mounts: Sequence[Mount], gpus: GpuRequest | None = None
    ) -> Task:
        options = self.options
        shared = [Mount(self.runtime, layout.RUNTIME), Mount(self.inputs, layout.INPUTS)]
        shared += [Mount(self.shipped, layout.SHIPPED)] if self.shipped else []
        shared += [Mount(mount.source, mount.target, mount.writable) for mount in options.mount]
        return Task(
            {**instructions, "unrecorded_variables": self.unrecorded, "gpus": gpus and gpus.vendor},
            [*shared, *mounts],
            [self.facts.python_path],
            gpus=gpus,
            network="none" if options.offline else options.network,
            environment={**self._own_variables(), **self.variables},
        )

    def _own_variables(self) -> dict[str, str]:
        variables = {
            "LANG": self.facts.locale,
            "SHELL": "/bin/bash",
            # What the eb script would have set.
            "EB_SCRIPT_PATH": f"{layout.LIBRARY}/eb",
            "FANCYLOGGER_IGNORE_MPI4PY": "1",
            **_qemu_variables(self.qemu_model),
        }
        if tool := self.facts.modules_tool:
            variables[tool.variable] = tool.path
        # As root, tar would try to give the files to the archive's owners.
        return variables | {"TAR_OPTIONS": "--no-same-owner"}

    def _own_arguments(self, robot_paths: Sequence[str]) -> list[str]:
        # The first source path must be writable, even when nothing is missing.
        sources = [_in_work(layout.DOWNLOADS), *self.input_folders]
        sources += [f"{layout.SOURCES}/{number}" for number in range(len(self.options.sources))]
        words = [
            f"--installpath={self.options.prefix}",
            f"--buildpath={_in_work(layout.BUILD)}",
            f"--locks-dir={_in_work('locks')}",
            f"--sourcepath={os.pathsep.join([*sources, layout.KEPT_SOURCES])}",
            f"--robot-paths={os.pathsep.join(robot_paths)}",
            # The container's root is the caller, and has no privileges.
            "--allow-use-as-root-and-accept-consequences",
            "--trace",
        ]
        if (tool := self.facts.modules_tool) and tool.name != "Lmod":
            words += [f"--modules-tool={tool.name}", "--module-syntax=Tcl"]
        if self.optarch:
            words.append(f"--optarch={self.optarch}")
        if self.unrecorded:
            # EasyBuild writes its environment into a report of its own, inside the installation.
            words.append(f"--test-report-env-filter=^({'|'.join(map(re.escape, self.unrecorded))})$")
        return words


def _in_work(name: str) -> str:
    return f"{layout.WORK}/{name}"
