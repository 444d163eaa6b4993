"""The files of a git repository that differ from those of an earlier commit."""

import io
import os
import shutil
import subprocess
import tomllib
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from ebrig.core.choices import JOB_TABLES
from ebrig.core.errors import HostError, UsageError
from ebrig.core.files.outputs import is_output
from ebrig.easybuild import easystack
from ebrig.easybuild.easyconfig import code_digest

_READ = (".eb", ".py", ".toml", *easystack.SUFFIXES)


@dataclass(frozen=True)
class Change:
    easyconfigs: list[Path]  # all that the repository has
    touched: set[Path]  # added, changed or deleted
    old_texts: Mapping[Path, bytes]  # of those that are code or settings

    @cached_property
    def edited(self) -> set[Path]:
        """Without those in which only comments have changed."""
        return {path for path in self.touched if not _means_the_same(path, self.old_texts.get(path))}

    @cached_property
    def deleted_names(self) -> set[str]:
        return {path.name for path in self.touched if not path.exists()}

    def has(self, file: Path, as_code: bool = False) -> bool:
        """Whether it has changed, or what it is a link to."""
        if file in (changed := self.edited if as_code else self.touched):
            return True
        # Resolving each of ten thousand paths would take longer than all else.
        return (file.name in self._names or file.is_symlink()) and file.resolve() in changed

    def has_within(self, path: Path) -> bool:
        places = {path, path.resolve()}
        return any(
            each.is_relative_to(place) or place.is_relative_to(each)
            for each in self.touched
            for place in places
        )

    @cached_property
    def _names(self) -> set[str]:
        return {path.name for path in self.touched}


def since(ref: str) -> Change:
    """Since the working tree parted from `ref`."""
    top = Path(os.fsdecode(_git(Path.cwd(), "rev-parse", "--show-toplevel")).removesuffix("\n"))
    base = _base(top, ref)
    untracked = _names(top, "ls-files", "-z", "--others", "--exclude-standard")
    touched = {
        top / name
        for name in _names(top, "diff", "-z", "--name-only", "--no-renames", base, "--") + untracked
    }
    folders = {folder for path in touched for folder in path.parents if top in folder.parents}
    runs = {
        (top / name).parent for name in untracked if os.path.basename(name) in ("request.json", "cells.json")
    }
    ours = {*runs, *filter(is_output, folders)}
    touched = {path for path in touched if ours.isdisjoint(path.parents)}
    touched -= {
        path for path in touched if path.suffix == ".eb" and not _is_easyconfig(str(path.relative_to(top)))
    }
    names = [*_names(top, "ls-files", "-z"), *(name for name in untracked if top / name in touched)]
    present = [
        top / name for name in sorted(set(filter(_is_easyconfig, names))) if os.path.isfile(f"{top}/{name}")
    ]
    return Change(present, touched, _texts(top, base, [path for path in touched if path.suffix in _READ]))


def collections_of(paths: Iterable[Path]) -> tuple[Path, ...]:
    """The folders in which EasyBuild finds these and their neighbours: `m/M4/M4-1.4.eb` or `M4/M4-1.4.eb`."""
    roots = []
    for path in paths:
        if path.name.startswith(f"{path.parent.name}-"):
            above = path.parent.parent
            roots.append(above.parent if len(above.name) == 1 else above)
    return tuple(dict.fromkeys(roots))


def _means_the_same(path: Path, old: bytes | None) -> bool:
    with suppress(OSError, ValueError):
        new = path.read_bytes() if old else b""
        texts = [each.decode("utf-8-sig") for each in (old or b"", new)]  # nothing reads another encoding
        if old and path.suffix == ".toml":
            before, after = (tomllib.loads(text) | dict.fromkeys(JOB_TABLES) for text in texts)
            return before == after
        return bool(old and path.suffix in (".eb", ".py") and code_digest(old) == code_digest(new))
    return False


def _is_easyconfig(name: str) -> bool:
    return name.endswith(".eb") and "/." not in f"/{name}" and "/__archive__/" not in f"/{name}"


def _texts(top: Path, commit: str, paths: Iterable[Path]) -> dict[Path, bytes]:
    """Of those that the commit has."""
    paths, texts = [path for path in paths if "\n" not in str(path)], {}
    questions = b"".join(os.fsencode(f"{commit}:{path.relative_to(top)}\n") for path in paths)
    answers = io.BytesIO(_git(top, "cat-file", "--batch", given=questions))
    for path in paths:
        if (size := answers.readline().split()[-1]).isdigit():
            texts[path] = answers.read(int(size) + 1)[:-1]
    return texts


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


def _names(top: Path, *arguments: str) -> list[str]:
    return os.fsdecode(_git(top, *arguments)).split("\0")[:-1]


def _git(folder: Path, *arguments: str, given: bytes = b"") -> bytes:
    if not shutil.which("git"):
        raise HostError("--changed needs git.", "Install git.")
    answer = subprocess.run(["git", *arguments], cwd=folder, capture_output=True, input=given)
    if answer.returncode:
        said = answer.stderr.decode(errors="replace").splitlines()[:5]
        raise UsageError(f"--changed: git cannot read {folder}.", "Run it within a git repository.", said)
    return answer.stdout
