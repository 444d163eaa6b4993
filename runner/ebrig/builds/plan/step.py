"""Having EasyBuild resolve the requested easyconfigs into one graph, in a container."""

import graphlib
import itertools
import json
import tempfile
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path, PurePosixPath

from ebrig.builds import unkeyed
from ebrig.builds.plan import duplicates, hardware
from ebrig.builds.plan.own_files import OwnFiles
from ebrig.builds.resolve.easyconfigs import RequestedEasyconfig
from ebrig.builds.resolve.provenance import Provenance
from ebrig.builds.resolve.step import Target
from ebrig.builds.stacks import outdated
from ebrig.cache import plans
from ebrig.core.errors import ImageError
from ebrig.core.files.contents import content_digest
from ebrig.core.files.hashing import text_digest
from ebrig.core.host import cpu, groups, machine
from ebrig.core.log import Log
from ebrig.core.plan import BuildPlan, PlannedNode, Problem
from ebrig.core.text import plain_name
from ebrig.easybuild import arguments, layout
from ebrig.easybuild.arguments import Argument
from ebrig.easybuild.events import AgentEvents
from ebrig.easybuild.tasks import Task

LOG_NAME = "plan"
_RESERVED_NAMES = (LOG_NAME, "prepare", "image", "gpus", "urls", "download")


def plan_builds(target: Target, known: Provenance) -> BuildPlan:
    planner = Planner(target, known)
    plan = planner.plan()
    if target.tasks.options.reuse and target.tasks.options.stack:
        plan = planner.narrowed(outdated.reasons(plan, target.stage, target.stacks))
    plan = hardware.with_cpu_targets(hardware.with_gpu_users(plan), target.tasks)
    target.agent.monitor.warn(duplicates.findings(plan, target.stage, planner.files, target.easyconfigs))
    return plan


class Planner:
    def __init__(self, target: Target, known: Provenance) -> None:
        self._target, self._known = target, known
        self._workspace, self._tick = target.agent.workspace, target.agent.monitor.watchdog.check
        self._tasks, self._stage = target.tasks, target.stage
        self.files = OwnFiles(
            target.stage, target.tasks.options, known.request.pins, target.release.easyblocks, self._tick
        )
        self._nodes: dict[str, PlannedNode] = {}
        self._arguments: dict[str, list[Argument]] = {}

    def plan(self) -> BuildPlan:
        """Under --reuse, what a stack has is there with its files and its dependencies, to be compared."""
        self._target.agent.monitor.progress.phase("Resolving dependencies")
        # The entries of an easystack may each have options, and one container can have only one set.
        groups: dict[tuple[Argument, ...], list[RequestedEasyconfig]] = {}
        for each in self._target.easyconfigs:
            if each.path or each.shipped:
                groups.setdefault(each.arguments, []).append(each)
            else:
                message = f"There is no {each.name} here, nor in this EasyBuild."
                problem = Problem(kind="easybuild-mismatch", message=message, missing=[each.name])
                self._add(PlannedNode(id=each.name, path=each.name, requested=True, problem=problem), [])
        for number, (given, members) in enumerate(groups.items()):
            staged = [*self._of_the_stack(), *(self._stage.argument(argument) for argument in given)]
            nodes = self._resolve(number, staged, members)
            utility = arguments.utility_option_among(map(str, given))
            for node in _named_only(nodes, utility in arguments.INJECTING) if utility else nodes:
                self._add(node, staged)
        return BuildPlan(nodes=list(self._completed(self._ordered())))

    def narrowed(self, outdated: Collection[str]) -> BuildPlan:
        """That plan, with only the `outdated` built again, and without what the rest of a stack needs."""
        for name, node in self._nodes.items():
            if node.stack_module:
                self._nodes[name] = node.replace(stack_module=None) if name in outdated else _installed(node)
        graph = BuildPlan(nodes=self._ordered())
        needed = {node.id for node in graph.dependencies_of(node for node in graph.nodes if node.requested)}
        return BuildPlan(
            nodes=list(self._completed([n for n in graph.nodes if n.requested or n.id in needed]))
        )

    def _of_the_stack(self) -> list[Argument]:
        options = self._tasks.options
        values = {
            "--module-naming-scheme": options.stack_naming_scheme,
            "--module-syntax": options.stack_module_syntax,
            "--hide-deps": ",".join(options.stack_hidden),
        }
        return [Argument(flag, value) for flag, value in values.items() if value and options.stack]

    def _resolve(
        self, number: int, given: list[Argument], easyconfigs: Sequence[RequestedEasyconfig]
    ) -> list[PlannedNode]:
        stage = self._stage
        paths = list(dict.fromkeys(map(stage.easyconfig, easyconfigs)))
        work = Path(tempfile.mkdtemp(prefix="plan", dir=self._workspace.scratch), "work")
        (prefix := work.with_name("prefix")).mkdir()
        request = {
            "easyconfigs": paths,
            "known_modules": list(self._nodes),
            "reuses_stacks": self._reuses(given) and bool(self._tasks.options.stack),
            "generated_later": stage.generated(number),
        }
        task = self._tasks.plan(request, stage.robot_paths, arguments.for_planning(given), prefix)
        record, work = self._perform(task, work)
        self._known.planned_with = record.configured or self._known.planned_with
        if record.unfit:
            message = "EasyBuild cannot use the image's modules tool."
            raise ImageError(message, "Choose another image or --easybuild.", record.unfit.splitlines()[-10:])
        if not record.ended_well:
            said = record.garbled or (record.ended and record.ended.error)
            problem = Problem(message=said or "\n".join(self._target.agent.last_lines(LOG_NAME, 5)))
            return [PlannedNode(id=path, path=path, requested=True, problem=problem) for path in paths]
        generated = [stage.generated(number)] if stage.add_generated(number, work / layout.GENERATED) else []
        earlier = {path: None for node in self._nodes.values() for path in node.robot_paths}
        robot_paths = list(dict.fromkeys([*generated, *stage.robot_paths, *earlier]))
        stage.add_looked_up(record.looked_up)
        return [PlannedNode(**dict(node), robot_paths=robot_paths) for node in record.nodes]

    def _reuses(self, given: Sequence[Argument]) -> bool:
        return self._tasks.options.reuse and arguments.installs(list(map(str, given)))

    def _perform(self, task: Task, work: Path) -> tuple[AgentEvents, Path]:
        """Runs the task, unless its answer is cached. Returns that, and the folder of what it wrote."""
        workspace, agent = self._workspace, self._target.agent
        key = self._key(task)
        if not self._tasks.options.no_cache and (kept := plans.find(workspace.cache.directory, key)):
            events = (kept / layout.EVENTS).read_bytes()
            if (record := AgentEvents.of(events.splitlines())).ended_well:
                with Log(workspace.directory.events(LOG_NAME), workspace.secrets) as copy:
                    copy.write(events)
                with Log(workspace.directory.log(LOG_NAME), workspace.secrets) as log:
                    log.write(b"Nothing has changed since this was last planned. The log from then:\n")
                    log.write((kept / plans.LOG).read_bytes())
                return record, kept
        agent.perform(LOG_NAME, task, work, record := AgentEvents())
        if record.ended_well:
            end_of_log = "\n".join([*agent.last_lines(LOG_NAME, 200), ""])
            plans.keep(workspace.cache.directory, key, work, end_of_log, workspace.secrets)
        return record, work

    def _key(self, task: Task) -> str:
        """Planning has the image, variables and mounts of every action, and sees all easyconfigs."""
        release, tasks, cache = self._target.release, self._tasks, self._workspace.cache.directory
        platform = [tasks.arch, tasks.optarch, tasks.qemu_model, cpu.microarchitecture(), cpu.model()]
        platform += groups.own()  # a hook may ask, and a plan stays on its host
        variables = unkeyed.keyed_variables(task.environment, tasks.options.not_secret)
        mounts = {path: each.digest for path, each in self._target.mounts.items()}
        # A release that ebrig has fetched is never edited.
        folders = [
            *[release.easyconfigs] * tasks.options.easybuild.startswith("/"),
            *tasks.stack_module_paths,
        ]
        return text_digest(
            json.dumps([platform, variables, mounts, task.instructions, tasks.runtime.name, machine.cores()]),
            self._stage.digest_of_all(),
            *release.commits,
            *(content_digest(each, cache, self._tick) for each in folders if each),
        )

    def _add(self, node: PlannedNode, given: list[Argument]) -> None:
        """A request replaces an earlier entry's dependency; two requests for one module are both built."""
        while node.id in self._nodes and self._nodes[node.id].requested:
            node = node.replace(id=node.id + "'")
        self._nodes[node.id] = node
        self._arguments[node.id] = given

    def _ordered(self) -> list[PlannedNode]:
        """Each after its dependencies, and otherwise in the order asked for."""
        self._break_cycles()
        ordered: dict[str, PlannedNode] = {}
        pending = sorted(self._nodes.values(), key=lambda node: not node.requested)[::-1]
        while pending:
            waiting = [self._nodes[name] for name in pending[-1].dependencies if name not in ordered]
            if waiting:
                pending += reversed(waiting)
            else:
                node = pending.pop()
                ordered.setdefault(node.id, node)
        return list(ordered.values())

    def _break_cycles(self) -> None:
        for node in self._nodes.values():
            if lost := [name for name in node.dependencies if name not in self._nodes]:
                self._give_up(node.id, Problem(message=f"Missing dependencies: {', '.join(lost)}"))
        while True:
            try:
                graphlib.TopologicalSorter({n.id: n.dependencies for n in self._nodes.values()}).prepare()
                return
            except graphlib.CycleError as error:
                cycle = error.args[1][::-1]
                message = f"It needs itself: {' -> '.join(cycle)}"
                self._give_up(cycle[0], Problem(kind="easyconfig-error", message=message))

    def _give_up(self, name: str, problem: Problem) -> None:
        self._nodes[name] = self._nodes[name].replace(problem=problem, dependencies=[])

    def _completed(self, nodes: Sequence[PlannedNode]) -> Iterator[PlannedNode]:
        needed = {name for node in nodes for name in node.dependencies}
        tools = {node.id for node in BuildPlan(nodes=nodes).needed_to_fetch(nodes)}
        taken = set(_RESERVED_NAMES)
        for node in nodes:
            origin, given = self._stage.origin(node.path), self._arguments[node.id]
            easyconfig = (origin or PurePosixPath(node.path)).name
            # One from a pull request or from standard input was written by ebrig itself.
            is_users = origin and not any(
                map(origin.is_relative_to, (self._workspace.scratch, self._workspace.directory.path))
            )
            stacks = [
                str(s) for s in self._tasks.options.stack if (node.stack_module or "").startswith(f"{s}/")
            ]
            stem = plain_name(easyconfig.removesuffix(".eb"))
            names = itertools.chain([stem], (f"{stem}-{copy}" for copy in itertools.count(2)))
            taken.add(name := next(name for name in names if name not in taken))
            node = node.replace(
                easyconfig=easyconfig,
                name=name,
                origin=str(origin) if is_users else None,
                sha256=self._stage.digest(node.path),
                stack=stacks[0] if stacks and (self._reuses(given) or not node.requested) else None,
                has_robot=arguments.NO_ROBOT not in map(str, given),
                asked_with=arguments.for_build(given, requested=True, needed_by_others=False),
                arguments=arguments.for_build(given, node.requested, node.id in needed, node.id in tools),
            )
            yield self.files.of(node)


def _installed(node: PlannedNode) -> PlannedNode:
    """As it comes from a stack. A dependency is then the same as in a run that compares nothing."""
    if not node.requested:
        names = node.model_dump(
            include={"id", "module", "software", "version", "stack_module", "robot_paths"}
        )
        return PlannedNode(path=node.usual_name or node.path, **names)
    unneeded: dict[str, list[str]] = {
        name: [] for name in ("dependencies", "build_dependencies", "external_modules", "os_packages")
    }
    return node.replace(**unneeded, module_folder="", problem=None)


def _named_only(nodes: Sequence[PlannedNode], fetches: bool) -> list[PlannedNode]:
    """For an option that builds nothing, and so needs no OS package or licence, and only what `fetches`."""
    unneeded: dict[str, list[str]] = {name: [] for name in ("build_dependencies", "os_packages", "eulas")}
    named = [
        node.replace(
            **unneeded,
            dependencies=node.source_dependencies * fetches,
            problem=None if node.module else node.problem,
        )
        for node in nodes
        if node.requested
    ]
    others = {node.id: node for node in nodes if not node.requested}
    for node in named:  # which grows meanwhile
        named += [others.pop(name) for name in node.dependencies if name in others]
    return named
