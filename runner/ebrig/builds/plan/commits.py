"""The git commit of each of the user's easyconfigs. It enters no key and no lock."""

import os
import shutil
from functools import cache
from pathlib import Path

from ebrig.builds.resolve.staging import StagedInputs
from ebrig.core.plan import BuildPlan, PlannedNode
from ebrig.core.process import capture


def noted(plan: BuildPlan, stage: StagedInputs) -> BuildPlan:
    state_of = cache(_state_of)

    def with_commit(node: PlannedNode) -> PlannedNode:
        if not node.origin or node.stack or not (top := _top_of(easyconfig := Path(node.origin).resolve())):
            return node
        commit, as_committed = state_of(top)
        patches = (
            stage.origin(each.source or "") for each in node.own_files.values() if each.kind == "patch"
        )
        files = [easyconfig, *(path.resolve() for path in patches if path)]
        names = (str(path.relative_to(top)) for path in files if path.is_relative_to(top))
        return node.replace(commit=commit, edited=not as_committed.issuperset(names)) if commit else node

    return BuildPlan(nodes=list(map(with_commit, plan.nodes))) if shutil.which("git") else plan


def _top_of(file: Path) -> Path | None:
    return next((folder for folder in file.parents if os.path.exists(f"{folder}/.git")), None)


def _state_of(top: Path) -> tuple[str | None, set[str]]:
    """The commit that is checked out, and the files that are as it has them."""
    # In a git hook, variables name the repository of that hook.
    environment = {
        name: value for name, value in os.environ.items() if name not in ("GIT_DIR", "GIT_INDEX_FILE")
    }

    def ask(*arguments: str) -> str:
        answer = capture(["git", "--no-optional-locks", "-C", str(top), *arguments], environment)
        return "" if answer.returncode else answer.stdout

    if not (commit := ask("rev-parse", "--verify", "HEAD").strip()):
        return None, set()
    committed = ask("ls-tree", "-r", "-z", "--name-only", commit).split("\0")
    return commit, set(committed) - set(ask("diff", "-z", "--name-only", "--no-renames", commit).split("\0"))
