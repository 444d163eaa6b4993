"""What a pull request or a commit changes, and what it started from."""

import re
from pathlib import Path, PurePosixPath

from ebrig.core.errors import UsageError
from ebrig.core.report import Change
from ebrig.core.text import moment
from ebrig.easybuild.git import COMMIT, Repository


def folder_of(part: str) -> str:
    return f"easybuild/{part}"


def pull_request(repository: Repository, part: str, spec: str) -> tuple[Change, str]:
    """From `N`, `N@COMMIT` or `N@DATE`. With it, the commit of the branch that it is to be laid on."""
    number, _, pin = spec.partition("@")
    latest = repository.fetch(f"refs/pull/{number}/head")
    if not latest:
        raise UsageError(f"{repository.name} has no pull request {number}.", "Check its number.")
    # GitHub keeps a trial merge of an open pull request, whose first parent is the branch that it is for.
    trial = repository.fetch(f"refs/pull/{number}/merge")
    parents = (repository.ask("rev-parse", f"{trial}^@") or "").split() if trial else []
    target = parents[0] if parents else repository.develop()
    if parents and latest not in parents:
        # While there are conflicts, the trial is left as it was, on a branch that has moved on.
        is_for_develop = (
            repository.ask("merge-base", "--is-ancestor", target, repository.develop()) is not None
        )
        target, trial = repository.develop() if is_for_develop else target, None
    target = _before_merging(repository, latest, target)
    head = latest
    if re.fullmatch(COMMIT, pin):
        head = repository.commit(pin)
    elif pin:
        own = (repository.ask("rev-list", "--first-parent", latest, f"^{target}") or latest).split()
        # After a forced push no commit may be that old; the first is then the nearest.
        head = next((commit for commit in own if repository.date_of(commit) <= moment(pin)), own[-1])
        target = repository.as_of(target, max(moment(pin), repository.date_of(head)))
    base = repository.ask("merge-base", target, head)
    if not base:
        raise UsageError(f"Pull request {number} of {repository.name} shares no history with its target.")
    change = _change(repository, part, base, head)
    change.pull_request, change.has_later_commits = int(number), head != latest
    change.merge = trial if parents == [target, head] else None
    return change, target


def commit(repository: Repository, part: str, spec: str) -> tuple[Change, str]:
    head = repository.commit(spec)
    return _change(repository, part, repository.ask("rev-parse", f"{head}^"), head), head


def export_earlier(repository: Repository, change: Change, easyconfig: str, destination: Path) -> Path | None:
    """An easyconfig as it was before the change, with the files beside it."""
    top = folder_of(change.repository)
    paths = map(PurePosixPath, repository.files(change.base, top) if change.base else [])
    path = next((path for path in paths if path.name == easyconfig and "__archive__" not in path.parts), None)
    if not path:
        return None
    repository.export(str(change.base), [str(path.parent)], destination, str(path.parent))
    return destination / easyconfig


def is_part_of(repository: Repository, change: Change, checkout: Path) -> bool:
    """Whether it is merged, and these files are as it left them or as they were at some time since."""
    later = ["-m", "--full-history", "--ancestry-path", f"{change.commit}..{repository.develop()}"]
    for path in (f"{folder_of(change.repository)}/{name}" for name in change.files):
        lines = repository.ask("log", "--raw", "--no-abbrev", "--format=", *later, "--", path) or ""
        versions = {line.split()[3] for line in lines.splitlines() if line}
        if repository.ask("hash-object", "--no-filters", "--", str(checkout / path)) not in versions:
            return False
    return True


def _before_merging(repository: Repository, head: str, target: str) -> str:
    """Once a pull request is merged, only the branch as it was just before shows what it changed."""
    if repository.ask("merge-base", "--is-ancestor", head, target) is None:
        return target
    descendants = {head, *str(repository.ask("rev-list", "--ancestry-path", f"{head}..{target}")).split()}
    line = str(repository.ask("rev-list", "--first-parent", target)).split()
    return next((commit for commit in line if commit not in descendants), target)


def _change(repository: Repository, part: str, base: str | None, head: str) -> Change:
    top = folder_of(part)

    def differing(statuses: str) -> list[str]:
        options = ["-r", "-z", "--root", "--no-commit-id", "--name-only", f"--diff-filter={statuses}"]
        listing = repository.ask("diff-tree", *options, *filter(None, [base, head]), "--", top) or ""
        names = [name.removeprefix(f"{top}/") for name in listing.split("\0") if name]
        return [name for name in names if ".." not in name.split("/") and not name.startswith("/")]

    return Change(repository=part, commit=head, base=base, files=differing("AMT"), removed=differing("D"))
