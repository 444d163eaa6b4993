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


@dataclass
class Checkout:
    pinned: list[Argument] = field(default_factory=list)  # these give the same commits again
    tree: Path | None = None  # every easyconfig of the target branch, with the changes laid over them
    easyconfigs: list[Path] = field(default_factory=list)  # the changed ones, in that tree
    easyblocks: list[Path] = field(default_factory=list)


@dataclass
class Checkouts:
    options: Options
    directory: RunDirectory
    scratch: Callable[[], Path]
    progress: Progress
    watch: Watch
    with_the_rest: bool = True  # or else a tree has only the changed files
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
                checkout.tree = self.scratch() / f"easyconfigs{len(self._made)}"
                if self.with_the_rest and repository.files(target, top):
                    repository.export(target, [top], checkout.tree, top)
            for name in change.removed:
                (checkout.tree / name).unlink(missing_ok=True)
            copy_files(kept, checkout.tree)
            current = [name for name in present if name.endswith(".eb") and "__archive__" not in name]
            checkout.easyconfigs += [checkout.tree / name for name in current]
        return f"{change.pull_request}@{change.commit}" if is_pull_request else change.commit
