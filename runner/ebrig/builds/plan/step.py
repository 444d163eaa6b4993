"""Having EasyBuild resolve the requested easyconfigs into one graph, in a container."""

import graphlib
import itertools
import json
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath

from ebrig.builds.plan import duplicates, hardware
from ebrig.builds.resolve.easyconfigs import RequestedEasyconfig
from ebrig.builds.resolve.step import Target
from ebrig.builds.run import Run
from ebrig.cache import plans
from ebrig.core.errors import ImageError
from ebrig.core.files.hashing import listing_digest, text_digest
from ebrig.core.host import cpu, machine
from ebrig.core.log import Log
from ebrig.core.plan import BuildPlan, PlannedNode, Problem
from ebrig.core.text import plain_name
from ebrig.easybuild import arguments, layout
from ebrig.easybuild.arguments import Argument
from ebrig.easybuild.events import AgentEvents
from ebrig.easybuild.tasks import Task

LOG_NAME = "plan"
_RESERVED_NAMES = (LOG_NAME, "prepare", "image", "gpus", "urls")


def plan_builds(run: Run, target: Target) -> BuildPlan:
    run.progress.phase("Resolving dependencies")
    plan = Planner(run, target).plan()
    plan = hardware.with_cpu_targets(hardware.with_capabilities(plan, target.gpus), target.tasks)
    run.warn(hardware.cuda_misfits(plan, target.gpus))
    run.warn(duplicates.findings(plan, target.stage, target.easyconfigs))
    return plan


class Planner:
    def __init__(self, run: Run, target: Target) -> None:
        self._run, self._target = run, target
        self._tasks, self._stage = target.tasks, target.stage
        self._nodes: dict[str, PlannedNode] = {}
        self._arguments: dict[str, list[Argument]] = {}

    def plan(self) -> BuildPlan:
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
            for node in _named_only(nodes) if arguments.utility_option_among(map(str, given)) else nodes:
                self._add(node, staged)
        return BuildPlan(nodes=list(self._completed(self._ordered())))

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
        run, stage = self._run, self._stage
        paths = list(dict.fromkeys(map(stage.easyconfig, easyconfigs)))
        work, prefix = run.scratch / f"plan{number}", run.scratch / f"plan{number}-prefix"
        prefix.mkdir()
        words, known = arguments.for_planning(given), list(self._nodes)
        task = self._tasks.plan(paths, words, known, stage.generated(number), prefix, self._reuses(given))
        record, work = self._perform(task, work)
        run.note(planned_with=record.configured or run.provenance.planned_with)
        if record.unfit:
            message, evidence = (
                "EasyBuild cannot use the image's modules tool.",
                record.unfit.splitlines()[-10:],
            )
            raise ImageError(message, "Choose another image or --easybuild.", evidence)
        if not record.ended_well:
            said = record.garbled or (record.ended and record.ended.error)
            problem = Problem(message=said or "\n".join(self._target.agent.last_lines(LOG_NAME, 5)))
            return [PlannedNode(id=path, path=path, requested=True, problem=problem) for path in paths]
        generated = [stage.generated(number)] if stage.add_generated(number, work / layout.GENERATED) else []
        earlier = [path for node in self._nodes.values() for path in node.robot_paths]
        robot_paths = list(dict.fromkeys([*generated, *self._tasks.robot_paths, *earlier]))
        return [PlannedNode(**dict(node), robot_paths=robot_paths) for node in record.nodes]

    def _reuses(self, given: Sequence[Argument]) -> bool:
        """Not under an option whose purpose is other than an installation."""
        words = list(map(str, given))
        installs = not (arguments.utility_option_among(words) or arguments.only_fetch(words))
        return self._run.options.reuse and installs and arguments.without(words, arguments.HALTING) == words

    def _perform(self, task: Task, work: Path) -> tuple[AgentEvents, Path]:
        """Or take the answer that the same inputs had before. With it, the folder of what it wrote."""
        run, agent = self._run, self._target.agent
        instructions = json.dumps([task.instructions, task.environment], sort_keys=True)
        key = text_digest(instructions, self._stage.digest_of_all(), self._environment_digest)
        if not run.options.no_cache and (kept := plans.find(run.cache.directory, key)):
            events = (kept / layout.EVENTS).read_bytes()
            if (record := AgentEvents.of(events.splitlines())).ended_well:
                with Log(run.directory.events(LOG_NAME), run.secrets) as copy:
                    copy.write(events)
                with Log(run.directory.log(LOG_NAME), run.secrets) as log:
                    log.write(b"Nothing has changed since this was last planned. The log from then:\n")
                    log.write((kept / plans.LOG).read_bytes())
                return record, kept
        agent.perform(LOG_NAME, task, work, record := AgentEvents())
        if record.ended_well:
            plans.keep(
                run.cache.directory, key, work, "\n".join([*agent.last_lines(LOG_NAME, 200), ""]), run.secrets
            )
        return record, work

    @cached_property
    def _environment_digest(self) -> str:
        """Of what planning can see, besides its arguments and the staged inputs."""
        release, tasks = self._target.release, self._tasks
        folders = [
            *[release.easyconfigs] * tasks.options.easybuild.startswith("/"),
            *tasks.stack_module_paths,
        ]
        seen = [
            json.dumps(self._target.shared_inputs),
            tasks.runtime.name,
            str(cpu.model()),
            str(machine.cores()),
        ]
        return text_digest(*seen, *release.commits, *map(listing_digest, filter(None, folders)))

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
        taken = set(_RESERVED_NAMES)
        for node in nodes:
            self._stage.add_files_of(node)
            origin, given = self._stage.origin(node.path), self._arguments[node.id]
            easyconfig = (origin or PurePosixPath(node.path)).name
            # One from a pull request or from standard input was written by ebrig itself.
            is_users = origin and not any(
                map(origin.is_relative_to, (self._run.scratch, self._run.directory.path))
            )
            stacks = [
                str(s) for s in self._run.options.stack if (node.stack_module or "").startswith(f"{s}/")
            ]
            stem = plain_name(easyconfig.removesuffix(".eb"))
            names = itertools.chain([stem], (f"{stem}-{copy}" for copy in itertools.count(2)))
            taken.add(name := next(name for name in names if name not in taken))
            words = arguments.for_build(given, node.requested, node.id in needed)
            yield node.replace(
                easyconfig=easyconfig,
                name=name,
                origin=str(origin) if is_users else None,
                sha256=self._stage.digest(node.path),
                stack=stacks[0] if stacks and (self._reuses(given) or not node.requested) else None,
                may_come_from_cache=self._reuses(given),
                asked_with=arguments.for_build(given, requested=True, needed_by_others=False),
                arguments=words,
                is_reusable=words == arguments.for_build(given, False, node.id in needed),
            )


def _named_only(nodes: Sequence[PlannedNode]) -> list[PlannedNode]:
    """For an option that builds nothing, and so needs no dependency, OS package or licence."""
    unneeded: dict[str, list[str]] = {
        name: [] for name in ("dependencies", "build_dependencies", "os_packages", "eulas")
    }
    return [
        node.replace(**unneeded, problem=None if node.module else node.problem)
        for node in nodes
        if node.requested
    ]
