"""Claiming a run directory, and where each thing lies in it."""

import errno
import itertools
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, Self, TypeVar

from pydantic import BaseModel

from ebrig.core import migrations
from ebrig.core.errors import EbrigError, HostError, UsageError
from ebrig.core.files import outputs
from ebrig.core.files.reading import read_text
from ebrig.core.files.trees import remove_tree
from ebrig.core.model import load_stored, parse_json
from ebrig.core.plan import KeyedPlan
from ebrig.core.report import Change
from ebrig.core.request import BuildRequest
from ebrig.core.text import plain_name

REPORT = "report.json"
REQUEST = "request.json"
PLAN = "plan.json"
WHOLE_PLAN = "whole-plan.json"  # beside the plan of a run that is one part of a graph
EARLIER = "earlier"  # holds the runs whose place this one took
JOBS = "jobs"  # the folder that exists until the jobs of a run are collected
_Model = TypeVar("_Model", bound=BaseModel)


@dataclass(frozen=True)
class RunDirectory:
    path: Path
    _made: tuple[Path, ...] = ()  # the folders that claiming it created, innermost first

    @classmethod
    def of(cls, path: Path) -> Self:
        """From a run directory or its report.json."""
        return cls((path if path.is_dir() else path.parent).absolute())

    @classmethod
    def claim(cls, out: Path | None, subject: str) -> Self:
        """Take `out`, which must be empty or absent, or else a new folder named for the time and subject."""
        if out:
            if claimed := cls._try(out):
                return claimed
            raise UsageError(
                f"The run directory {out} is not empty.",
                "Give --out a new or empty folder. ebrig never overwrites a run.",
            )
        name = f"{datetime.now():%Y%m%d-%H%M%S}-{plain_name(subject)}"
        candidates = (name if number == 1 else f"{name}-{number}" for number in itertools.count(1))
        return next(filter(None, (cls._try(Path(outputs.RUNS, each).absolute()) for each in candidates)))

    @classmethod
    def _try(cls, path: Path) -> Self | None:
        made = tuple(folder for folder in [path, *path.parents] if not os.path.lexists(folder))
        try:
            if not made and (not path.is_dir() or any(path.iterdir())):
                return None
            path.mkdir(parents=True, exist_ok=True)
            (path / "logs").mkdir()  # of two runs that start at once, one succeeds
        except OSError as error:
            if isinstance(error, FileExistsError) and error.filename == str(path / "logs"):
                return None
            for folder in made:
                with suppress(OSError):
                    folder.rmdir()
            raise _unwritable(path, error) from None
        return cls(path, made)

    def release(self) -> None:
        """Undo the claim, for a run that was refused before anything started."""
        for entry in (entry for entry in self.path.iterdir() if entry.name != EARLIER):
            remove_tree(entry)
        for folder in self._made:
            if not any(folder.iterdir()):
                folder.rmdir()

    def has_plan(self) -> bool:
        return (self.path / PLAN).is_file() and (self.path / REQUEST).is_file()

    def read_request(self) -> BuildRequest:
        """The run may be a stranger's, so it names no settings of this host."""
        return read_record(BuildRequest, self.path / REQUEST).with_options(settings_file=None)

    def read_plan(self) -> KeyedPlan:
        return read_record(KeyedPlan, self.path / PLAN, migrations.plan)

    def log(self, name: str) -> Path:
        return self.path / "logs" / f"{name}.log"

    def log_entry(self, name: str) -> str | None:
        """The log's path as a report gives it, if there is such a log."""
        return self.relative(self.log(name)) if self.log(name).exists() else None

    def events(self, name: str) -> Path:
        return self._folder("events") / f"{name}.jsonl"

    def inputs(self) -> Path:
        return self._folder("inputs")

    def change(self, change: Change) -> Path:
        """The files of a pull request or commit."""
        number = f"pr{change.pull_request}-" if change.pull_request else ""
        return self.path / "changes" / f"{change.repository}-{number}{change.commit[:12]}"

    def tree(self, name: str) -> Path:
        """The prefix of a requested or failed build."""
        return self._folder("trees") / name

    def work(self, name: str) -> Path:
        """A build's own folders: build, temporary and home."""
        return self._folder("work") / name

    def edited(self, name: str) -> Path:
        """The files that an option such as --inject-checksums wrote."""
        (folder := self._folder("edited") / name).mkdir(exist_ok=True)
        return folder

    def relative(self, path: Path) -> str:
        return str(path.relative_to(self.path))

    def tidy(self) -> None:
        for folder in self.path.iterdir():
            if folder.name != "logs" and folder.is_dir() and not any(folder.iterdir()):
                folder.rmdir()

    def drop_work(self) -> None:
        remove_tree(self.path / "work")

    def _folder(self, name: str) -> Path:
        (self.path / name).mkdir(exist_ok=True)
        return self.path / name


def _unwritable(path: Path, error: OSError) -> EbrigError:
    message = f"Cannot make the run directory {path}: {error.strerror}."
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return HostError(message, "Free some space, or choose another --out.", kind="disk-full")
    return UsageError(message, "Choose another with --out.")


def read_record(model: type[_Model], path: Path, migrate: Callable[[Any], Any] | None = None) -> _Model:
    remedy = "Get a complete copy of the run, or upgrade ebrig."
    document = parse_json(read_text("file", path), str(path), remedy)
    return load_stored(model, migrate(document) if migrate else document, str(path), remedy)
