"""Choosing the build that is closest to a report, and saying how close that is."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cache
from typing import Any, Self

from ebrig.core.choices import ARCHITECTURES
from ebrig.core.errors import HostError, UsageError
from ebrig.core.files.publishing import sharing
from ebrig.core.host import cpu, gpus, machine
from ebrig.core.process import Watch, Watchdog
from ebrig.core.progress import Progress
from ebrig.core.report import Finding, Report
from ebrig.core.request import GitOptions, Options
from ebrig.core.settings import cache_directory
from ebrig.core.text import timestamp, version_numbers
from ebrig.easybuild import arguments, optarch, releases
from ebrig.easybuild.git import Repository
from ebrig.images.selection import catalogue, options_with_system
from ebrig.reports.diagnosis import cuda
from ebrig.reproduce import their_easybuild, their_options, their_system
from ebrig.reproduce.replay import Replay
from ebrig.reproduce.their_easybuild import Version
from ebrig.reproduce.their_options import CarriedOptions

_CAPABILITIES = "--cuda-compute-capabilities"


@dataclass(frozen=True)
class Overrides:
    """What the user gave, which beats every choice."""

    flags: Mapping[str, Any]
    easyconfigs: Sequence[str]
    eb_args: Sequence[str]
    date: datetime | None

    def checked(self, options: Options) -> Self:
        """With each flag spelt as in `options`, so that "arm64" has become "aarch64"."""
        return replace(self, flags={name: getattr(options, name) for name in self.flags})


@dataclass
class Attempt:
    theirs: Report
    easyconfigs: list[str]
    eb_args: list[str]
    settings: dict[str, Any]
    carried: CarriedOptions
    version: Version | None  # None if the user chose
    is_replay: bool
    their_cpu_flags: str | None


class Chooser:
    """Chooses attempts, and asks only once whether EasyBuild's repositories can be reached."""

    def __init__(self, options: GitOptions, progress: Progress, watchdog: Watchdog) -> None:
        self._progress, self._watch = progress, Watch(progress.log, watchdog.check_signals)
        self._has_git = cache(Repository("framework", options, self._watch).is_reachable)

    def choose(self, theirs: Report, overrides: Overrides, replay: Replay | None, fetches: bool) -> Attempt:
        """With `fetches`, it gets the commits of EasyBuild that the report leads to, or takes a release."""
        chosen = _closest(theirs, overrides, replay, self._has_git)
        if fetches and chosen.version and not releases.is_release(chosen.version.choice):
            options = options_with_system(chosen.settings)
            try:
                with sharing(cache_directory(options)):
                    releases.obtain(options, self._progress, self._watch)
            except (HostError, UsageError) as error:
                advice = "The nearest release of EasyBuild is used instead."
                self._progress.warning(Finding(kind="download", message=error.message, advice=advice))
                return _closest(theirs, overrides, replay, has_git=None)
        return chosen


def _closest(
    theirs: Report, overrides: Overrides, replay: Replay | None, has_git: Callable[[], bool] | None
) -> Attempt:
    flags, posted = dict(overrides.flags), theirs.posted
    date = overrides.date or (posted.date if posted else theirs.run.started if theirs.run else None)
    carried = their_options.carry(theirs)
    if replay:
        carried = CarriedOptions(replay.eb_args, replay.left_out, theirs.easybuild.optarch, are_known=True)
    names = list(overrides.easyconfigs or (replay.easyconfigs if replay else _easyconfigs_of(theirs)))
    chosen = None if "easybuild" in flags else their_easybuild.choose(theirs, date, names, has_git)
    easybuild = chosen.release if chosen else str(flags["easybuild"])
    is_4 = easybuild.startswith("4.")

    settings: dict[str, Any] = dict(replay.settings) if replay else {}
    their_arch = their_system.architecture(theirs.system)
    arch = flags.get("arch") or (their_arch if their_arch in ARCHITECTURES else machine.architecture())
    settings |= {"arch": arch, "easybuild": chosen.choice if chosen else easybuild}
    if not (flags.get("image") or flags.get("recipe")):
        systems = catalogue()
        fitting = [
            entry
            for entry in systems.systems.values()
            if arch in entry.architectures and (is_4 or arch not in entry.easybuild_4_only_on)
        ]
        own = next((entry for entry in fitting if theirs.image and entry.id == theirs.image.os), None)
        entry = (
            systems.get(flags["os"]) if "os" in flags else own or their_system.nearest(theirs.system, fitting)
        )
        settings["os"] = entry.id
        if (theirs.system.python or "").startswith("2.") and entry.python2 and is_4:
            settings["python"] = "2.7"
        elif replay and replay.lock and entry is own:
            python, usual = (
                ".".join((each or "").split(".")[:2]) for each in (theirs.system.python, entry.python)
            )
            settings |= {"python": python} if python.startswith("3.") and python != usual else {}
    target = _cpu_target(theirs, carried.optarch, arch) if arch == (their_arch or arch) else {}
    if replay and replay.lock and has_our_cpu(theirs) and "optarch" in target:
        target = {"optarch": carried.optarch} if carried.optarch else {}  # software records how it was spelt
    if "optarch" in flags or "compile_for" in flags:
        settings.pop("compile_for", None)
    elif "compile_for" not in settings:
        settings |= target
    if theirs.system.gpus and arch == machine.architecture() and gpus.has_any(theirs.system.gpus[0].vendor):
        settings["gpus"] = "all"
    elif theirs.system.gpus is not None:
        settings["gpus"] = "none"
    if posted and posted.account:
        settings["github_account"] = posted.account

    words = [*carried.arguments, *([] if replay else _changes(theirs, carried, date))]
    has_no_gpu = (settings | flags).get("gpus", "none") == "none"
    if has_no_gpu and not any(word.startswith(_CAPABILITIES) for word in words):
        words += _capabilities(theirs)
    for name in {"robot_path", "packages"} & flags.keys():
        flags[name] = [*flags[name], *settings.get(name, [])]
    if "env" in flags:  # of two with one name, the last wins
        flags["env"] = [*settings.get("env", []), *flags["env"]]
    eb_args = _overridden(words, _dated(overrides.eb_args, date))
    their_flags = next(iter(target.values()), None)
    return Attempt(theirs, names, eb_args, settings | flags, carried, chosen, bool(replay), their_flags)


def _easyconfigs_of(report: Report) -> list[str]:
    """Those that failed, if any did: the others are built only if these need them."""
    failed = [build.easyconfig for build in report.builds if build.status == "failed"]
    typed = [word.rpartition("/")[2] for word in report.easybuild.command_line[1:]]
    requested = [build.easyconfig for build in report.builds if build.requested]
    # A tweaked easyconfig has no file of its own.
    is_tweaked = any(word.startswith("--try-") for word in report.easybuild.command_line)
    for names in [] if is_tweaked else failed, requested, typed, [b.easyconfig for b in report.builds]:
        if plain := [name for name in names if re.fullmatch(r"\w[\w.+-]*\.eb", name, re.ASCII)]:
            return list(dict.fromkeys(plain))
    return []


def has_our_cpu(theirs: Report) -> bool:
    target = their_system.microarchitecture(theirs.system)
    return target == cpu.microarchitecture() or (not target and theirs.system.cpu_model == cpu.model())


def _cpu_target(theirs: Report, their_optarch: str | None, arch: str) -> dict[str, str]:
    target = cpu.microarchitecture() if has_our_cpu(theirs) else their_system.microarchitecture(theirs.system)
    native = their_system.native_flags(theirs.system, target) if target else ""
    flags = optarch.made_explicit(their_optarch, native) if their_optarch else native
    if not flags:
        return {}
    runs_as = cpu.target_of(flags, arch)
    cannot_run = arch == machine.architecture() and runs_as and cpu.lacks_for(runs_as)
    return {"compile_for" if cannot_run and theirs.system.cpu_model != cpu.model() else "optarch": flags}


def _changes(theirs: Report, carried: CarriedOptions, date: datetime | None) -> list[str]:
    posted, when = theirs.posted, f"@{timestamp(date)}" if date else ""
    specs = {
        "from-pr": [f"{number}{when}" for number in (posted.pull_requests if posted else [])],
        "include-easyblocks-from-pr": [f"{number}{when}" for number in theirs.easybuild.easyblock_prs],
    }
    if posted and posted.easyblocks_commit:
        specs["include-easyblocks-from-commit"] = [posted.easyblocks_commit]
    exact: dict[str, list[str]] = {}
    for change in theirs.changes:
        name = ("from-" if change.repository == "easyconfigs" else "include-easyblocks-from-") + (
            "pr" if change.pull_request else "commit"
        )
        spec = f"{change.pull_request}@{change.commit}" if change.pull_request else change.commit
        exact.setdefault(name, []).append(spec)
    words = [f"--{name}={','.join(values)}" for name, values in (specs | exact).items() if values]
    return _overridden(words, carried.commits)


def _capabilities(theirs: Report) -> list[str]:
    """With no GPU here, the code is still compiled for theirs."""
    known = {gpu.compute_capability or cuda.capability_of(gpu.model) for gpu in theirs.system.gpus or []}
    plain = [each for each in known if each and re.fullmatch(r"\d+\.\d", each)]
    return [f"{_CAPABILITIES}={','.join(sorted(plain, key=version_numbers))}"] if plain else []


def _overridden(words: Sequence[str], stronger: Sequence[str]) -> list[str]:
    given = arguments.parse(stronger)
    names = {argument.name for argument in given}
    return [
        str(argument) for argument in [*(a for a in arguments.parse(words) if a.name not in names), *given]
    ]


def _dated(words: Sequence[str], date: datetime | None) -> list[str]:
    """The pull requests that the user named are taken as they were then, too."""
    pin = f"\\g<0>@{timestamp(date)}" if date else r"\g<0>"
    return [
        re.sub(r"(?<=[=,])\d+(?=,|$)", pin, str(each)) if each.name.endswith("from-pr") else str(each)
        for each in arguments.parse(words)
    ]
