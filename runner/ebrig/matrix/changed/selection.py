"""From the files that a change touches to the easyconfigs that a matrix then builds."""

import os
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from ebrig.core.errors import HostError, UsageError
from ebrig.core.host import machine
from ebrig.core.plan import Decision
from ebrig.core.process import Watch, Watchdog
from ebrig.core.progress import Progress
from ebrig.core.report import Finding
from ebrig.core.request import BuildRequest
from ebrig.easybuild import releases
from ebrig.matrix.cell import MatrixRequest
from ebrig.matrix.changed import asking, repository
from ebrig.matrix.changed.goals import Goal, goals_of, option_files, shared_paths
from ebrig.matrix.changed.mentions import Mentions, may_name
from ebrig.matrix.changed.repository import Change
from ebrig.matrix.expansion import Matrix

_ARCHIVES = (".patch", ".diff", ".tar", ".gz", ".tgz", ".bz2", ".xz", ".zip", ".whl")
_UNCHANGED = Decision(runs=False, reason="none of its inputs has changed", shortcut="changed")


def narrowed(request: MatrixRequest, progress: Progress, only_whether: bool = False) -> MatrixRequest:
    """With `only_whether`, the result need only tell whether anything is affected."""
    if request.changed is None:
        if request.dependants:
            raise UsageError("--dependants needs --changed.", "Add --changed REF.")
        return request
    selected = [
        goal for goal, decision in decisions(request, progress, only_whether).items() if decision.runs
    ]
    entries = {goal.name for goal in selected if goal.easystack}
    files = {
        str(goal.easystack or goal.file or goal.name)
        for goal in selected
        if goal.easystack or goal.name not in entries
    }
    flags = request.flags | ({"easystack_entry": sorted(entries)} if entries else {})
    return replace(request, easyconfigs=tuple(sorted(files)), flags=flags)


def decisions(request: MatrixRequest, progress: Progress, only_whether: bool = False) -> dict[Goal, Decision]:
    change = repository.since(str(request.changed))
    matrix = Matrix(replace(request, changed=None))
    cells = [cell for cell in matrix.picked(matrix.cells(may_name_nothing=True)) if not cell.obstacle]
    settings = [file.path for file in matrix.settings.files]
    decided: dict[Goal, Decision] = {}
    for alike in _with_one_graph([cell.request for cell in cells]):
        goals = goals_of(alike[0], change, with_whole_repository=not request.easyconfigs)
        selection = _Selection(change, goals, alike, request.dependants, progress)
        reasons = selection.certain(settings)
        if not (only_whether and reasons):
            reasons |= selection.planned([goal for goal in selection.suspects() if goal not in reasons])
        for goal in goals:
            decided[goal] = (
                Decision(runs=True, reason=reasons[goal])
                if goal in reasons
                else decided.get(goal, _UNCHANGED)
            )
    return decided


def _with_one_graph(requests: Sequence[BuildRequest]) -> list[list[BuildRequest]]:
    """The OS does not shape a graph, so any image that this host can make will do."""
    groups: dict[object, list[BuildRequest]] = defaultdict(list)
    for request in requests:
        # This host may lack the secrets of the builds.
        env = tuple(entry for entry in request.options.env if "=" in entry or entry in os.environ)
        request = request.with_options(gpus="none", out=None, push=False, timeout=None, env=env, reuse=False)
        options = request.options
        shape = options.easybuild, options.arch, options.robot_path, options.sources, options.stack
        groups[(*shape, request.easyconfigs, request.eb_args)].append(request)
    here = machine.os_release().get("ID", "")
    return [
        sorted(group, key=lambda each: not str(each.options.os).startswith(here)) for group in groups.values()
    ]


@dataclass
class _Selection:
    """Among the goals of cells that have one graph. Each selected goal comes with the reason."""

    change: Change
    goals: Sequence[Goal]
    requests: Sequence[BuildRequest]
    with_dependants: bool
    progress: Progress

    def __post_init__(self) -> None:
        self._option_files = cache(
            lambda words, stack: option_files(words, stack, self._options, self.change)
        )
        self._options = self.requests[0].options

    def certain(self, settings: Sequence[Path]) -> dict[Goal, str]:
        """Every action lists its easyconfig, its hooks and what all share, so these need no planning."""
        change, searched = self.change, [*self._options.robot_path, *self._options.sources]
        shared = [path for path in settings if change.has(path, as_code=True)]
        shared += filter(
            change.has_within, {path for each in self.requests for path in shared_paths(each.options)}
        )
        submodules = replace(change, touched=set(filter(Path.is_dir, change.touched)))
        shared += filter(submodules.has_within, searched)
        beside = defaultdict(list)
        for path in (path for path in change.touched if path.suffix in _ARCHIVES):
            beside[path.parent].append(path)

        def changed_files(goal: Goal) -> Iterator[Path]:
            if goal.file and change.has(goal.file, as_code=True):
                yield goal.file
            if goal.file and beside:  # that is where EasyBuild looks first
                names = beside.get(goal.file.parent, ())
                yield from (path for path in names if os.fsencode(f"'{path.name}'") in goal.file.read_bytes())
            if goal.easystack and goal.is_new_entry:
                yield goal.easystack
            if not goal.is_extra:
                yield from shared
                for path, option in self._option_files(goal.words, goal.easystack).items():
                    if change.has(path, as_code=True) and (
                        option != "include-easyblocks" or not path.exists()
                    ):
                        yield path

        return {
            goal: f"{first.name} has changed"
            for goal in self.goals
            if (first := next(changed_files(goal), None))
        }

    def suspects(self) -> list[Goal]:
        change, stacks = self.change, {goal.easystack for goal in self.goals}
        others = [path for path in change.touched if path.suffix != ".eb" and path not in stacks]
        seeds = {path for path in change.edited if path.suffix == ".eb"}
        # What is built for itself is not tested through its dependants, unless that is asked for.
        tested = set() if self.with_dependants else {goal.file for goal in self.goals}
        if not others and seeds <= tested:
            return []
        is_repository = len(self.goals) == len(change.easyconfigs) and all(goal.file for goal in self.goals)
        mentions = Mentions(change.easyconfigs)
        seeds |= {path for file in others for path in mentions.of_file(file)}
        # The way from a goal to a change may lead through an easyconfig that EasyBuild ships.
        archives = [
            f for f in others if f.suffix in _ARCHIVES or any(map(f.is_relative_to, self._options.sources))
        ]
        if (is_deep := self.with_dependants or not is_repository) and (archives or seeds - tested):
            mentions = Mentions({*change.easyconfigs, *self._other_easyconfigs()})
            seeds |= {path for file in archives for path in mentions.of_file(file)}
        texts = [change.old_texts.get(path, b"") for path in seeds - tested]
        texts += [path.read_bytes() for path in seeds - tested if path.is_file()]
        names = {path.name for path in seeds | mentions.of_software(texts, is_deep)}
        is_in_doubt = cache(lambda words, stack: self._options_may_use(words, stack, others))
        return [
            goal
            for goal in self.goals
            if os.path.basename(goal.name) in names
            or (not goal.is_extra and is_in_doubt(goal.words, goal.easystack))
        ]

    def planned(self, suspects: Sequence[Goal]) -> dict[Goal, str]:
        if not suspects:
            return {}
        self.progress.phase("Asking EasyBuild what the change affects")
        tested = set() if self.with_dependants else {goal.name for goal in self.goals}
        for request in self.requests:
            try:
                return asking.affected(suspects, tested, request, self.change, self.progress)
            except (HostError, UsageError) as error:
                fault = error
        if self.with_dependants:
            raise fault
        message = f"EasyBuild could not be asked what the change affects: {fault.message}"
        self.progress.warning(
            Finding(kind=fault.kind, message=message, advice="All that it may affect is selected.")
        )
        return dict.fromkeys(suspects, "it may be affected")

    def _options_may_use(self, words: tuple[str, ...], stack: Path | None, files: Sequence[Path]) -> bool:
        """Any easyconfig may use an included easyblock, and hooks or --try-amend may give it a patch."""
        code = list(filter(Path.is_file, self._option_files(words, stack)))
        texts = [os.fsencode(" ".join(words)), *(path.read_bytes() for path in code)]
        named = (file.name for file in files if file.suffix != ".py" and words)
        return any(self.change.has(path, as_code=True) for path in code) or any(
            may_name(text.lower(), name) for name in named for text in texts
        )

    def _other_easyconfigs(self) -> Iterator[Path]:
        shipped = None
        with suppress(*[HostError] * (not self.with_dependants)):
            watch = Watch(self.progress.log, Watchdog().check)
            shipped = releases.obtain(self._options, self.progress, watch).easyconfigs
        return (
            path for folder in [*self._options.robot_path, shipped] if folder for path in folder.rglob("*.eb")
        )
