"""From a run directory or a report to a set-up. It takes from them only what `reproduce` takes."""

import json
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from ebrig.core.errors import UsageError
from ebrig.core.files.hashing import file_digest, short_digest
from ebrig.core.files.reading import read_bytes
from ebrig.core.files.trees import regular_files
from ebrig.core.report import Build, Report
from ebrig.core.run_directory import RunDirectory
from ebrig.core.settings import cache_directory, load_options
from ebrig.easybuild import arguments, history
from ebrig.images.selection import catalogue, options_with_system
from ebrig.isolate import setups
from ebrig.isolate.setups import Part, Requests, Setup
from ebrig.reproduce import attempt, replay
from ebrig.reproduce.attempt import Attempt, Overrides

_WITH_SEVERAL_FILES = ("include-easyblocks", "include-toolchains", "include-module-naming-schemes")
_VARIED = (
    "os",
    "easybuild",
    "python",
    "optarch",
    "compile_for",
    "gpus",
    "prefix",
    "offline",
    "packages",
    "env",
    "requested_env",
)


@dataclass
class Side:
    report: Report
    setup: Setup
    left_out: list[str]
    is_a_run: bool
    guessed_easybuild: bool
    names_in_use: set[str] = field(default_factory=set)  # of the easyconfigs and patches in its graph


def failed_build(report: Report) -> Build | None:
    return next((build for build in report.builds if build.status == "failed"), None)


@dataclass
class SideReader:
    overrides: Overrides
    has_git: Callable[[], bool]
    requests: Requests = field(default_factory=lambda: Requests({}))

    def failing(self, report: Report, run: Path | None) -> Side:
        """Only the easyconfig that failed is requested, so each trial builds it anew."""
        failed = failed_build(report)
        chosen = self._attempt(report, run, failed.easyconfig if failed else None, [])
        if not chosen.easyconfigs and not any(
            "from-pr" in word or "from-commit" in word for word in chosen.eb_args
        ):
            raise UsageError(
                "The failing report does not name its easyconfig.", "Give it as a further argument."
            )
        flags, own = self.overrides.flags, self.overrides.flags.get("robot_path", [])
        shared = {name: value for name, value in chosen.settings.items() if name not in _VARIED}
        inherited = [entry for entry in flags.get("env", []) if "=" not in entry]
        self.requests.settings = shared | {"robot_path": own} | ({"env": inherited} if inherited else {})
        return self._side(chosen, run)

    def passing(self, report: Report, run: Path | None, failing: Side) -> Side:
        names = shlex.split(failing.setup[setups.TARGET])
        chosen = self._attempt(report, run, _counterpart(report, names), names)
        return self._side(chosen, run)

    def _attempt(self, report: Report, run: Path | None, name: str | None, otherwise: list[str]) -> Attempt:
        cache = cache_directory(load_options(self.overrides.flags))
        replayed = replay.of(run, cache, only=name) if run else None
        names = self.overrides.easyconfigs or ([] if replayed else [name] if name else otherwise)
        chosen = attempt.choose(
            report, replace(self.overrides, easyconfigs=names), replayed, catalogue(), self.has_git
        )
        chosen.easyconfigs = chosen.easyconfigs or otherwise
        return chosen

    def _side(self, chosen: Attempt, run: Path | None) -> Side:
        report, options = chosen.theirs, options_with_system(chosen.settings)
        setup: Setup = {part: value for part in setups.SETTINGS if (value := getattr(options, part.aspect))}
        if options.compile_for:
            setup[setups.OPTARCH] = setups.COMPILE_ONLY + options.compile_for
        elif (
            attempt.has_our_cpu(report)
            and "optarch" not in self.overrides.flags
            and not chosen.carried.optarch
        ):
            setup.pop(setups.OPTARCH, None)  # spelt as they spelt it, so that their dependencies are cached
        setup[setups.PREFIX] = options.prefix
        setup |= {setups.OFFLINE: "on"} if options.offline else {}
        setup |= {Part("package", name): "installed" for name in options.packages}
        variables = chosen.settings["env"] if chosen.is_replay else options.env
        setup |= {
            Part("env", each.partition("=")[0]): each.partition("=")[2] for each in variables if "=" in each
        }
        for name, equals, value in (each.partition("=") for each in options.requested_env):
            setup.pop(Part("env", name), None)
            setup |= {Part("env", name): value} if equals else {}
        setup |= dict(self._parts_of_arguments(chosen.eb_args))
        side = Side(
            report,
            setup,
            chosen.carried.left_out,
            chosen.is_replay,
            bool(chosen.version and chosen.version.guessed_from),
        )
        names = chosen.easyconfigs
        if run and chosen.is_replay:
            self._add_files(side, run)
            names = [Path(name).name if Path(name).is_relative_to(run) else name for name in names]
        self.requests.is_in_current_folder |= not chosen.is_replay or bool(self.overrides.easyconfigs)
        setup[setups.TARGET] = shlex.join(names)
        return side

    def _parts_of_arguments(self, words: list[str]) -> Iterator[tuple[Part, str]]:
        by_name = defaultdict(list)
        for argument in arguments.parse(words):
            values = str(argument.value).split(",")
            if argument.flag == setups.PULL_REQUEST:
                yield from ((Part("easybuild", None, each.partition("@")[0]), each) for each in values)
            elif argument.name in arguments.FILE_OPTIONS and all(Path(each).is_file() for each in values):
                for path in map(Path, values):
                    name = path.name if argument.name in _WITH_SEVERAL_FILES or values[1:] else None
                    yield Part("file", name, argument.flag), self._known(path.absolute())
            else:
                by_name[argument.name].append(str(argument))
        yield from ((Part("option", f"--{name}"), shlex.join(given)) for name, given in by_name.items())

    def _add_files(self, side: Side, run: Path) -> None:
        """From all of the run's folders into one. Of two with one name, the build took the first."""
        nodes = RunDirectory(run).read_plan().nodes
        named = {file.name for node in nodes for file in node.files}
        side.names_in_use = named | {Path(node.path).name for node in nodes}
        checksums: dict[str, object] = {}
        for folder in replay.searched_folders(run):
            for path in regular_files(folder):
                name = next((each for each in named if "/" in each and path.match(each)), path.name)
                if name == setups.CHECKSUMS:
                    with suppress(ValueError, TypeError):
                        checksums = json.loads(read_bytes("file", path)) | checksums
                elif (
                    Part("file", name) not in side.setup
                    and not name.startswith("/")
                    and ".." not in name.split("/")
                ):
                    side.setup[Part("file", name)] = self._known(path)
        if checksums:
            digest = side.setup[Part("file", setups.CHECKSUMS)] = short_digest(
                json.dumps(checksums, sort_keys=True)
            )
            self.requests.checksums[digest] = checksums

    def _known(self, path: Path) -> str:
        self.requests.files.setdefault(digest := file_digest(path), path)
        return digest


def _counterpart(report: Report, names: list[str]) -> str | None:
    """The build in a passing report that stands for the one that failed: perhaps another version of it."""
    known = [build.easyconfig for build in report.builds]
    if len(names) != 1 or Path(names[0]).name in known:
        return Path(names[0]).name if len(names) == 1 else None
    software = Path(names[0]).name.partition("-")[0]
    requested = [build.easyconfig for build in report.builds if build.requested is not False]
    alike = [name for name in [*requested, *known] if name.partition("-")[0] == software]
    return next(iter(alike), requested[0] if len(requested) == 1 else None)


def make_comparable(passing: Side, failing: Side) -> None:
    """Gives each side what only the other has but cannot affect it, and splits the variables."""
    for side, other in ((passing, failing), (failing, passing)):
        for part, value in list(other.setup.items()):
            if part.aspect == "file" and part.name and not part.role and part not in side.setup:
                is_shipped = part.name in side.names_in_use if side.is_a_run else history.shipping(part.name)
                # A run keeps only its smaller sources, so a lacking one tells nothing.
                is_source = not part.name.endswith((".eb", ".patch", ".diff"))
                side.setup |= {} if is_shipped and not is_source else {part: value}
    names = shlex.split(failing.setup[setups.TARGET])
    if any(side.report.builds[1:] for side in (passing, failing)) or any(map(history.toolchain_of, names)):
        for part in [p for p in passing.setup | failing.setup if p.aspect == "env" and not p.role]:
            for side in (passing, failing) if passing.setup.get(part) != failing.setup.get(part) else ():
                if part in side.setup:
                    value = side.setup.pop(part)
                    side.setup |= {
                        part._replace(role=role): value
                        for role in (setups.OF_THE_TARGET, setups.OF_DEPENDENCIES)
                    }
