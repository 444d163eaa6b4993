"""`--resume`: whether a build may go on from an earlier one, as far as the host can tell.

The agent has the last word, since only it can tell which step used which part of the easyconfig.
"""

from pathlib import Path

from ebrig.builds.actions import action
from ebrig.builds.execute.outcome import Outcome
from ebrig.builds.execute.prefix import Tree
from ebrig.builds.run import Run
from ebrig.builds.source_edits import SourceEdits
from ebrig.core.files.trees import copy_tree, is_real_folder, open_to_owner, regular_files, remove_tree
from ebrig.core.plan import UNKNOWN, KeyedNode, PlannedNode
from ebrig.core.report import Finding
from ebrig.easybuild import arguments, layout

FLAG = "--resume"
_UNFINISHED = ("failed", "stopped", "interrupted")
_KEPT = (layout.BUILD, layout.TMP, layout.HOME, layout.DOWNLOADS, layout.CHECKPOINT, layout.SOURCE_LIST)
_COMPARED_BY_THE_AGENT = (action.EASYCONFIG, action.MODULE, "the source ", "the patch ")
_MAY_BE_ADDED = set(arguments.REDUCING) - set(arguments.HALTING)


def has_passed(run: Run, node: PlannedNode) -> bool:
    """A run that goes on with one easyconfig does not repeat the others."""
    if not run.resumed or _earlier_status(run, node) not in ("built", "cached"):
        return False
    return any(build.status in _UNFINISHED for build in run.resumed.builds.values())


def is_expected(run: Run, node: KeyedNode) -> bool:
    """Whether the user expects this build to be resumed, and so must be told if it is not."""
    status = _earlier_status(run, node)
    is_new_or_done = status != "skipped" and node.requested and not node.decision.shortcut
    return bool(run.resumed) and (status in _UNFINISHED or is_new_or_done)


def obstacle(run: Run, node: KeyedNode) -> str | None:
    """It completes the sentence "It is built from the start, because ..."."""
    assert run.resumed
    if not (earlier := _earlier_node(run, node)):
        return "the earlier run does not have it"
    if _earlier_status(run, node) not in _UNFINISHED:
        return "it did not fail in the earlier run"
    work, tree = _folders(run, earlier)
    if not (is_real_folder(tree) and (work / layout.CHECKPOINT).is_file()):
        return "the earlier run has kept no unchanged files of it"
    if any((work / name).is_symlink() for name in _KEPT):
        return "its folders in the earlier run were replaced with links"
    old, new = _compared(earlier.inputs, None), _compared(node.inputs, earlier.inputs)
    if changes := action.changes(old, new):
        return changes[0]
    if earlier.uses_ccache and not node.uses_ccache:
        return "the earlier build used --ccache, and this one does not"
    if edited := SourceEdits(work, tree, earlier, run.resumed.options.prefix).first_change():
        return f"{edited} was changed in ebrig shell"
    return None


def copy_earlier_files(run: Run, node: KeyedNode, work: Path, tree: Path) -> bool:
    """The earlier run stays as it is. If they cannot be copied, nothing is left of the attempt."""
    earlier = _earlier_node(run, node)
    assert earlier
    earlier_work, earlier_tree = _folders(run, earlier)
    work.mkdir(parents=True)
    try:
        copy_tree(earlier_tree, tree, run.watchdog.check)
        for name in (name for name in _KEPT if (earlier_work / name).exists()):
            for path in regular_files(earlier_work / name):
                open_to_owner(path)  # a test suite may have left one unreadable
            copy_tree(earlier_work / name, work / name, run.watchdog.check)
    except OSError:
        remove_tree(work)
        remove_tree(tree)
        return False
    return True


def what_passed_earlier(run: Run, node: KeyedNode) -> Outcome | None:
    """A build that the cache did not take, such as one that was itself resumed."""
    earlier = _earlier_node(run, node)
    if not (run.resumed and earlier and earlier.key == node.key and node.decision.shortcut):
        return None
    build, tree = run.resumed.builds.get(node.id), Tree(node, _folders(run, earlier)[1])
    is_tainted = any(each.kind == "secret" for each in run.resumed.report.findings)
    is_tainted |= any(each.digest == UNKNOWN for each in node.own_files.values())
    if not build or build.status not in ("built", "cached") or not tree.has_module() or is_tainted:
        return None
    copy_tree(tree.root, root := run.directory.tree(node.name), run.watchdog.check)
    kept = {name: getattr(build, name) for name in ("sources", "patches", "sanity_commands")}
    outcome = Outcome.of(node, "cached", origin="local", reason="from the earlier run", **kept)
    outcome.build.tree, outcome.tree = (
        run.directory.relative(root),
        Tree(node, root, "it comes from a resumed run"),
    )
    outcome.reductions = [FLAG]
    return outcome


def started_again(node: KeyedNode, reason: str) -> Finding:
    return Finding(kind="resume", message=f"{node.easyconfig} is built from the start, because {reason}.")


def went_on(node: KeyedNode, step: str) -> Finding:
    return Finding(
        kind="resume",
        message=f"{node.easyconfig} went on from its {step} step, with the files of an earlier build.",
        advice=f"It is not cached. To be sure of the result, build it once without {FLAG}.",
    )


def _earlier_node(run: Run, node: KeyedNode) -> KeyedNode | None:
    nodes = run.resumed.plan.nodes if run.resumed else []
    return next((each for each in nodes if each.id == node.id), None)


def _earlier_status(run: Run, node: PlannedNode) -> str | None:
    return build.status if run.resumed and (build := run.resumed.builds.get(node.id)) else None


def _folders(run: Run, earlier: KeyedNode) -> tuple[Path, Path]:
    assert run.resumed
    return run.resumed.inside(f"work/{earlier.name}"), run.resumed.inside(f"trees/{earlier.name}")


def _compared(inputs: dict[str, str], earlier: dict[str, str] | None) -> dict[str, str]:
    """The new build may be told to do less than the earlier one, and to stop elsewhere."""

    def is_compared(name: str) -> bool:
        is_added = (
            earlier is not None and name not in earlier and name.removeprefix(action.OPTION) in _MAY_BE_ADDED
        )
        return not (name.startswith(_COMPARED_BY_THE_AGENT) or name == f"{action.OPTION}stop" or is_added)

    return {name: value for name, value in inputs.items() if is_compared(name)}
