"""What differs between reports, and which differences go with failing."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from pydantic import BaseModel

from ebrig.core import easybuild_options
from ebrig.core.report import Report

_OUTCOMES = ("status", "failed easyconfigs", "failed step", "cause", "failed tests")
_ABSENT = {"option": "off", "package": "absent", "variable": "unset"}
_NUMEROUS = ("variable", "package")  # these come last
# They differ between any two logins, and shape no build.
_OF_A_LOGIN = re.compile(
    r"_|_Module.*|_*LMOD_.*|__.*|BASH_.*|(OLD)?PWD|SHLVL|HOME|USER|LOGNAME|MAIL|HOST(NAME)?|HIST.*|SSH_.*|XDG_.*|DBUS_.*"
    r"|(COLOR)?TERM.*|TMUX.*|STY|WINDOW.*|LS_COLORS|LESS.*|PS\d|PROMPT_.*|EDITOR|PAGER|EB_SCRIPT_PATH|MOTD_SHOWN|_LMFILES_"
)
_OF_A_JOB = re.compile(r"(SLURM|PBS|LSB|SGE|PMIX?)_")


class Difference(BaseModel):
    aspect: str
    values: list[str | None]  # one for each report; null where it does not say


class Separation(BaseModel):
    aspect: str
    passing: list[str]
    failing: list[str]


class Comparison(BaseModel):
    differences: list[Difference]
    separating: list[Separation]  # no value of these is seen in both a passing and a failing report


def passed(report: Report) -> bool:
    return report.status in ("success", "partial") and report.total != 0


def describe(report: Report) -> str:
    system, author = report.system, report.posted and report.posted.author
    name = " ".join(filter(None, [system.os_name, system.os_version]))
    parts = [
        name,
        system.arch,
        system.microarch or system.cpu_model,
        *(gpu.model for gpu in system.gpus or []),
    ]
    return f"{report.status}: {', '.join(filter(None, parts))}" + (f", by {author}" if author else "")


def compare(reports: Sequence[Report]) -> Comparison:
    tables = [_aspects(report) for report in reports]
    names = dict.fromkeys(name for table in tables for name in table if not name.endswith(" "))
    differences, separating = [], []
    for name in sorted(names, key=_place):
        # A report that lists options, variables or packages thereby says which ones it lacks.
        kind = name.partition(" ")[0] + " "
        values = [table.get(name, table.get(kind)) for table in tables]
        if len(set(values) - {None}) < 2:
            continue
        differences.append(Difference(aspect=name, values=values))
        pairs = list(zip(reports, values, strict=True))
        passing = {value for report, value in pairs if passed(report)}
        failing = {value for report, value in pairs if report.status == "failed"}
        both = passing & failing
        if passing and failing and not both and None not in passing | failing and name not in _OUTCOMES:
            separating.append(Separation(aspect=name, passing=_sorted(passing), failing=_sorted(failing)))
    # One value on each side says more than a different value in every report.
    separating.sort(key=lambda each: (_place(each.aspect), len(each.passing + each.failing)))
    return Comparison(differences=differences, separating=separating)


def nearest_passing(report: Report, others: Sequence[Report]) -> tuple[int, list[Separation]] | None:
    """The index of the passing report that differs least from this one, and how it differs."""
    pairs = [(n, compare([report, other]).separating) for n, other in enumerate(others) if passed(other)]
    return min(pairs, key=lambda pair: len(pair[1]), default=None)


def _place(aspect: str) -> int:
    kind = aspect.partition(" ")[0]
    return _NUMEROUS.index(kind) + 1 if kind in _NUMEROUS else 0


def _sorted(values: set[str | None]) -> list[str]:
    return sorted(map(str, values))


def _aspects(report: Report) -> dict[str, str | None]:
    system, easybuild = report.system, report.easybuild
    gpus, failed = system.gpus, [build for build in report.builds if build.status == "failed"]
    names = {build.easyconfig for build in failed}
    causes = [finding.kind for finding in report.findings if finding.easyconfig in names]
    tests = sorted({test for build in report.builds for test in build.failed_tests})
    release = re.match(r"[\w.]*", system.os_version or "")
    name = re.sub(r" (GNU/)?Linux$", "", system.os_name or "", flags=re.IGNORECASE).lower()
    table = {
        "status": report.status,
        "os": f"{name} {release[0] if release else ''}".strip() or None,
        "glibc": system.glibc,
        "arch": system.arch,
        "cpu": system.microarch,
        "cpu model": system.cpu_model,
        "gpu": None if gpus is None else ", ".join(sorted({gpu.model for gpu in gpus})) or "none",
        "gpu count": None if gpus is None else str(sum(gpu.count for gpu in gpus)),
        "gpu driver": None if gpus is None else ", ".join(sorted({str(g.driver) for g in gpus})) or "none",
        "python": system.python,
        "gcc": system.gcc,
        "kernel": system.kernel,
        "modules tool": system.modules_tool,
        "easybuild": easybuild.version,
        "easybuild commits": ",".join(commit[:12] for commit in easybuild.commits) or None,
        "easyblock pull requests": ", ".join(map(str, easybuild.easyblock_prs)) or "none",
        "failed easyconfigs": ", ".join(sorted(names)) or ("none" if passed(report) else None),
        "failed step": failed[0].failed_step if failed else None,
        "cause": causes[0] if causes else None,
        "failed tests": ", ".join(tests) or ("none" if report.run or causes else None),
    }
    table |= {f"easyconfig {b.easyconfig}": b.sha256[:12] for b in report.builds if b.sha256}
    table |= {f"patch {patch.name}": patch.sha256[:12] for build in report.builds for patch in build.patches}
    listed = {"option": _options(report), "package": report.image.packages if report.image else {}}
    listed["variable"] = _variables(report)
    for kind, values in listed.items():
        table |= {f"{kind} {name}": value for name, value in values.items()}
        table[f"{kind} "] = _ABSENT[kind] if values else None
    return table


def _options(report: Report) -> dict[str, str]:
    options = {}
    for name, value in easybuild_options.settings_in(report.easybuild.configuration).items():
        if value and name in ("hooks", "include-easyblocks"):
            value = ",".join(PurePosixPath(path).name for path in str(value).split(","))
        if not easybuild_options.is_harmless(name) and not str(value).startswith("/"):
            options[f"--{name}"] = {True: "on", False: "off"}[value] if isinstance(value, bool) else value
    return options


def _variables(report: Report) -> dict[str, str]:
    """Of a job's variables only their presence counts, as their values differ in every job."""
    variables = {}
    for name, value in sorted(report.easybuild.environment.items()):
        if job := _OF_A_JOB.match(name):
            variables[f"{job[0]}*"] = "set"
        elif not _OF_A_LOGIN.fullmatch(name):
            variables[name] = value or '""'
    return variables
