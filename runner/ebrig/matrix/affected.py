"""`--changed` and `--dependants`: which easyconfigs need a changed one, according to EasyBuild itself."""

import codecs
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from ebrig.builds.plan.command import planning
from ebrig.builds.plan.step import plan_builds
from ebrig.core.errors import HostError, UsageError
from ebrig.core.files.publishing import scratch_in_cache
from ebrig.core.host import machine
from ebrig.core.plan import BuildPlan
from ebrig.core.process import Watch, Watchdog
from ebrig.core.progress import Progress
from ebrig.core.report import Finding
from ebrig.core.request import BuildRequest
from ebrig.core.settings import cache_directory
from ebrig.easybuild import releases
from ebrig.matrix import changed
from ebrig.matrix.cell import MatrixRequest
from ebrig.matrix.changed import Changes
from ebrig.matrix.expansion import Matrix

_QUOTED = re.compile(rb"""['"]([\w.+-]+)(?=['"])""")
_NAME = re.compile(rb"""^name\s*=\s*['"]([\w.+-]+)""", re.MULTILINE)


def narrowed(request: MatrixRequest, progress: Progress, only_whether: bool = False) -> MatrixRequest:
    """With `only_whether`, the result need only tell whether anything is affected."""
    if request.changed is None:
        if request.dependants:
            raise UsageError("--dependants needs --changed.", "Add --changed REF.")
        return request
    changes = changed.since(request.changed, [Path(name) for name in request.easyconfigs])
    found = set(changes.edited)
    if not (only_whether and found & changes.in_scope):
        found |= _needing(changes, request, progress)
    return replace(request, easyconfigs=tuple(map(str, sorted(found & changes.in_scope))))


def _needing(changes: Changes, request: MatrixRequest, progress: Progress) -> set[Path]:
    suspects, found = changes.may_need_the_deleted(), set[Path]()
    if not (suspects & changes.in_scope or (request.dependants and (changes.edited or changes.deleted))):
        return found
    for alike in _requests_with_one_graph(changes, request):
        for number, build in enumerate(alike, 1):
            try:
                found |= _according_to(build, changes, suspects, request.dependants, progress)
                break
            except (HostError, UsageError) as error:
                if number == len(alike) and request.dependants:
                    raise
                if number == len(alike):
                    message = f"EasyBuild could not be asked what needed the deleted files: {error.message}"
                    progress.warning(
                        Finding(kind=error.kind, message=message, advice="All that may have are selected.")
                    )
                    found |= suspects
    return found


def _requests_with_one_graph(changes: Changes, request: MatrixRequest) -> list[list[BuildRequest]]:
    """The OS does not shape a graph, so any image that this host can make will do."""
    matrix = Matrix(replace(request, easyconfigs=tuple(map(str, changes.easyconfigs))))
    groups: dict[object, list[BuildRequest]] = defaultdict(list)
    for cell in matrix.picked(matrix.cells()):
        # This host may lack the secrets of the builds.
        env = tuple(entry for entry in cell.request.options.env if "=" in entry or entry in os.environ)
        build = cell.request.with_options(gpus=None, out=None, push=False, timeout=None, env=env)
        options = build.options
        if not cell.obstacle:
            groups[options.easybuild, options.arch, options.robot_path, build.eb_args].append(build)
    here = machine.os_release().get("ID", "")
    return [
        sorted(group, key=lambda each: not str(each.options.os).startswith(here)) for group in groups.values()
    ]


def _according_to(
    request: BuildRequest, changes: Changes, suspects: set[Path], with_dependants: bool, progress: Progress
) -> set[Path]:
    candidates = (
        suspects | set(_may_depend(changes, request, progress) if with_dependants else ())
    ) & changes.in_scope
    if not candidates - changes.edited:
        return set()
    progress.phase("Asking EasyBuild what depends on the change")
    with scratch_in_cache(cache_directory(request.options)) as restored:
        for name, text in changes.deleted.items():
            (restored / name).write_bytes(text)
        # An empty file is refused, and is itself among the edited ones.
        names = tuple(str(path) for path in sorted(candidates | changes.edited) if path.read_bytes().strip())
        request = request.replace(easyconfigs=names).with_options(
            robot_path=(*request.options.robot_path, restored)
        )
        with planning(request, progress) as here:
            plan = plan_builds(here.run, here.target)
    if not any(node.module for node in plan.nodes):
        said = [line for node in plan.nodes[:1] if node.problem for line in node.problem.message.splitlines()]
        raise HostError("EasyBuild could not resolve the repository's easyconfigs.", evidence=said[-5:])
    return candidates & _affected_in(plan, changes, suspects, with_dependants)


def _affected_in(plan: BuildPlan, changes: Changes, suspects: set[Path], with_dependants: bool) -> set[Path]:
    files = {node.id: Path(node.origin).resolve() for node in plan.nodes if node.origin}
    gone = {node.id for node in plan.nodes if node.easyconfig in changes.deleted}
    ids = {node.id for node in plan.nodes if not gone.isdisjoint(node.dependencies)}
    # Of one that EasyBuild cannot read, only the text tells.
    ids |= {node.id for node in plan.nodes if not node.module and files.get(node.id) in suspects}
    if with_dependants:
        edited = {path.resolve() for path in changes.edited}
        ids = plan.with_dependants(lambda node: node.id in ids or files.get(node.id) in edited)
    affected = {files[name] for name in ids if name in files}
    return {path for path in changes.easyconfigs if path.resolve() in affected}


def _may_depend(changes: Changes, request: BuildRequest, progress: Progress) -> Iterator[Path]:
    """Those that name changed software, directly or through others. Planning all would take minutes."""
    options = request.options
    shipped = releases.obtain(options, progress, Watch(progress.log, Watchdog().check)).easyconfigs
    others = [path for folder in [shipped, *options.robot_path] if folder for path in folder.rglob("*.eb")]
    users: dict[bytes, set[Path]] = defaultdict(set)
    names: dict[Path, list[bytes]] = {}
    for path in filter(Path.is_file, {*changes.easyconfigs, *others}):
        names[path] = _NAME.findall(text := path.read_bytes().removeprefix(codecs.BOM_UTF8))
        for word in _QUOTED.findall(text):
            users[word].add(path)
    pending = [name for path in changes.edited for name in names[path]]
    pending += [name for text in changes.deleted.values() for name in _NAME.findall(text)]
    while pending:
        for path in users.pop(pending.pop(), ()):
            pending += names[path]
            yield path
