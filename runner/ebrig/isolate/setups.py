"""A set-up: all about a build that a trial can vary, as separate parts with plain values."""

import json
import shlex
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

from ebrig.core.files.hashing import file_digest, short_digest
from ebrig.core.files.publishing import publishing
from ebrig.core.files.trees import link_or_copy
from ebrig.core.request import BuildRequest
from ebrig.images.selection import options_with_system

Aspect = Literal["os", "package", "easybuild", "python", "optarch", "gpus", "env", "option", "file"]


class Part(NamedTuple):
    aspect: Aspect
    name: str | None = None
    role: str = ""  # tells apart those of one name


OS = Part("os")
EASYBUILD = Part("easybuild")
PYTHON = Part("python")
OPTARCH = Part("optarch")
GPUS = Part("gpus")
SETTINGS = (OS, EASYBUILD, PYTHON, OPTARCH, GPUS)
PREFIX, OFFLINE = Part("option", "--prefix", "setting"), Part("option", "--offline", "setting")
TARGET = Part("file", None, "target")  # its value names the easyconfig that is built
PARALLEL = Part("option", "--parallel")
# A variable that only the requested build gets leaves the dependencies cached, so each is two parts.
OF_THE_TARGET, OF_DEPENDENCIES = "target", "dependencies"
EASYBLOCKS, PULL_REQUEST = "--include-easyblocks", "--include-easyblocks-from-pr"
COMPILE_ONLY = "compile only: "  # before a CPU target that this host cannot run
CHECKSUMS = "checksums.json"

Setup = dict[Part, str]  # what it lacks is unset, or is as EasyBuild ships it


@dataclass
class Requests:
    """Turns set-ups into builds."""

    settings: dict[str, Any]  # what all of them share
    files: dict[str, Path] = field(default_factory=dict)  # by the value that a set-up has for each
    checksums: dict[str, Any] = field(default_factory=dict)  # likewise, the content of each checksums.json
    pull_requests: dict[str, Setup] = field(default_factory=dict)  # likewise, the easyblocks that a run kept
    is_in_current_folder: bool = False  # whether a name means a file there, as it does for a report

    def value_for(self, file: Path) -> str:
        self.files.setdefault(digest := file_digest(file), file)
        return digest

    def of(self, setup: Setup, inputs: Path, stop_after: str | None) -> BuildRequest:
        """Raises UsageError for a combination that does not exist."""
        setup = self.with_kept_easyblocks(setup)
        folder = self._folder_for(setup, inputs)
        values: dict[str, Any] = {part.aspect: setup.get(part) for part in SETTINGS}
        if (values["optarch"] or "").startswith(COMPILE_ONLY):
            values |= {"optarch": None, "compile_for": values["optarch"].removeprefix(COMPILE_ONLY)}
        given = self.settings | values | {"prefix": setup.get(PREFIX), "offline": OFFLINE in setup}
        options = options_with_system(given)
        everywhere, overridden = _variables(setup)
        options = options.replace(
            gpus=values["gpus"] or "none",
            **({} if values["python"] else {"python": None}),
            **({} if values["optarch"] else {"optarch": None}),
            packages=tuple(sorted(part.name for part in setup if part.aspect == "package" and part.name)),
            env=(*self.settings["env"], *everywhere),
            requested_env=tuple(overridden),
            robot_path=(folder, *options.robot_path),
            reuse=False,
            keep_deps=False,
            baseline=False,
            check=False,
        )
        words = self._arguments(setup, folder)
        if stop_after and Part("option", "--stop") not in setup:
            words.append(f"--stop={stop_after}")
        names = [
            str(folder / name) if Part("file", name) in setup else name for name in shlex.split(setup[TARGET])
        ]
        here = None if self.is_in_current_folder else folder
        return BuildRequest(
            easyconfigs=tuple(names), eb_args=tuple(words), options=options, current_folder=here
        )

    def with_kept_easyblocks(self, setup: Setup) -> Setup:
        """A pull request that a run has kept is not fetched again. Its files replace those of their names."""
        kept = [part for part in setup if part.aspect == "easybuild" and setup[part] in self.pull_requests]
        expanded = {part: value for part, value in setup.items() if part not in kept}
        for part in sorted(kept, key=str):
            expanded |= self.pull_requests[setup[part]]
        return expanded

    def _arguments(self, setup: Setup, folder: Path) -> list[str]:
        words, lists = [], defaultdict(list)
        for part, value in sorted(setup.items(), key=str):
            if part.aspect == "option" and not part.role:
                words += shlex.split(value)
            elif part.aspect == "easybuild" and part.role:
                lists[PULL_REQUEST].append(value)
            elif part.aspect == "file" and part.role.startswith("--"):
                lists[part.role].append(str(folder / self._place_of(part, value)))
        return [*words, *(f"{flag}={','.join(values)}" for flag, values in lists.items())]

    def _folder_for(self, setup: Setup, inputs: Path) -> Path:
        files = {part: value for part, value in setup.items() if part.aspect == "file" and part != TARGET}
        folder = inputs / short_digest(*sorted(map(str, files.items())))[:12]
        if not folder.is_dir():
            with publishing(folder) as draft:
                for part, value in files.items():
                    if value in self.checksums:
                        (draft / CHECKSUMS).write_text(json.dumps(self.checksums[value]))
                    else:
                        link_or_copy(self.files[value], draft / self._place_of(part, value))
        return folder

    def _place_of(self, part: Part, value: str) -> Path:
        """The name of its folder tells EasyBuild what kind of toolchain component a file is."""
        return (
            Path(".options", part.role[2:], *self.files[value].parts[-2:])
            if part.role
            else Path(str(part.name))
        )


def _variables(setup: Setup) -> tuple[list[str], list[str]]:
    """Those of all builds, and what differs for the requested one."""

    def having(*roles: str) -> Mapping[str, str]:
        return {
            str(part.name): value
            for part, value in setup.items()
            if part.aspect == "env" and part.role in roles
        }

    shared, own = having("", OF_DEPENDENCIES), having("", OF_THE_TARGET)
    differing = sorted(name for name in {*shared, *own} if shared.get(name) != own.get(name))
    overridden = [f"{name}={own[name]}" if name in own else name for name in differing]
    return [f"{name}={value}" for name, value in sorted(shared.items())], overridden
