"""Planning the goals that a change may affect, to see whether their actions list a changed file."""

from collections.abc import Collection, Sequence
from pathlib import Path

from ebrig.builds.plan.step import plan_builds
from ebrig.builds.plan_only import planning
from ebrig.builds.resolve.staging import StagedInputs
from ebrig.core.errors import HostError
from ebrig.core.files.publishing import scratch_in_cache
from ebrig.core.plan import PlannedNode
from ebrig.core.progress import Progress
from ebrig.core.request import BuildRequest
from ebrig.core.settings import cache_directory
from ebrig.easybuild import arguments
from ebrig.matrix.changed.goals import Goal
from ebrig.matrix.changed.repository import Change, collections_of


def affected(
    suspects: Sequence[Goal],
    tested: Collection[str],
    request: BuildRequest,
    change: Change,
    progress: Progress,
) -> dict[Goal, str]:
    """With the reason for each. A change in one of the `tested` easyconfigs does not reach its dependants."""
    edited = [path for path in change.edited if path.suffix == ".eb"]
    with scratch_in_cache(cache_directory(request.options)) as restored:
        for path in (path for path in edited if not path.exists()):  # the graph then shows what needed it
            (restored / path.name).write_bytes(change.old_texts.get(path, b""))
        with planning(_request_for(suspects, edited, request, restored), progress) as here:
            target = here.run.resolver.resolve(here.declared_arch)
            plan = plan_builds(target, here.run.provenance)
            own = {node.id: _own_change(node, target.stage, change, edited, restored) for node in plan.nodes}
    if not any(node.module for node in plan.nodes):
        said = [line for node in plan.nodes[:1] if node.problem for line in node.problem.message.splitlines()]
        raise HostError("EasyBuild could not resolve the repository's easyconfigs.", evidence=said[-5:])
    reasons, passed_on = {}, dict[str, str]()
    for node in plan.nodes:
        if reason := own[node.id] or next(filter(None, map(passed_on.get, node.dependencies)), None):
            reasons[node.easyconfig] = reason
            passed_on |= {} if node.easyconfig in tested else {node.id: reason}
    return {goal: reasons[name] for goal in suspects if (name := Path(goal.name).name) in reasons}


def _request_for(
    suspects: Sequence[Goal], edited: Sequence[Path], request: BuildRequest, first: Path
) -> BuildRequest:
    files = [goal.file for goal in suspects if goal.file and not goal.easystack]
    files += [path for path in edited if path.exists()] * bool(files)
    searched = [
        first,
        *(request.options.robot_path or collections_of(files)),
        *(file.parent for file in files),
    ]
    return request.replace(
        easyconfigs=tuple(dict.fromkeys(str(goal.easystack or goal.file or goal.name) for goal in suspects)),
        eb_args=tuple(str(each) for each in arguments.parse(request.eb_args) if each.name != "easystack"),
    ).with_options(
        robot_path=tuple(dict.fromkeys(searched)),
        easystack_entry=tuple(goal.name for goal in suspects if goal.easystack),
    )


def _own_change(
    node: PlannedNode, stage: StagedInputs, change: Change, edited: Sequence[Path], restored: Path
) -> str | None:
    for given in node.own_files.values():
        origin = stage.origin(given.source or "") or stage.on_host(given.source or "")
        is_code = given.kind in ("easyconfig", "easyblock", "hooks")
        if origin and (origin.is_relative_to(restored) or change.has(origin, as_code=is_code)):
            return f"{given.name} has changed"
        if not is_code and Path(given.name).name in change.deleted_names:
            return f"{given.name} was deleted"
    if node.problem and not node.module:
        return "it cannot be read"
    # As when a dependency has got another versionsuffix.
    software = {path.name.partition("-")[0] for path in edited}
    missing = node.problem.missing if node.problem else []
    return next((f"{name} is missing" for name in missing if name.partition("-")[0] in software), None)
