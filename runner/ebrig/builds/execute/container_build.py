"""One easyconfig, built in its own container."""

import os
import platform
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

from ebrig.builds.actions import downloads, memberships, os_packages
from ebrig.builds.actions.action import HOST_CPU, Action, changes
from ebrig.builds.actions.factory import ActionFactory
from ebrig.builds.agent import AgentRunner
from ebrig.builds.execute import installed_copy, resuming, utility_options
from ebrig.builds.execute.late_files import LateFiles
from ebrig.builds.execute.outcome import CHANGED_INPUT, Outcome
from ebrig.builds.execute.prefix import Prefix
from ebrig.builds.execute.storing import Storage
from ebrig.builds.execute.verdict import Evidence, judge
from ebrig.builds.finished_run import FinishedRun
from ebrig.builds.image_supply import ImageSupply
from ebrig.builds.monitor import Monitor
from ebrig.builds.resolve import mount_inputs
from ebrig.builds.resolve.gpus import gpus_missing
from ebrig.builds.tree import Tree
from ebrig.builds.unkeyed import Surroundings
from ebrig.builds.workspace import Workspace
from ebrig.cache import compiler
from ebrig.cache.sources import SourceCache
from ebrig.core.container import ContainerExit
from ebrig.core.errors import EbrigError, Interrupted, as_host_error
from ebrig.core.files.publishing import is_nearly_full, is_short_of_room, scratch_folder, write_atomically
from ebrig.core.files.trees import move_tree, remove_tree
from ebrig.core.masking import Secrets
from ebrig.core.plan import KeyedNode
from ebrig.core.process import Watchdog
from ebrig.core.report import Finding, Step
from ebrig.core.run_directory import RunDirectory
from ebrig.easybuild import arguments, layout
from ebrig.easybuild.events import AgentEvents
from ebrig.easybuild.tasks import AgentTasks, Task

_SHARES = "cores"


@dataclass(frozen=True)
class ReadyBuild:
    node: KeyedNode
    dependencies: Sequence[KeyedNode]  # direct or not
    trees: Sequence[Tree]  # of those that are not in a stack
    position: int  # as progress counts, from 1


class _CannotResume(Exception):
    """The agent's reason. Nothing is left of the attempt."""


@dataclass(frozen=True)
class Builder:
    """Builds on this host. Several threads call it at once."""

    agent: AgentRunner
    actions: ActionFactory
    images: ImageSupply
    workspace: Workspace
    monitor: Monitor
    resumed: FinishedRun | None
    started: datetime  # the run

    def give_cores(self, node: KeyedNode, cores: int) -> None:
        """Before its build starts, or while it runs."""
        (folder := self.workspace.scratch / _SHARES).mkdir(exist_ok=True)
        write_atomically(folder / node.name, str(cores))

    def perform(self, build: ReadyBuild) -> Outcome:
        node, workspace, tick = build.node, self.workspace, self.monitor.watchdog.check
        if (planned := node.derived_image) and planned.is_only_offered:
            derived = os_packages.derive(self.images, self.agent, self.actions.tasks, node.added_packages)
            # If the pull failed, the image was made here, perhaps with newer packages than the key says.
            node = node.replace(derived_image=derived)
        agent = self.agent.in_image(node.derived_image.image) if node.derived_image else self.agent
        if arguments.utility_option_among(node.arguments):
            return utility_options.perform(
                node, build.dependencies, build.trees, build.position, agent, self.actions
            )
        if node.decision.shortcut and (earlier := self._storage.from_an_earlier_run(node)):
            return earlier
        if self.resumed and (
            earlier := resuming.what_passed_earlier(self.resumed, node, workspace.directory, tick)
        ):
            return earlier
        with self._compiler_cache(node) as ccache:
            return self._resume_or_build(
                agent, replace(build, node=node.replace(uses_ccache=bool(ccache))), ccache
            )

    @property
    def _storage(self) -> Storage:
        return Storage(self.workspace, self.monitor.watchdog, self.actions.tasks, self.images.in_use)

    def _resume_or_build(self, agent: AgentRunner, build: ReadyBuild, ccache: Path | None) -> Outcome:
        notes = []
        if self.resumed and resuming.is_expected(self.resumed, build.node):
            try:
                if reason := resuming.obstacle(self.resumed, build.node):
                    raise _CannotResume(reason)
                return self._build(agent, build, ccache, resumes=True)
            except _CannotResume as reason:
                notes.append(resuming.started_again(build.node, str(reason)))
                self.monitor.progress.warning(notes[0])
        outcome = self._build(agent, build, ccache, resumes=False)
        outcome.findings += notes
        return outcome

    @contextmanager
    def _compiler_cache(self, node: KeyedNode) -> Iterator[Path | None]:
        if not node.uses_ccache:
            yield None
            return
        # ccache does not notice what -march=native stands for.
        name = "-".join([node.software, node.toolchain, self.images.source.name, node.inputs[HOST_CPU]])
        with compiler.held(self.workspace.cache.directory, name) as folder:
            if not folder:
                message = (
                    f"Another build is using the compiler cache of {node.software}, so this one has none."
                )
                self.monitor.progress.warning(Finding(kind="ccache", message=message))
            yield folder

    def _build(self, agent: AgentRunner, build: ReadyBuild, ccache: Path | None, resumes: bool) -> Outcome:
        workspace, watchdog, tasks = self.workspace, self.monitor.watchdog, self.actions.tasks
        node, action, started = build.node, self.actions.of(build.node), time.monotonic()
        work = agent.work_dir / node.name if agent.work_dir else workspace.directory.work(node.name)
        sources = SourceCache(workspace.cache.directory, tasks.facts.config_guess_sha256)
        # Behind a firewall, each try costs half a minute.
        tried_in_vain = workspace.scratch / "no-config-guess"
        with scratch_folder(workspace.scratch) as scratch:
            # Each is built on the filesystem where it will stay.
            stays_in_run = node.requested or tasks.options.no_cache
            tree = Tree(node, workspace.directory.tree(node.name) if stays_in_run else scratch / "tree")
            if resumes and not (
                self.resumed
                and resuming.copy_earlier_files(self.resumed, node, work, tree.root, watchdog.check)
            ):
                raise _CannotResume("the files of the earlier build could not be copied")
            if node.installed and not resumes:
                installed_copy.put_into(tree, node.installed, workspace.cache, watchdog.check)
            prefix = Prefix(tree, tasks.options.prefix)
            sources.copy_for(node, scratch / "sources")
            _add_config_guess(tasks.options.sources, scratch / "sources")
            around = Surroundings(
                prefix=prefix.assemble(build.trees, tasks.stack_at_prefix if node.sees_stacks else None),
                dependencies=build.dependencies,
                kept_sources=scratch / "sources",
                may_download_config_guess=not tried_in_vain.exists(),
                cores=workspace.scratch / _SHARES,
                ccache=ccache,
                resumes=resumes,
                is_in_the_job=node.requested,
            )
            task = action.container(tasks, node, around, scratch / "files")
            late = LateFiles(tasks.options, scratch / "files")
            disks = [workspace.directory.path, workspace.scratch, agent.work_dir or workspace.scratch]
            nearly_full: set[Path] = set()

            def attend(record: AgentEvents) -> None:
                late.answer(record)
                nearly_full.update(filter(is_nearly_full, disks))  # make deletes what it could not finish

            record, ending = _run_container(agent, tasks, task, build, work, attend)
            sources.note_late_files(node, late.given)
            if resumes and record.cannot_resume:
                remove_tree(work)
                remove_tree(tree.root)
                raise _CannotResume(record.cannot_resume)
            if record.lacks_config_guess:
                tried_in_vain.touch()
            prefix.take_apart()

            evidence = Evidence(
                node=node,
                record=record,
                ending=ending,
                has_module=tree.has_module(),
                failed_output=work / layout.FAILED_OUTPUT,
                secrets=workspace.secrets,
                log=workspace.directory.log(node.name),
                last_lines=agent.last_lines(node.name),
                dependencies=[each.node for each in build.trees],
                disk_is_full=not (record.installed and record.installed.success)
                and (bool(nearly_full) or any(map(is_short_of_room, disks))),
            )
            outcome = judge(evidence)
            _add_record(outcome, record, time.monotonic() - started)
            outcome.build.log = workspace.directory.log_entry(node.name)
            outcome.build.command_line = ["eb", *action.command]
            outcome.build.hostname, outcome.build.slurm_job = platform.node(), os.environ.get("SLURM_JOB_ID")
            outcome.build.microarch = None if tasks.qemu_model else node.inputs[HOST_CPU]
            outcome.cut_short_by = ending if isinstance(ending, EbrigError) else None
            outcome.reductions += [resuming.FLAG] * resumes
            uncacheable = action.uncacheable or ("it was resumed" if resumes else None)
            uncacheable = uncacheable or next(filter(None, (each.uncacheable for each in build.trees)), None)
            if outcome.build.status == "built" and (
                change := _beyond_its_key(tasks, node, action, late, record, watchdog)
            ):
                message = f"{node.easyconfig} and what is built on it are not cached, because {change}."
                outcome.findings.append(
                    Finding(kind=CHANGED_INPUT, message=message, easyconfig=node.easyconfig)
                )
                uncacheable = change
            on_unverified = any(workspace.cache.is_unverified(each.root) for each in build.trees)
            tree = replace(tree, uncacheable=uncacheable, is_built_on_unverified=on_unverified)

            if node.installed and outcome.build.status == "built":
                installed_copy.drop_if_only_checked(tree, node.installed)
            try:
                self._storage.keep(node, outcome, tree)
            finally:
                masked = _mask_secrets(workspace.secrets, outcome, work)
            is_accepted = _acceptance(node, tasks, record, outcome)
            sources.keep(node, work / layout.DOWNLOADS, lambda name: name not in masked and is_accepted(name))
            if outcome.build.status in ("built", "stopped"):
                downloads.keep(node, tasks, workspace, watchdog.check_signals)
            resumed = self.resumed.folder if self.resumed else None
            mount_inputs.note_as_left(
                tasks.options, action.inputs, self.started, workspace.directory.path, resumed
            )
            _put_work_away(node, outcome, work, workspace.directory, watchdog)
        outcome.findings += [resuming.went_on(node, record.resumed_from)] if record.resumed_from else []
        return outcome


def _add_config_guess(source_folders: Sequence[Path], folder: Path) -> None:
    for sources in source_folders:
        for path in sources.glob("generic/eb_v*/ConfigureMake/config.guess"):
            (copy := folder / path.relative_to(sources)).parent.mkdir(parents=True, exist_ok=True)
            if not copy.exists():
                shutil.copyfile(path, copy)
                copy.chmod(0o755)


def _beyond_its_key(
    tasks: AgentTasks,
    node: KeyedNode,
    action: Action,
    late: LateFiles,
    record: AgentEvents,
    watchdog: Watchdog,
) -> str | None:
    """What went into the build that its key does not tell."""
    assert node.lineage
    if late.given:
        return f"it asked for {late.given[0].name}, which ebrig did not foresee but will from now on"
    asked = [name for name in record.groups if name not in (node.group, "root")]
    if unforeseen := sorted({*asked} - {*memberships.tested_by(node, tasks, asked)}):
        return f"it asked about the group {unforeseen[0]}, whose name is not spelt out in its code"
    if action.digest != node.lineage.digest and not node.uses_ccache:
        return f"{next(iter(changes(node.inputs, action.parts)), 'its entry was lost')} after it was planned"
    try:
        given = action.changed_input(tasks, watchdog.check_signals)
    except Interrupted:
        return "the run was stopped before its inputs were read again"
    return f"{given.title} changed during the run" if given else None


def _run_container(
    agent: AgentRunner,
    tasks: AgentTasks,
    task: Task,
    build: ReadyBuild,
    work: Path,
    attend: Callable[[AgentEvents], None],
) -> tuple[AgentEvents, ContainerExit | EbrigError]:
    record, gpus = AgentEvents(), tasks.gpus_for(build.node)
    ending: ContainerExit | EbrigError
    try:
        ending = agent.perform(build.node.name, task, work, record, build.position, attend)
    except EbrigError as error:
        ending = error
    except OSError as error:
        ending = as_host_error(error)
    if gpus and record.gpus is not None and len(record.gpus) < max(1, len(gpus.ids)):
        # Its GPU tests may have been skipped, so it has no verdict.
        record.ended = None
        ending = gpus_missing(gpus, agent.engine.name, [f"while building {build.node.easyconfig}"])
    return record, ending


def _mask_secrets(secrets: Secrets, outcome: Outcome, work: Path) -> set[str]:
    """Returns the names of the downloads that held one."""
    masked = secrets.scrub(work)
    compiled_from = (each for each in masked if work / layout.BUILD in each.parents and each.suffix != ".log")
    if outcome.was_masked or any(compiled_from) or work / layout.CHECKPOINT in masked:
        remove_tree(work / layout.CHECKPOINT)  # no build may go on from altered files
    return {each.name for each in masked if work / layout.DOWNLOADS in each.parents}


def _acceptance(
    node: KeyedNode, tasks: AgentTasks, record: AgentEvents, outcome: Outcome
) -> Callable[[str], bool]:
    """Whether the build has shown a download of this name to be as good as the easyconfig demands."""
    passed = outcome.build.status in ("built", "stopped") and "--ignore-checksums" not in outcome.reductions
    # Under --fetch, EasyBuild 4 stops before it verifies anything.
    verified = record.stopped_after not in ("fetch", "ready") or not tasks.easybuild.startswith("4.")
    unchecked = {Path(file.name).name for file in node.files if not file.checksums}
    return lambda name: passed and (verified or not node.checksums or name in unchecked)


def _add_record(outcome: Outcome, record: AgentEvents, seconds: float) -> None:
    build = outcome.build
    build.started, build.seconds = datetime.now(UTC) - timedelta(seconds=seconds), round(seconds, 3)
    build.steps = list(record.steps)
    if record.current_step:
        so_far = round(time.monotonic() - record.current_step_since, 3)
        build.steps.append(Step(name=record.current_step, seconds=so_far))
    build.sources, build.patches = record.fetched.sources, record.fetched.patches
    build.compiler_flags, build.cores = record.compiler_flags, record.cores
    build.sanity_commands = list(dict.fromkeys(record.sanity_commands))
    build.resumed_from, build.ccache = record.resumed_from, record.ccache
    if record.ended:
        build.cpu_seconds = record.ended.cpu_seconds
        build.largest_process_mib = record.ended.largest_process_mib
    outcome.configured = record.configured
    outcome.reductions = record.installed.reductions if record.installed else []


def _put_work_away(
    node: KeyedNode, outcome: Outcome, work: Path, directory: RunDirectory, watchdog: Watchdog
) -> None:
    # With a failure or a stop, the build directory is what one wants to look at.
    is_clean = all(
        finding.kind in ("tolerated-tests", "secret", CHANGED_INPUT) for finding in outcome.findings
    )
    if outcome.build.status == "built" and is_clean:
        remove_tree(work)
    elif work != directory.work(node.name) and outcome.build.status != "interrupted":
        # A scheduler that interrupts leaves no time to copy it.
        outcome.findings += _move_to_run(node, work, directory, watchdog)


def _move_to_run(node: KeyedNode, work: Path, directory: RunDirectory, watchdog: Watchdog) -> list[Finding]:
    try:
        move_tree(work, directory.work(node.name), watchdog.check_signals)
    except Interrupted:
        return []
    except OSError as error:
        remove_tree(directory.work(node.name))  # the report needs room too
        message = f"The build directory of {node.easyconfig} could not be copied into the run directory."
        advice = "ebrig shell needs it. Choose an --out with more room."
        return [Finding(kind="disk-space", message=message, evidence=[str(error)[:300]], advice=advice)]
    remove_tree(work)
    return []
