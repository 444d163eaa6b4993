"""Which of a git repository's easyconfigs a change touches."""

import os
import shutil
import subprocess
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ebrig.core.errors import HostError, UsageError
from ebrig.core.files.outputs import is_output
from ebrig.core.files.reading import missing, read_bytes
from ebrig.easybuild.outline import Outline


@dataclass(frozen=True)
class Changes:
    easyconfigs: list[Path]  # all that the repository has
    in_scope: set[Path]
    edited: set[Path]  # themselves, or through a patch or a source
    deleted: dict[str, bytes]  # as they were, by file name

    def may_need_the_deleted(self) -> set[Path]:
        """As far as their text tells, which is often too many."""
        gone = list(map(Outline, self.deleted.values()))
        return {path for path in self.easyconfigs if gone and any(map(_outline(path).needs, gone))}


def since(ref: str, within: Sequence[Path]) -> Changes:
    """Since the working tree parted from `ref`. `within` are the files and folders to keep to, if any."""
    for path in within:
        if not path.exists():
            raise missing("path", path.absolute())
    top = Path(os.fsdecode(_git(Path.cwd(), "rev-parse", "--show-toplevel")).removesuffix("\n"))
    base = _base(top, ref)
    untracked = _paths(top, "ls-files", "-z", "--others", "--exclude-standard")
    touched = _paths(top, "diff", "-z", "--name-only", "--no-renames", base, "--") | untracked
    folders = {folder for path in touched for folder in path.parents if top in folder.parents}
    runs = {path.parent for path in untracked if path.name in ("request.json", "cells.json")}
    ours = {*runs, *filter(is_output, folders)}
    touched = {path for path in touched if ours.isdisjoint(path.parents)}
    present = sorted(
        path
        for path in _paths(top, "ls-files", "-z") | touched
        if _is_easyconfig(path.relative_to(top)) and path.is_file()
    )
    files = [path for path in touched if path.suffix != ".eb"]

    def uses_a_touched_file(path: Path) -> bool:
        outline = _outline(path)
        return any(_uses(path, outline, file) for file in files)

    places = [place.resolve() for place in within] or [top]
    return Changes(
        easyconfigs=present,
        in_scope={path for path in present if any(map(path.is_relative_to, places))},
        edited={path for path in present if path in touched or (files and uses_a_touched_file(path))},
        deleted={
            path.name: _git(top, "cat-file", "blob", f"{base}:{path.relative_to(top)}")
            for path in touched - untracked
            if _is_easyconfig(path.relative_to(top)) and not path.exists()
        },
    )


def collections_of(paths: Iterable[Path]) -> tuple[Path, ...]:
    """The folders in which EasyBuild finds these and their neighbours: `m/M4/M4-1.4.eb` or `M4/M4-1.4.eb`."""
    roots = []
    for path in paths:
        if path.name.startswith(f"{path.parent.name}-"):
            above = path.parent.parent
            roots.append(above.parent if len(above.name) == 1 else above)
    return tuple(dict.fromkeys(roots))


def _outline(path: Path) -> Outline:
    return Outline(read_bytes("easyconfig", path))


def _uses(easyconfig: Path, outline: Outline, file: Path) -> bool:
    if file == easyconfig.with_name("checksums.json"):
        return True
    is_near = file.is_relative_to(easyconfig.parent) or file.parent.name == outline.name
    # A namesake beside the easyconfig is found first.
    return outline.names(file.name, exactly=not is_near) and (
        is_near or not easyconfig.with_name(file.name).exists()
    )


def _is_easyconfig(path: Path) -> bool:
    return path.suffix == ".eb" and not any(part == "__archive__" or part[0] == "." for part in path.parts)


def _base(top: Path, ref: str) -> str:
    try:
        commit = _git(top, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}").decode().strip()
    except UsageError:
        raise UsageError(
            f"--changed: git knows no commit '{ref}'.",
            "Check the name, or fetch it. In GitLab CI, set GIT_DEPTH to 0.",
        ) from None
    try:
        return _git(top, "merge-base", commit, "HEAD").decode().strip()
    except UsageError:
        return commit  # a shallow clone; this finds too much rather than too little


def _paths(top: Path, *arguments: str) -> set[Path]:
    return {top / os.fsdecode(name) for name in _git(top, *arguments).split(b"\0") if name}


def _git(folder: Path, *arguments: str) -> bytes:
    if not shutil.which("git"):
        raise HostError("--changed needs git.", "Install git.")
    answer = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, stdin=subprocess.DEVNULL)
    if answer.returncode:
        said = answer.stderr.decode(errors="replace").splitlines()[:5]
        raise UsageError(f"--changed: git cannot read {folder}.", "Run it within a git repository.", said)
    return answer.stdout
