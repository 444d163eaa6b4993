"""The three builds of a row. Each has a folder of its own, with its logs and its result."""

import json
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from contenders import Contenders, peer_folder
from ebrig.core.files.trees import remove_tree
from measuring import Command, run
from upstream import results, second_user
from upstream.following import follow
from upstream.inputs import Row
from upstream.results import Result
from upstream.selection import COMPILER

NAMES = ("eb", "ebrig", "reproduce")
_FETCHED = ("digests", "easybuild", "images", "runtimes")  # the parts of a cache that know of no build
_OPTARCH = "--optarch=GENERIC"


def kept(row: Row, phase: str) -> Result | None:
    path = row.folder / phase / "result.json"
    return Result.model_validate_json(path.read_text()) if path.exists() else None


@dataclass(frozen=True)
class Phases:
    row: Row
    cache: Path
    options: Sequence[str]  # those that choose the image
    limit: int  # seconds
    invocation: str

    def by_hand(self) -> None:
        folder = self._start("eb", "with eb by hand")
        prefix, work = peer_folder(folder / "prefix"), peer_folder(folder / "work")
        # Its output goes to standard error, as ebrig's progress does.
        eb = [
            "sh",
            "-c",
            'PYTHONUNBUFFERED=1 exec "$@" >&2',
            "sh",
            "timeout",
            "--kill-after=60",
            str(self.limit),
        ]
        eb += ["eb", *self.row.names, "--keep-going", _OPTARCH, "--tmp-logdir=/work/logs"]
        eb += self.row.eb_arguments(Path("/files"))
        command = self._both(folder, self.cache).peer_command(self.row.files, eb, prefix=prefix, work=work)
        result = self._follow(command, folder, "== (building and installing|COMPLETED|FAILED)|ERROR")
        result.outcomes = results.from_output((folder / "stderr").read_text(), self.row.names)
        result.files = results.installed_files([prefix])
        self._keep(folder, result)

    def with_ebrig(self) -> None:
        folder = self._start("ebrig", "with ebrig")
        (cache := folder / "cache").mkdir()
        for name in _FETCHED:
            (self.cache / name).mkdir(exist_ok=True)
            (cache / name).symlink_to(self.cache / name)
        # This makes the image and compiles EasyBuild, which the other side has done too when it starts.
        run(self._both(folder, self.cache).ebrig_command("plan", folder / "warm-up", COMPILER))
        arguments = [str(self.row.files / name) for name in self.row.names]
        arguments += [*self._common(), _OPTARCH, "--", *self.row.eb_arguments(self.row.files)]
        command = self._both(folder, cache).ebrig_command("build", folder / "run", *arguments)
        result = self._follow(command, folder)
        builds = _printed(folder).get("builds", [])
        result.outcomes = results.from_builds(builds, self.row.origin_of)
        result.files = results.installed_files(
            folder / "run" / each["tree"] for each in builds if each["tree"]
        )
        self._keep(folder, result)

    def reproduced(self, ebrig: Path, user: str, engine: str) -> None:
        if not (first := kept(self.row, "ebrig")):
            sys.exit("There is no run to reproduce. Add --again ebrig.")
        folder = self._start("reproduce", f"again, as {user} under {engine}")
        command: Command = [
            *(ebrig, "reproduce", self.row.folder / "ebrig/run", "--yes", "--offline", f"--engine={engine}"),
            *(f"--cache-dir={folder / 'cache'}", f"--out={folder / 'run'}", *self._common(), *self.options),
        ]
        result = self._follow(command, folder, **second_user.process_options(user, folder))
        builds = (_printed(folder).get("report") or {}).get("builds", [])
        result.outcomes = results.from_builds(builds, self.row.origin_of)
        result.of = first.invocation
        self._keep(folder, result)

    def _common(self) -> list[str]:
        return ["--json", f"--sources={self.row.sources}", f"--timeout={self.limit}"]

    def _both(self, folder: Path, cache: Path) -> Contenders:
        return Contenders(folder, [*self.options, f"--cache-dir={cache}"], self.row.sources)

    def _start(self, phase: str, how: str) -> Path:
        print(f"Building the {len(self.row.names)} {self.row.name} easyconfigs {how}.", file=sys.stderr)
        remove_tree(folder := self.row.folder / phase)
        folder.mkdir()
        return folder

    def _follow(self, command: Command, folder: Path, shown: str = "", **options: Any) -> Result:
        seconds, cpu_seconds = follow(command, folder, self.limit, shown, **options)
        return Result(
            invocation=self.invocation,
            seconds=seconds,
            cpu_seconds=cpu_seconds,
            timed_out=seconds > self.limit,
        )

    def _keep(self, folder: Path, result: Result) -> None:
        if not result.outcomes:
            sys.exit(f"That built nothing. See {folder / 'stderr'}")
        (folder / "result.json").write_text(result.model_dump_json(indent=1))


def _printed(folder: Path) -> Any:
    return json.loads((folder / "stdout").read_text() or "{}")
