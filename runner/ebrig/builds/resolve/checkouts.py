"""Turning --from-pr and its kin into files: fetched once, on the host, and kept in the run directory."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from ebrig.core.errors import UsageError
from ebrig.core.files.trees import copy_files
from ebrig.core.process import Watch
from ebrig.core.progress import Progress
from ebrig.core.report import Change
from ebrig.core.request import Options
from ebrig.core.run_directory import RunDirectory
from ebrig.easybuild import changes
from ebrig.easybuild.arguments import CHANGES, Argument
from ebrig.easybuild.git import Repository
from ebrig.easybuild.releases import Release


@dataclass
class Checkout:
    pinned: list[Argument] = field(default_factory=list)  # these give the same commits again
    tree: Path | None = None  # the target branch with the changes, where that is not as EasyBuild ships it
    target: str = ""  # the commit of that branch
    easyconfigs: list[Path] = field(default_factory=list)  # the changed ones, in that tree
    easyblocks: list[Path] = field(default_factory=list)
    refs: list[tuple[str, str, str | None]] = field(default_factory=list)  # that decided all this


@dataclass
class Checkouts:
    options: Options
    directory: RunDirectory
    scratch: Callable[[], Path]
    progress: Progress
    watch: Watch
    release: Callable[[], Release] | None  # without it, a tree has only the changed files
    changes: list[Change] = field(default_factory=list)
    _made: dict[tuple[Argument, ...], Checkout] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.repository = cache(lambda part: Repository(part, self.options, self.watch))

    def of(self, given: Sequence[Argument]) -> Checkout:
        wanted = tuple(argument for argument in given if argument.name in CHANGES)
        if wanted not in self._made:
            checkout = self._made[wanted] = Checkout()
            for argument in wanted:
                pins = [self._add(checkout, argument, spec) for spec in str(argument.value).split(",")]
                checkout.pinned.append(Argument(argument.flag, ",".join(pins)))
        return self._made[wanted]

    def _add(self, checkout: Checkout, argument: Argument, spec: str) -> str:
        part, is_pull_request = CHANGES[argument.name], argument.name.endswith("-pr")
        repository, top = self.repository(part), changes.folder_of(part)
        title = f"{'pull request' if is_pull_request else 'commit'} {spec} of {repository.name}"
        self.progress.phase(f"Fetching {title}")
        change, target = (changes.pull_request if is_pull_request else changes.commit)(repository, part, spec)
        checkout.refs += [
            (part, ref, commit)
            for ref, commit in repository.fetched.items()
            if ref.startswith(("refs/heads/", f"refs/pull/{change.pull_request}/"))
        ]
        kept = self.directory.change(change)
        if change not in self.changes:
            self.changes.append(change)
            # The merge has what the target has done to the same files since.
            source = change.merge or change.commit
            if paths := sorted(
                {f"{top}/{name}" for name in change.files}.intersection(repository.files(source, top))
            ):
                repository.export(source, paths, kept, top)
        present = [name for name in change.files if (kept / name).is_file()]

        if part == "easyblocks":
            files = [kept / name for name in present if name.endswith(".py") and "__init__" not in name]
            if not files:
                raise UsageError(f"The {title} changes no easyblock.", "Check its number.")
            checkout.easyblocks += files
        else:
            if not checkout.tree:
                checkout.tree, checkout.target = self.scratch() / f"easyconfigs{len(self._made)}", target
            if self.release:
                _fill(checkout.tree, repository, checkout.target, change, self.release().easyconfigs)
            for name in change.removed:
                (checkout.tree / name).unlink(missing_ok=True)
            copy_files(kept, checkout.tree)
            current = [name for name in present if name.endswith(".eb") and "__archive__" not in name]
            checkout.easyconfigs += [checkout.tree / name for name in current]
        return f"{change.pull_request}@{change.commit}" if is_pull_request else change.commit


def _fill(tree: Path, repository: Repository, target: str, change: Change, shipped: Path | None) -> None:
    """Writing all ten thousand easyconfigs would take longer than many builds.

    A software's folder comes whole or not at all, because an easyconfig takes the patches beside it.
    """
    top = changes.folder_of(change.repository)
    names = [path.removeprefix(f"{top}/") for path in repository.files(target, top)]
    differing = repository.differing(target, top, shipped) if shipped and names else names
    wanted = set(map(_folder_of, [*differing, *change.files, *change.removed]))
    folders = sorted(
        each for each in wanted.intersection(map(_folder_of, names)) if not (tree / each).exists()
    )
    if folders:
        repository.export(target, [f"{top}/{each}" for each in folders], tree, top)


def _folder_of(name: str) -> str:
    return "/".join(name.split("/")[: 3 if name.startswith("__archive__/") else 2])
