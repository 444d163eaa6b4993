"""What a phase found, read from eb's output or from ebrig's report, and kept as JSON."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from ebrig.core.files.trees import walk

# EasyBuild's logs, test report and reprod folder, and ebrig's own records.
_RECORD_OF_A_RUN = re.compile(
    r"software/[^/]+/[^/]+/easybuild/"
    r"(reprod(_[\d_]+)?/.*|easybuild-[^/]*(\.log(\.\w+)?|_test_report\.md)|ebrig-[\w-]+\.json)"
)
_UNIT_SECONDS = {"hour": 3600, "min": 60, "sec": 1}


class Outcome(BaseModel):
    """Of one easyconfig. One with blocks is several builds."""

    verdicts: list[str] = []
    modules: list[str] = []
    seconds: float = 0
    identical: bool | None = None
    differences: list[dict[str, Any]] = []

    @property
    def verdict(self) -> str:
        return (
            next((each for each in self.verdicts if each != "built"), "built") if self.verdicts else "absent"
        )


class Result(BaseModel):
    invocation: str  # when the script was started
    seconds: float
    cpu_seconds: float
    timed_out: bool = False
    outcomes: dict[str, Outcome] = {}
    files: list[str] = []
    of: str | None = None  # the invocation whose run was reproduced

    def outcome(self, easyconfig: str) -> Outcome:
        return self.outcomes.get(easyconfig, Outcome())


def from_output(output: str, names: Sequence[str]) -> dict[str, Outcome]:
    outcomes: dict[str, Outcome] = {}
    for part in output.split("== processing EasyBuild easyconfig ")[1:]:
        # For each block of an easyconfig, eb writes a file whose name holds the original's.
        path = part.partition("\n")[0]
        outcome = outcomes.setdefault(max((n for n in names if n in path), key=len, default=path), Outcome())
        outcome.modules += re.findall(r"^== building and installing (\S+)\.\.\.$", part, re.MULTILINE)
        end = re.search(r"^== (COMPLETED|FAILED): Install.*?\(took ([^)]*)\)", part, re.MULTILINE | re.DOTALL)
        outcome.verdicts.append("built" if end and end[1] == "COMPLETED" else "failed")
        for number, unit in re.findall(r"(\d+) (hour|min|sec)", end[2] if end else ""):
            outcome.seconds += int(number) * _UNIT_SECONDS[unit]
    return outcomes


def from_builds(builds: Iterable[Mapping[str, Any]], origin_of: Callable[[str], str]) -> dict[str, Outcome]:
    outcomes: dict[str, Outcome] = {}
    for build in builds:
        outcome = outcomes.setdefault(origin_of(build["easyconfig"]), Outcome(identical=True))
        outcome.verdicts.append(build["status"])
        outcome.modules += filter(None, [build.get("module")])
        outcome.seconds += build.get("seconds") or 0
        outcome.differences += build.get("differences") or []
        if build.get("identical") is False or outcome.identical:
            outcome.identical = build.get("identical")
    return outcomes


def installed_files(prefixes: Iterable[Path]) -> list[str]:
    names = {
        str(path.relative_to(prefix))
        for prefix in prefixes
        for top in (prefix / "software", prefix / "modules")
        if top.is_dir()
        for path in walk(top)
    }
    return sorted(name for name in names if not _RECORD_OF_A_RUN.fullmatch(name))
