"""From a run directory or a report to a set-up. It takes from them only what `reproduce` takes."""

import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from ebrig.core.errors import UsageError
from ebrig.core.report import Build, Report
from ebrig.core.request import ReachOptions
from ebrig.core.run_directory import RunDirectory
from ebrig.core.secrets import is_secret
from ebrig.core.settings import load_options
from ebrig.easybuild import arguments, history
from ebrig.easybuild.history import software_of
from ebrig.images.selection import options_with_system
from ebrig.isolate import run_files, setups
from ebrig.isolate.setups import Part, Requests, Setup
from ebrig.reports.same_failure import cause_of
from ebrig.reproduce import attempt, replay
from ebrig.reproduce.attempt import Attempt, Chooser, Overrides

_WITH_SEVERAL_FILES = ("include-easyblocks", "include-toolchains", "include-module-naming-schemes")
_VARIED = "os easybuild python optarch compile_for gpus prefix offline packages env requested_env"


@dataclass
class Side:
    report: Report
    setup: Setup
    arch: str
    build: Build | None  # the one that is compared
    left_out: list[str] = field(default_factory=list)
    is_a_run: bool = False
    guessed_easybuild: bool = False
    names_in_use: set[str] = field(default_factory=set)  # of the files that its graph asks for


@dataclass
class SideReader:
    overrides: Overrides
    chooser: Chooser
    is_dry_run: bool
    requests: Requests = field(default_factory=lambda: Requests({}))

    def failing(self, report: Report, run: Path | None, passing: Report | None) -> Side:
        """Only the easyconfig that failed is requested, so each trial builds it anew."""
        failed = _failure_to_isolate(report, passing, self.overrides.easyconfigs)
        chosen = self._attempt(report, run, failed)
        has_change = any(word.startswith(("--from-pr", "--from-commit")) for word in chosen.eb_args)
        if not chosen.easyconfigs and not has_change:
            raise UsageError(
                "The failing report does not name its easyconfig.", "Give it as a further argument."
            )
        flags, own = self.overrides.flags, load_options(self.overrides.flags)
        shared = {name: value for name, value in chosen.settings.items() if name not in _VARIED.split()}
        # No result may show their values, so all trials get them.
        hidden = [
            each
            for each in own.env
            if "=" not in each or is_secret(*each.partition("=")[::2], own.not_secret)
        ]
        self.requests.settings = shared | {"robot_path": flags.get("robot_path", []), "env": hidden}
        if failed and (cause := cause_of(report, failed)) and cause.kind == "timeout" and not own.timeout:
            limit = RunDirectory(run).read_request().options.timeout if run and chosen.is_replay else None
            if not limit:
                raise UsageError("That build ran out of time, and might never end here.", "Give a --timeout.")
            self.requests.settings["timeout"] = limit
        return self._side(chosen, run, failed)

    def passing(self, report: Report, run: Path | None, failing: Side) -> Side:
        names = shlex.split(failing.setup[setups.TARGET])
        counterpart = _counterpart(report, failing.build, names)
        if counterpart and counterpart.status == "failed":
            remedy = "Give the run that passed first, and the one that failed last."
            raise UsageError(f"{counterpart.easyconfig} has failed on the passing side too.", remedy)
        chosen = self._attempt(report, run, counterpart)
        if not (counterpart and chosen.easyconfigs):
            chosen.easyconfigs = names
        return self._side(chosen, run, counterpart)

    def _attempt(self, report: Report, run: Path | None, build: Build | None) -> Attempt:
        name = build.easyconfig if build else None
        replayed = replay.of(run, load_options(self.overrides.flags), only=name) if run else None
        # A run has its own copy of an easyconfig that it knows.
        given = replace(self.overrides, easyconfigs=[]) if replayed and build else self.overrides
        chosen = self.chooser.choose(report, given, replayed, fetches=not self.is_dry_run)
        if name in chosen.easyconfigs:
            chosen.easyconfigs = [name]
        if run and replayed and "python" not in self.overrides.flags:
            chosen.settings["python"] = RunDirectory(run).read_request().options.python
        return chosen

    def _side(self, chosen: Attempt, run: Path | None, build: Build | None) -> Side:
        report, options = chosen.theirs, options_with_system(chosen.settings)
        setup: Setup = {part: value for part in setups.SETTINGS if (value := getattr(options, part.aspect))}
        if not options.demanded_gpus:
            setup.pop(setups.GPUS, None)
        is_native = not chosen.carried.optarch and "optarch" not in self.overrides.flags
        if options.compile_for:
            setup[setups.OPTARCH] = setups.COMPILE_ONLY + options.compile_for
        elif is_native and attempt.has_our_cpu(report):
            setup.pop(setups.OPTARCH, None)  # spelt as they spelt it, so that their dependencies are cached
        setup[setups.PREFIX] = options.prefix
        setup |= {setups.OFFLINE: "on"} if options.offline else {}
        setup |= {Part("package", name): "installed" for name in options.packages}
        setup |= _variables(chosen.settings["env"] if chosen.is_replay else options.env, options)
        setup |= dict(self._parts_of_arguments(chosen.eb_args))
        names, in_use = chosen.easyconfigs, set[str]()
        if run and chosen.is_replay:
            files, in_use = run_files.of(run, self.requests)
            setup = run_files.with_pull_requests(setup | files, run, report.changes, self.requests)
            names = [Path(name).name if Path(name).is_relative_to(run) else name for name in names]
        self.requests.is_in_current_folder |= not chosen.is_replay or bool(self.overrides.easyconfigs)
        setup[setups.TARGET] = shlex.join(names)
        is_guessed = bool(chosen.version and chosen.version.guessed_from)
        left_out = chosen.carried.left_out
        return Side(report, setup, str(options.arch), build, left_out, chosen.is_replay, is_guessed, in_use)

    def _parts_of_arguments(self, words: list[str]) -> Iterator[tuple[Part, str]]:
        by_name = defaultdict(list)
        for argument in arguments.parse(words):
            values = str(argument.value).split(",")
            if argument.flag == setups.PULL_REQUEST:
                yield from ((Part("easybuild", None, each.partition("@")[0]), each) for each in values)
            elif argument.name in arguments.FILE_OPTIONS and all(Path(each).is_file() for each in values):
                for path in map(Path, values):
                    name = path.name if argument.name in _WITH_SEVERAL_FILES or values[1:] else None
                    yield Part("file", name, argument.flag), self.requests.value_for(path.absolute())
            else:
                by_name[argument.name].append(str(argument))
        yield from ((Part("option", f"--{name}"), shlex.join(given)) for name, given in by_name.items())


def _variables(entries: Sequence[str], options: ReachOptions) -> Setup:
    pairs = [each.split("=", 1) for each in entries if "=" in each]
    shared = {name: value for name, value in pairs if not is_secret(name, value, options.not_secret)}
    own = dict(shared)
    for name, equals, value in (each.partition("=") for each in options.requested_env):
        own = own | {name: value} if equals else {other: own[other] for other in own if other != name}
    by_role = {setups.OF_DEPENDENCIES: shared, setups.OF_THE_TARGET: own}
    return {
        Part("env", name, role): value for role, values in by_role.items() for name, value in values.items()
    }


def _failure_to_isolate(report: Report, passing: Report | None, named: Sequence[str]) -> Build | None:
    """Of several, the one that the user names, or else the first that the other side has built."""
    failed = [build for build in report.builds if build.status == "failed"]
    built = {
        each.easyconfig for each in (passing.builds if passing else []) if each.status in ("built", "cached")
    }
    wanted = {Path(name).name for name in named}
    return min(
        failed, key=lambda each: (each.easyconfig not in wanted, each.easyconfig not in built), default=None
    )


def _counterpart(report: Report, failed: Build | None, names: Sequence[str]) -> Build | None:
    """The build in a passing report that stands for the one that failed: perhaps another version of it."""
    if len(names) != 1:
        return None
    name = failed.easyconfig if failed and failed.easyconfig else Path(names[0]).name
    builds = sorted((each for each in report.builds if not each.stack), key=lambda each: not each.requested)
    same = [each for each in builds if each.easyconfig == name]
    alike = [each for each in builds if software_of(each.easyconfig) == software_of(name)]
    return next(iter(same or alike), None)


def make_comparable(passing: Side, failing: Side, requests: Requests) -> None:
    """Gives each side the files that only the other has, but that cannot affect it."""
    for side, other in ((passing, failing), (failing, passing)):
        replaced = requests.with_kept_easyblocks(side.setup)
        for part, value in list(other.setup.items()):
            if part.aspect != "file" or part in side.setup:
                continue
            if part in replaced if part.role else not _did_without(side, str(part.name), value):
                side.setup[part] = value
    names = shlex.split(failing.setup[setups.TARGET])
    if not any(side.report.builds[1:] for side in (passing, failing)) and not any(
        map(history.toolchain_of, names)
    ):
        for side in (passing, failing):
            variables = {part: side.setup.pop(part) for part in list(side.setup) if part.aspect == "env"}
            own = {part: value for part, value in variables.items() if part.role != setups.OF_DEPENDENCIES}
            side.setup |= {part._replace(role=""): value for part, value in own.items()}


def _did_without(side: Side, name: str, digest: str) -> bool:
    """Whether it had another file of that name, or missed one. A run keeps only its smaller sources."""
    if not side.is_a_run:
        return bool(history.shipping(name))
    used = {
        each.sha256 for build in side.report.builds for each in build.sources if each.name == Path(name).name
    }
    return name == setups.CHECKSUMS or name in side.names_in_use or bool(used - {digest})
