"""`ebrig shell`: a failed build's container again, at the command that failed."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ebrig.builds.actions.laying_out import lay_out
from ebrig.builds.actions.os_packages import derived_image
from ebrig.builds.execute.prefix import Prefix
from ebrig.builds.finished_run import FinishedRun
from ebrig.builds.run import Run
from ebrig.builds.shell import patches, tools
from ebrig.builds.source_edits import SourceEdits
from ebrig.builds.tree import Tree
from ebrig.cache.sources import SourceCache
from ebrig.core.container import Mount
from ebrig.core.errors import UsageError, suggestion
from ebrig.core.files.publishing import scratch_in_cache
from ebrig.core.files.trees import copy_files, reached_without_links
from ebrig.core.host import gpus
from ebrig.core.plan import KeyedNode, KeyedPlan, groups_of
from ebrig.core.progress import Progress, Questions
from ebrig.core.report import Build, Finding, Report
from ebrig.core.request import BuildRequest, InputOptions, Options
from ebrig.core.settings import cache_directory, load_options
from ebrig.easybuild import layout

_ABOUT_THIS_HOST = ("cache_dir", "engine", "network", "offline", "gpus")


@dataclass(frozen=True)
class ShellRequest:
    run: Path
    easyconfig: str | None
    command: str | None
    patch: Path | None  # where to write the edits of the sources


def shell(request: ShellRequest, flags: Mapping[str, Any], progress: Progress, questions: Questions) -> int:
    earlier, command = FinishedRun(request.run, "open"), request.command
    folder, report, plan, builds = earlier.folder, earlier.report, earlier.plan, earlier.builds
    node = _chosen(plan, builds, folder, request.easyconfig)
    if request.patch:
        patches.check_destination(request.patch, node)
    options = _options(earlier.options, flags, report, folder, progress, questions)
    needed = [each for each in plan.dependencies_of([node]) if not each.stack]
    with scratch_in_cache(cache_directory(options)) as scratch:
        asked = BuildRequest(easyconfigs=(), options=options, earlier_image=report.image)
        run = Run(asked.with_options(out=scratch / "run"), progress)
        with run.watchdog.catching_signals(), run.using_cache():
            run.workspace.resources.enter_context(
                run.cache.using((each.key for each in needed), run.watchdog.check)
            )
            trees = [earlier.tree_of(each, run.cache) for each in needed]
            copy_files(folder / "inputs", scratch / "inputs")
            _link_large_sources(node, options, scratch / "inputs")
            had_them = options.gpus in (None, "auto") and node.uses_gpus and report.system.gpus
            gpu_request = gpus.at_hand() if had_them else gpus.request(options.demanded_gpus)
            agent, tasks = run.resolver.prepare_image(run.resolver.connect(), scratch / "inputs", gpu_request)
            if report.image and report.image.digest != agent.image.digest:
                run.monitor.warn(
                    [Finding(kind="image", message="The run's image no longer exists, so a new one is used.")]
                )
            if node.added_packages and report.image and report.image.derived:
                agent = agent.in_image(derived_image(run.images, agent, node.added_packages))
            if "packages" in flags:
                agent = tools.with_packages(run.images, agent, tasks, load_options(flags).packages)
            work, tree = folder / "work" / node.name, earlier.inside(f"trees/{node.name}")
            edits = SourceEdits(work, tree, node, options.prefix)
            prefix = Prefix(Tree(node, tree), options.prefix)
            edits.remember_unedited()
            SourceCache(run.cache.directory, tasks.facts.config_guess_sha256).copy_for(
                node, scratch / "sources"
            )
            try:
                mounts = prefix.assemble(trees, tasks.stack_at_prefix)
                mounts.append(tools.commands(tasks, node, scratch / "commands"))
                mounts.append(Mount(scratch / "sources", layout.KEPT_SOURCES))
                files = {f"{layout.FILES}/{path}": each for path, each in node.own_files.items()}
                mounts += lay_out(files, needed, tasks, scratch / "files")
                task = tasks.with_all_inputs({}, mounts, tasks.gpus_for(node))
                task = replace(task, groups=groups_of([node, *needed]))
                task = replace(task, environment={**task.environment, "TERM": os.environ.get("TERM", "dumb")})
                words = ["bash", "--norc", *([] if command is None else ["-c", command])]
                if command is None and (failed := builds[node.id].failed_command):
                    progress.phase(
                        f"In {failed.directory}; the failed command is in the history: {failed.text}"
                    )
                spec = task.revisit(agent.image, work, run.workspace.scratch, [*tools.START, *words])
                code = agent.engine.attach(spec, run.watchdog.check)
            finally:
                prefix.take_apart()
                run.secrets.scrub(work)
    for line in patches.write(edits.edits(), request.patch, node) if request.patch else []:
        progress.phase(line)
    return code


def _link_large_sources(node: KeyedNode, options: InputOptions, inputs: Path) -> None:
    """A run directory keeps only the small ones."""
    for given in node.own_files.values():
        relative = Path(str(given.source).removeprefix(f"{layout.INPUTS}/{layout.SOURCES}/"))
        link = inputs / layout.SOURCES / relative
        for folder in options.sources if not relative.is_absolute() and ".." not in relative.parts else ():
            if (folder / relative).is_file() and not link.exists():
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(folder / relative)


def _chosen(plan: KeyedPlan, builds: Mapping[str, Build], folder: Path, name: str | None) -> KeyedNode:
    def can_be_opened(node: KeyedNode) -> bool:
        parts = [f"work/{node.name}/{part}" for part in (layout.TMP, layout.HOME, layout.SHELL_SCRIPT)]
        is_there = all((folder / part).exists() and reached_without_links(folder, part) for part in parts)
        return node.id in builds and "/" not in node.name and not node.name.startswith(".") and is_there

    kept = sorted(filter(can_be_opened, plan.nodes), key=lambda node: builds[node.id].status != "failed")
    if not kept:
        remedy = "A build keeps its directories only if it started, and then failed or was stopped."
        raise UsageError(f"{folder} has no build to open.", remedy)
    named = [node for node in kept if name is None or node.is_named(name)]
    if not named:
        names = [node.easyconfig for node in kept]
        raise UsageError(
            f"{name} was not kept in {folder}.", suggestion(str(name), names) or f"It has {names[0]}."
        )
    return named[0]


def _options(
    ran: Options,
    flags: Mapping[str, Any],
    report: Report,
    folder: Path,
    progress: Progress,
    questions: Questions,
) -> Options:
    here = load_options(flags)
    update = {name: getattr(here, name) for name in _ABOUT_THIS_HOST if name in flags}
    unset = [entry for entry in ran.env if "=" not in entry and entry not in os.environ]
    if unset:
        progress.warning(
            Finding(kind="host", message=f"The run had {', '.join(unset)}, which is not set here.")
        )
    update |= {
        "env": (*(entry for entry in ran.env if entry not in unset), *flags.get("env", ())),
        "timeout": None,
        "work_dir": None,
    }
    update |= {"mount": (*ran.mount, *(here.mount if "mount" in flags else ()))}
    options = ran.replace(**update)
    of_this_host = [*map(str, [*ran.mount, *ran.sources, *ran.stack]), *(e for e in ran.env if "=" not in e)]
    of_this_host += [f"the folder {ran.easybuild}"] * ran.easybuild.startswith("/")
    # A directory that is not where it was written may be a stranger's.
    is_foreign = not report.run or Path(report.run.directory).resolve() != folder.resolve()
    question = f"This run was made elsewhere. Let its container see {', '.join(of_this_host)}?"
    if of_this_host and is_foreign and not questions.confirm(question):
        raise UsageError("Nothing was started.", "ebrig reproduce replays a run without those.")
    return options
