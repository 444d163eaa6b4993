"""`ebrig site status`: how a tree differs from its easyconfigs, and from its own records."""

import os
from collections.abc import Container, Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Literal

from ebrig.builds.plan.step import Planner
from ebrig.builds.plan_only import planning
from ebrig.builds.stacks import outdated
from ebrig.builds.stacks.record import Summary, packages_digest
from ebrig.core.plan import BuildPlan, PlannedNode
from ebrig.core.process import Watchdog
from ebrig.core.progress import Progress
from ebrig.core.report import Finding
from ebrig.core.request import BuildRequest
from ebrig.site import integrity
from ebrig.site.tree import SiteModule, SiteTree

State = Literal["current", "missing", "outdated", "modified", "unlisted"]
_MOST_NAMED_FILES = 3


@dataclass
class ModuleStatus:
    module: str
    state: State
    reason: str


@dataclass
class Status:
    modules: list[ModuleStatus]
    findings: list[Finding]  # why easyconfigs could not be compared

    @property
    def exit_code(self) -> int:
        return int(bool(self.findings) or any(m.state not in ("current", "unlisted") for m in self.modules))


def status_of(tree: SiteTree, request: BuildRequest, hashes: bool, progress: Progress) -> Status:
    """If the request names no easyconfig, only the files are checked, and no container starts."""
    status = _compared(tree, request, progress) if request.names_something else Status([], [])
    rows = {each.module: each for each in status.modules}
    watchdog = Watchdog(request.options.timeout)
    progress.phase("Checking the files")
    with watchdog.catching_signals():
        for name, module in tree.modules.items():
            row = rows.setdefault(name, ModuleStatus(name, "unlisted", "no listed easyconfig needs it"))
            found = integrity.changes(tree.prefix, module, hashes, watchdog.check)
            if changes := list(islice(found, _MOST_NAMED_FILES + 1)):
                changes[_MOST_NAMED_FILES:] = ["more files differ"] * (len(changes) > _MOST_NAMED_FILES)
                if row.state == "outdated":
                    row.reason = "; ".join([row.reason, *changes])
                else:
                    row.state, row.reason = "modified", "; ".join(changes)
    return Status([rows[name] for name in sorted(rows)], status.findings)


def _compared(tree: SiteTree, request: BuildRequest, progress: Progress) -> Status:
    stacks = tuple(dict.fromkeys([Path(os.path.abspath(tree.prefix)), *request.options.stack]))
    by_file = {os.path.abspath(file): module for module in tree.modules.values() for file in module.files}
    with planning(request.with_options(reuse=True, stack=stacks), progress) as here:
        target = here.run.resolver.resolve(here.declared_arch)
        plan = Planner(target, here.run.provenance).plan()

        def record_of(file: str) -> Path | None:
            """A module names the place that it was built for, and this may be a copy of that tree."""
            if not (module := by_file.get(file)):
                return target.stacks.record(file)
            return module.installation and module.installation / "easybuild"

        reasons = outdated.reasons(plan, target.stage, target.stacks, record_of)
    needed, image = _needed_to_run(plan, reasons), packages_digest(target.tasks.facts.packages)
    status, lost = Status([], []), dict[str, str]()
    for node in plan.nodes:
        module = tree.modules.get(str(node.module))
        if node.problem and not node.stack and node.id in needed:
            message = f"{node.easyconfig}: {node.problem.message}"
            finding = Finding(kind=node.problem.kind or "easyconfig-error", message=message)
            status.findings.append(here.run.secrets.mask_model(finding))
        if module and node.id in needed:
            lost |= dict.fromkeys(_without_easyconfig(node, module), f"{module.name} loads it")
        if node.id in reasons:
            remedy = "; only builds need it, so list it or remove it" * (node.id not in needed)
            status.modules.append(ModuleStatus(str(node.module), "outdated", reasons[node.id] + remedy))
        elif node.stack:
            notes = _notes(node, module.summary, image) if module else ()
            status.modules.append(ModuleStatus(str(node.module), "current", "; ".join(notes)))
        elif node.module and node.id in needed:
            unreadable = "the image's modules tool cannot read its module file"
            status.modules.append(
                ModuleStatus(node.module, "missing", unreadable if module else "not installed")
            )
    status.modules += [
        ModuleStatus(n, "missing", f"{why}, and it has no easyconfig") for n, why in lost.items()
    ]
    # What an installed module loads is needed, also if no easyconfig says so any longer.
    listed = {each.module for each in status.modules}
    loaded = tree.closure(tree.modules[name] for name in listed & tree.modules.keys())
    status.modules += [ModuleStatus(each.name, "current", "") for each in loaded if each.name not in listed]
    return status


def _needed_to_run(plan: BuildPlan, outdated: Container[str]) -> set[str]:
    """A current module was built without what the tree lacks, as under --filter-deps."""
    installed = {node.id for node in plan.nodes if node.stack}
    nodes = [
        node.replace(dependencies=[name for name in node.dependencies if name in installed])
        if node.stack and node.id not in outdated
        else node
        for node in plan.nodes
    ]
    return BuildPlan(nodes=nodes).needed_to_run()


def _without_easyconfig(node: PlannedNode, module: SiteModule) -> list[str]:
    message = node.problem.message if node.problem else ""
    return [name for name in module.absent if f"{name} (no easyconfig" in message]


def _notes(node: PlannedNode, summary: Summary, image: str) -> Iterator[str]:
    hooks = sorted(each.digest for each in node.own_files.values() if each.kind == "hooks")
    if node.own_files and summary.hooks not in (None, hooks):
        yield "built with other hooks"
    if summary.image not in (None, image):
        yield "built in another image"
