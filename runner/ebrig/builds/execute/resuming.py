"""`--resume`: whether a build may go on from an earlier one, as far as the host can tell.

The agent has the last word, since only it can tell which step used which part of the easyconfig.
"""

from collections.abc import Callable
from pathlib import Path

from ebrig.builds.actions import action
from ebrig.builds.execute.outcome import Outcome
from ebrig.builds.finished_run import UNFINISHED, FinishedRun
from ebrig.builds.source_edits import SourceEdits
from ebrig.builds.tree import Tree
from ebrig.core.files.trees import copy_tree, is_real_folder, open_to_owner, regular_files, remove_tree
from ebrig.core.plan import KeyedNode
from ebrig.core.report import Finding
from ebrig.core.run_directory import RunDirectory
from ebrig.easybuild import arguments, layout

FLAG = "--resume"
_KEPT = (layout.BUILD, layout.TMP, layout.HOME, layout.DOWNLOADS, layout.CHECKPOINT, layout.SOURCE_LIST)
_COMPARED_BY_THE_AGENT = (action.EASYCONFIG, action.MODULE, "the source ", "the patch ")
_MAY_BE_ADDED = set(arguments.REDUCING) - set(arguments.HALTING)


def is_expected(resumed: FinishedRun, node: KeyedNode) -> bool:
    """Whether the user expects this build to be resumed, and so must be told if it is not."""
    status = resumed.status_of(node)
    is_new_or_done = status != "skipped" and node.requested and not node.decision.shortcut
    return status in UNFINISHED or is_new_or_done


def obstacle(resumed: FinishedRun, node: KeyedNode) -> str | None:
    """It completes the sentence "It is built from the start, because ..."."""
    if not (earlier := _earlier_node(resumed, node)):
        return "the earlier run does not have it"
    if resumed.status_of(node) not in UNFINISHED:
        return "it did not fail in the earlier run"
    work, tree = _folders(resumed, earlier)
    if not (is_real_folder(tree) and (work / layout.CHECKPOINT).is_file()):
        return "the earlier run has kept no unchanged files of it"
    if any((work / name).is_symlink() for name in _KEPT):
        return "its folders in the earlier run were replaced with links"
    old, new = _compared(earlier.inputs, None), _compared(node.inputs, earlier.inputs)
    if changes := action.changes(old, new):
        return changes[0]
    if earlier.uses_ccache and not node.uses_ccache:
        return "the earlier build used --ccache, and this one does not"
    if edited := SourceEdits(work, tree, earlier, resumed.options.prefix).first_change():
        return f"{edited} was changed in ebrig shell"
    return None


def copy_earlier_files(
    resumed: FinishedRun, node: KeyedNode, work: Path, tree: Path, tick: Callable[[], None]
) -> bool:
    """The earlier run stays as it is. If they cannot be copied, nothing is left of the attempt."""
    earlier = _earlier_node(resumed, node)
    assert earlier
    earlier_work, earlier_tree = _folders(resumed, earlier)
    work.mkdir(parents=True)
    try:
        copy_tree(earlier_tree, tree, tick)
        for name in (name for name in _KEPT if (earlier_work / name).exists()):
            for path in regular_files(earlier_work / name):
                open_to_owner(path)  # a test suite may have left one unreadable
            copy_tree(earlier_work / name, work / name, tick)
    except OSError:
        remove_tree(work)
        remove_tree(tree)
        return False
    return True


def what_passed_earlier(
    resumed: FinishedRun, node: KeyedNode, directory: RunDirectory, tick: Callable[[], None]
) -> Outcome | None:
    """A build that the cache did not take, such as one that was itself resumed."""
    earlier = _earlier_node(resumed, node)
    if not (earlier and earlier.key == node.key and node.decision.shortcut):
        return None
    build, tree = resumed.builds.get(node.id), Tree(node, _folders(resumed, earlier)[1])
    is_tainted = action.unknown_input(node) or any(each.kind == "secret" for each in resumed.report.findings)
    if not build or build.status not in ("built", "cached") or not tree.has_module() or is_tainted:
        return None
    copy_tree(tree.root, root := directory.tree(node.name), tick)
    kept = {name: getattr(build, name) for name in ("sources", "patches", "sanity_commands")}
    outcome = Outcome.of(node, "cached", origin="local", reason="from the earlier run", **kept)
    outcome.build.tree = directory.relative(root)
    outcome.tree = Tree(node, root, "it comes from a resumed run")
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


def _earlier_node(resumed: FinishedRun, node: KeyedNode) -> KeyedNode | None:
    return next((each for each in resumed.plan.nodes if each.id == node.id), None)


def _folders(resumed: FinishedRun, earlier: KeyedNode) -> tuple[Path, Path]:
    return resumed.inside(f"work/{earlier.name}"), resumed.inside(f"trees/{earlier.name}")


def _compared(inputs: dict[str, str], earlier: dict[str, str] | None) -> dict[str, str]:
    """The new build may be told to do less than the earlier one, and to stop elsewhere."""

    def is_compared(name: str) -> bool:
        is_added = (
            earlier is not None and name not in earlier and name.removeprefix(action.OPTION) in _MAY_BE_ADDED
        )
        return not (name.startswith(_COMPARED_BY_THE_AGENT) or name == f"{action.OPTION}stop" or is_added)

    return {name: value for name, value in inputs.items() if is_compared(name)}
