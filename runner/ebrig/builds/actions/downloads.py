"""Sources and patches without a checksum. An address may give another file tomorrow, so each run asks it."""

from collections.abc import Callable, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path

from ebrig.builds.actions.missing_files import reachable_urls
from ebrig.builds.plan.own_files import at_hand, place_of
from ebrig.builds.resolve.step import Target
from ebrig.builds.workspace import Workspace
from ebrig.cache.sources import SourceCache
from ebrig.core.files.hashing import file_digest
from ebrig.core.files.publishing import scratch_folder
from ebrig.core.files.trees import link_or_copy, regular_files
from ebrig.core.plan import UNKNOWN, KeyedNode, NamedFile, PlannedNode
from ebrig.core.report import Finding
from ebrig.core.text import at_most
from ebrig.easybuild import arguments, layout
from ebrig.easybuild.events import AgentEvents
from ebrig.easybuild.tasks import AgentTasks

LOG_NAME = "download"
_NEW = "new"  # the folder of what this run has downloaded


def with_downloads(node: KeyedNode, target: Target, is_wanted: Callable[[KeyedNode], bool]) -> KeyedNode:
    """What cannot be had stays unknown. Its build then tries for itself, and is not cached."""
    lacking = [file for file in dict.fromkeys(node.files) if _is_unknown(node, file)]
    if not lacking or node.stack or node.problem:
        return node
    options, workspace = target.tasks.options, target.agent.workspace
    since = options.fetched_since
    for file in lacking:
        if kept := SourceCache(workspace.cache.directory).without_checksum(node, file):
            time = kept.stat().st_mtime
            if since is not None and time >= since:
                node = _with_file(node, target.tasks, file, kept, place_of(file))
            elif options.offline and not options.no_cache:
                node = _with_file(
                    node, target.tasks, file, kept, place_of(file), datetime.fromtimestamp(time, UTC)
                )
    lacking = [file for file in lacking if file.urls and file.is_certain and _is_unknown(node, file)]
    # Without its source dependencies, such as git-lfs, a clone may pass and yet hold something else.
    lacking = [file for file in lacking if not (file.is_from_git and node.source_dependencies)]
    if lacking and not options.offline and arguments.fetches_to_build(node.arguments) and is_wanted(node):
        node = _download(node, lacking, target)
        if since is not None:  # the jobs and cells of this command are to get the same
            keep(node, target.tasks, workspace, target.agent.monitor.watchdog.check_signals)
    return node


def keep(node: PlannedNode, tasks: AgentTasks, workspace: Workspace, tick: Callable[[], None]) -> None:
    """For a later run that is --offline."""
    folder = tasks.inputs / layout.DOWNLOADS / node.name / _NEW
    if folder.is_dir() and not workspace.secrets.places_in(folder, tick):
        SourceCache(workspace.cache.directory).keep(node, folder, lambda _: True)


def findings(nodes: Sequence[KeyedNode]) -> Iterator[Finding]:
    dates = {
        each.name: each.downloaded for node in nodes for each in node.own_files.values() if each.downloaded
    }
    if lines := [f"{name} was downloaded on {date:%Y-%m-%d at %H:%M} UTC" for name, date in dates.items()]:
        yield Finding(
            kind="kept-source",
            message=f"{lines[0]}, and has no checksum. That copy is used, because the run is --offline.",
            evidence=at_most(15, lines[1:]),
            advice="Its address may give another file by now. Add a checksum to the easyconfig.",
        )


def _is_unknown(node: PlannedNode, file: NamedFile) -> bool:
    known = node.own_files.get(place_of(file))
    return known.digest == UNKNOWN if known else file.is_guess


def _download(node: KeyedNode, files: Sequence[NamedFile], target: Target) -> KeyedNode:
    reachable = reachable_urls(files, target)
    if not (files := [file for file in files if not file.is_patch or not reachable.isdisjoint(file.urls)]):
        return node
    names = {Path(file.name).name: file for file in files}
    target.agent.monitor.progress.phase(
        f"Downloading what has no checksum: {', '.join(at_most(3, list(names)))}"
    )
    with scratch_folder(target.agent.workspace.scratch) as scratch:
        (scratch / "prefix").mkdir()
        task = target.tasks.download(node, list(names), scratch / "prefix")
        target.agent.perform(LOG_NAME, task, scratch / "work", record := AgentEvents())
        downloads = scratch / "work" / layout.DOWNLOADS
        for path in regular_files(downloads) if record.ended_well else ():
            place = path.relative_to(downloads)
            for file in (each for each in files if _is_at(each, place)):
                node = _with_file(node, target.tasks, file, path, f"{_NEW}/{place}")
    return node


def _is_at(file: NamedFile, download: Path) -> bool:
    """EasyBuild puts it into LETTER/NAME/, and an extension's that is not from git into extensions/ there."""
    places = [
        place_of(file),
        *[place_of(file.model_copy(update={"is_of_extension": False}))] * file.is_from_git,
    ]
    return "/".join([layout.SOURCES, *download.parts[1:]]) in places


def _with_file(
    node: KeyedNode,
    tasks: AgentTasks,
    file: NamedFile,
    path: Path,
    place: str,
    downloaded: datetime | None = None,
) -> KeyedNode:
    relative = f"{layout.DOWNLOADS}/{node.name}/{place}"
    link_or_copy(path, staged := tasks.inputs / relative)
    given = at_hand(file, staged, file_digest(staged))
    given = given.replace(source=f"{layout.INPUTS}/{relative}", sha256=None, downloaded=downloaded)
    return node.replace(own_files=node.own_files | {place_of(file): given})
