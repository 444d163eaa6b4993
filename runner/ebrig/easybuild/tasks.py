"""The tasks that the agent performs, each as what its container needs. An action says that for a build."""

import json
import os
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from ebrig.core.container import USER_NAME, ContainerSpec, GpuRequest, Image, Mount
from ebrig.core.files.contents import Scan
from ebrig.core.plan import PlannedNode, groups_of
from ebrig.core.request import Options, UserMount
from ebrig.easybuild import arguments, layout, mpi
from ebrig.easybuild.events import ImageFacts

_MOST_CORES_IN_5 = 16  # its own default
_CHOOSING_CORES = ("parallel", "max-parallel")


@dataclass(frozen=True)
class Task:
    instructions: Mapping[str, Any]
    mounts: Sequence[Mount]
    python: Sequence[str]  # the command that starts it
    network: str = "unneeded"
    environment: Mapping[str, str] = field(default_factory=dict)
    gpus: GpuRequest | None = None
    needs_root: bool = False
    hostname: str | None = None
    user_name: str | None = None
    is_in_a_job: bool = False
    groups: Sequence[str] = ()

    def container(self, image: Image, work: Path, scratch: Path) -> ContainerSpec:
        """Lay out the work folder, and describe the container that performs the task in it."""
        for name in (layout.HOME, layout.TMP, layout.DOWNLOADS, layout.GENERATED):
            (work / name).mkdir(parents=True, exist_ok=True)
        paths = {"events": _in_work(layout.EVENTS), "python_path": [layout.SHIPPED_ROOT]}
        (work / layout.TASK).write_text(json.dumps({**self.instructions, **paths}))
        # -O as the eb script has it; -u since the output is followed live.
        python = [*self.python, "-O", "-u", "-s", f"{layout.LIBRARY}/agent/__main__.py"]
        return self._spec(image, work, scratch, [*python, layout.BYTECODE, _in_work(layout.TASK)])

    def revisit(self, image: Image, work: Path, scratch: Path, command: Sequence[str]) -> ContainerSpec:
        """The same container, running a command where the task left off."""
        return self._spec(image, work, scratch, ["/bin/sh", _in_work(layout.SHELL_SCRIPT), *command])

    def _spec(self, image: Image, work: Path, scratch: Path, command: Sequence[str]) -> ContainerSpec:
        return ContainerSpec(
            image=image,
            command=command,
            mounts=[Mount(work, layout.WORK, True), Mount(work / layout.TMP, "/tmp", True), *self.mounts],
            workdir=_in_work(layout.HOME),
            network=self.network,
            scratch=scratch,
            gpus=self.gpus,
            environment={"HOME": _in_work(layout.HOME), **self.environment},
            needs_root=self.needs_root,
            hostname=self.hostname,
            user_name=self.user_name,
            is_in_a_job=self.is_in_a_job,
            groups=self.groups,
        )


def prepare(runtime: Path, python: str | None, qemu_model: str | None) -> Task:
    finder = ["/bin/sh", f"{layout.LIBRARY}/agent/with-python.sh", python or ""]
    mounts = [Mount(runtime, layout.RUNTIME, writable=True)]
    return Task({"task": "prepare"}, mounts, finder, environment=_qemu_variables(qemu_model))


def on_host(path: str, inputs: Path, shipped: Path | None, mounts: Sequence[UserMount]) -> Path | None:
    """What planning sees at this path, if it is a staged, shipped or mounted file."""
    mounted = [(mount.target, mount.source) for mount in mounts]
    for inside, outside in [(layout.INPUTS, inputs), (layout.SHIPPED, shipped), *mounted]:
        if outside and f"{path}/".startswith(f"{inside}/") and ".." not in path.split("/"):
            found = f"{outside}{path.removeprefix(inside)}"
            return Path(found) if os.path.isfile(found) else None
    return None


def _qemu_variables(model: str | None) -> dict[str, str]:
    return {"QEMU_CPU": model} if model else {}


@dataclass(frozen=True)
class AgentTasks:
    """Makes the tasks of one run, from what all its containers have in common."""

    options: Options
    variables: Mapping[str, str]  # from --env
    unrecorded: Sequence[str]  # those of them whose values stay out of reports
    facts: ImageFacts
    runtime: Path
    shipped: Path | None
    inputs: Path
    easybuild: str  # its version
    optarch: str | None = None  # as this release of EasyBuild wants it
    qemu_model: str | None = None
    gpus: GpuRequest | None = None
    user_mounts: Sequence[Mount] = ()
    mount_scans: Mapping[str, Scan] = field(default_factory=dict)  # by their targets
    needs_root: bool = False  # to use them
    covers: Mapping[Path, Mount] = field(default_factory=dict)  # over ebrig's own folders in those mounts
    slurm_variables: Mapping[str, str] = field(default_factory=dict)  # for the requested builds
    declared_arch: str | None = None  # to plan for, on another one

    @property
    def arch(self) -> str:
        return self.declared_arch or self.facts.arch

    @property
    def home(self) -> str:
        """What HOME stands for in an easyconfig."""
        return os.path.normpath(self.variables.get("HOME") or os.path.expanduser("~"))

    @property
    def stack_at_prefix(self) -> Path | None:
        return next((stack for stack in self.options.stack if str(stack) == self.options.prefix), None)

    @property
    def stack_module_paths(self) -> list[Path]:
        paths = (stack / folder for stack in self.options.stack for folder in self.options.stack_module_path)
        return [path for path in paths if path.is_dir()]

    @property
    def most_cores(self) -> int | None:
        """That one build would use."""
        return None if self.easybuild.startswith("4.") else _MOST_CORES_IN_5

    def on_host(self, path: str) -> Path | None:
        return on_host(path, self.inputs, self.shipped, self.options.mount)

    def plan(
        self, request: Mapping[str, Any], robot_paths: Sequence[str], words: Sequence[str], prefix: Path
    ) -> Task:
        """`request` has the instructions that say what to plan."""
        instructions = {
            **request,
            "task": "plan",
            "arguments": self._arguments_without_installing(robot_paths, words),
            "stack_module_paths": list(map(str, self.stack_module_paths)),
            "lasting_folders": [layout.INPUTS, layout.SHIPPED],
            "generated": _in_work(layout.GENERATED),
        }
        return self.with_all_inputs(instructions, [self._unused_prefix(prefix)])

    def download(self, node: PlannedNode, names: Sequence[str], prefix: Path) -> Task:
        words = self._arguments_without_installing(node.robot_paths, node.arguments)
        instructions = {"task": "download", "arguments": words, "easyconfig": node.path, "names": names}
        return self.with_all_inputs(instructions, [self._unused_prefix(prefix)])

    def command_line(self, node: PlannedNode) -> list[str]:
        own = [*self._own_arguments(node.robot_paths), "--rebuild", *(["--hidden"] if node.hidden else [])]
        own += [f"--use-ccache={layout.CCACHE}"] * node.uses_ccache
        return ["eb", node.path, *own, *node.arguments]

    def build(
        self,
        node: PlannedNode,
        command: Sequence[str],
        environment: Mapping[str, str],
        mounts: Sequence[Mount],
        may_download_config_guess: bool,
        resumes: bool,
    ) -> Task:
        """It sees only what it is given here, and the agent."""
        chosen = {argument.name for argument in arguments.parse(node.arguments)}
        is_varied = self.options.is_varied and node.requested
        instructions = {
            "task": "build",
            "is_varied": is_varied,
            "home": self.home if node.names_home else None,
            "arguments": command,
            "reducing_options": arguments.REDUCING,
            "listed_files": [each.name for each in node.own_files.values()] if self.options.sources else None,
            "answers": f"{layout.FILES}/{layout.ANSWER}",
            "withheld_easyblocks": node.withheld_easyblocks,
            "failed_output": _in_work(layout.FAILED_OUTPUT),
            "shell_script": _in_work(layout.SHELL_SCRIPT),
            "checkpoint": _in_work(layout.CHECKPOINT),
            "resumes": resumes,
            "source_list": _in_work(layout.SOURCE_LIST),
            "own_module": _in_work(layout.OWN_MODULE),
            "ccache": layout.CCACHE if node.uses_ccache else None,
            "share": f"{layout.SHARES}/{node.name}" if chosen.isdisjoint(_CHOOSING_CORES) else None,
            "may_download_config_guess": may_download_config_guess and not self.options.offline,
        }
        task = self._task(instructions, mounts, environment, self.gpus_for(node))
        if is_varied:
            task = replace(task, environment={**environment, "TZ": layout.VARIED_TIME_ZONE})
        if node.requested and self.options.slurm_env:  # it is to reach the other nodes of its job
            return replace(task, is_in_a_job=True)
        hostname = layout.VARIED_HOST_NAME if is_varied else layout.HOST_NAME
        return replace(task, hostname=hostname, user_name=environment.get("USER") or USER_NAME)

    def utility(self, node: PlannedNode, mounts: Sequence[Mount]) -> Task:
        """It works on a copy of the easyconfig, which it leaves in the folder for generated ones."""
        instructions = {
            "task": "utility",
            "arguments": [*self.command_line(node)[1:], "--ignore-osdeps", "--disable-trace"],
            "generated": _in_work(layout.GENERATED),
            "tools": layout.TOOLS,
            "may_download_config_guess": False,
        }
        return replace(self.with_all_inputs(instructions, mounts), groups=groups_of([node]))

    def gpus_for(self, node: PlannedNode) -> GpuRequest | None:
        """Other builds see none, so that they are the same with and without GPUs."""
        is_for_free = node.requested and self.options.executor == "local"  # a job would wait for them
        return self.gpus if node.uses_gpus or (is_for_free and self.options.demanded_gpus) else None

    def probe_image(self) -> Task:
        return self.with_all_inputs({"task": "image"}, [])

    def probe_gpus(self) -> Task:
        return self.with_all_inputs({"task": "gpus"}, [], self.gpus)

    def probe_urls(self, groups: Sequence[Sequence[str]]) -> Task:
        return self.with_all_inputs({"task": "urls", "groups": groups}, [])

    def with_all_inputs(
        self, instructions: Mapping[str, Any], mounts: Sequence[Mount], gpus: GpuRequest | None = None
    ) -> Task:
        """For a task that gives no verdict on a build."""
        inputs = [
            Mount(self.inputs, layout.INPUTS),
            *([Mount(self.shipped, layout.SHIPPED)] if self.shipped else []),
        ]
        given = self.mounts_at({*(mount.target for mount in self.user_mounts), *map(str, self.options.stack)})
        environment = self.environment() | self.module_path([])
        return self._task({**instructions, "home": self.home}, [*inputs, *given, *mounts], environment, gpus)

    def mounts_at(self, targets: Collection[str]) -> list[Mount]:
        """Those of the user's mounts and stacks."""
        mounts = [mount for mount in self.user_mounts if mount.target in targets]
        mounts += [cover for folder, cover in self.covers.items() if folder.is_dir()]
        # A stack may have been built under the name that its links lead to.
        stacks = [stack for stack in self.options.stack if str(stack) in targets]
        places = dict.fromkeys(place for stack in stacks for place in (stack, stack.resolve()))
        return mounts + [Mount(place, str(place)) for place in places if str(place) != self.options.prefix]

    def environment(self) -> dict[str, str]:
        return {**self.own_variables(), **self.variables}

    def module_path(self, own_folders: Sequence[str]) -> dict[str, str]:
        if not (roots := self.stack_module_paths):
            return {}
        # In a hierarchy, a stack's compiler brings only the stack's own modules into view.
        own = [f"{self.options.prefix}/{folder}" for folder in own_folders]
        paths = [*own, *(str(path) for root in roots for path in (root, root / "Core") if path.is_dir())]
        paths += filter(None, [self.variables.get("MODULEPATH")])
        return {"MODULEPATH": os.pathsep.join(dict.fromkeys(paths))}

    def _task(
        self,
        instructions: Mapping[str, Any],
        mounts: Sequence[Mount],
        environment: Mapping[str, str],
        gpus: GpuRequest | None,
    ) -> Task:
        common = {"unrecorded_variables": self.unrecorded, "declared_arch": self.declared_arch}
        return Task(
            {**instructions, **common, "gpus": gpus and gpus.vendor},
            [Mount(self.runtime, layout.RUNTIME), *mounts],
            [self.facts.python_path],
            gpus=gpus,
            needs_root=self.needs_root,
            network="none" if self.options.offline else self.options.network,
            environment=environment,
        )

    def _unused_prefix(self, empty: Path) -> Mount:
        return Mount(self.stack_at_prefix or empty, self.options.prefix, writable=not self.stack_at_prefix)

    def _arguments_without_installing(self, robot_paths: Sequence[str], words: Sequence[str]) -> list[str]:
        elsewhere = [f"--installpath={_in_work('prefix')}"] if self.stack_at_prefix else []
        return [*self._own_arguments(robot_paths), *elsewhere, *words]

    def own_variables(self) -> dict[str, str]:
        variables = {
            "LANG": self.facts.locale,
            "SHELL": "/bin/bash",
            "SOURCE_DATE_EPOCH": str(layout.SOURCE_DATE_EPOCH),
            "TZ": "UTC",  # Apptainer would bring the host's
            "PYTHONHASHSEED": "0",  # the order of a set is the same in every build
            # What the eb script would have set.
            "EB_SCRIPT_PATH": f"{layout.LIBRARY}/eb",
            "FANCYLOGGER_IGNORE_MPI4PY": "1",
            **_qemu_variables(self.qemu_model),
            **mpi.FOR_A_SHARED_HOST,
        }
        if tool := self.facts.modules_tool:
            variables[tool.variable] = tool.path
        # As root, tar would try to give the files to the archive's owners.
        return variables | {"TAR_OPTIONS": "--no-same-owner"}

    def _own_arguments(self, robot_paths: Sequence[str]) -> list[str]:
        # The first source path must be writable, even when nothing is missing.
        sources = [_in_work(layout.DOWNLOADS), f"{layout.FILES}/{layout.SOURCES}", layout.KEPT_SOURCES]
        words = [
            f"--installpath={self.options.prefix}",
            f"--buildpath={_in_work(layout.BUILD)}",
            f"--locks-dir={_in_work('locks')}",
            f"--sourcepath={os.pathsep.join(sources)}",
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
