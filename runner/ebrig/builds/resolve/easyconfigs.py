"""Finding the easyconfigs and other files that a request names, before anything starts."""

import glob
import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from ebrig.builds.resolve.checkouts import Checkouts
from ebrig.core.errors import UsageError, suggestion, unknown
from ebrig.core.files.outputs import walk_inputs
from ebrig.core.files.reading import missing, read_bytes, read_text
from ebrig.core.request import BuildRequest, InputOptions, Options
from ebrig.easybuild import arguments, configuration, easystack, history
from ebrig.easybuild.arguments import Argument
from ebrig.easybuild.releases import Release


@dataclass(frozen=True)
class RequestedEasyconfig:
    """An easyconfig to build: a file, one that EasyBuild ships, or else one that only other releases ship."""

    name: str
    arguments: tuple[Argument, ...]
    path: Path | None = None
    folders: tuple[Path, ...] = ()  # searched for its dependencies, patches and sources
    shipped: str | None = None
    tree: Path | None = None  # the easyconfigs of its pull request or commit
    namesakes: tuple[Path, ...] = ()  # all below the robot paths, if it was sought there


@dataclass
class EasyconfigFinder:
    options: Options
    release: Callable[[], Release]  # it may have to fetch EasyBuild, so only a name that is no file calls it
    stdin_copy: Callable[[], Path]
    checkouts: Checkouts
    _entries: set[str] = field(default_factory=set)  # of all easystack files

    def find(
        self, request: BuildRequest, may_name_nothing: bool = False
    ) -> tuple[list[RequestedEasyconfig], BuildRequest]:
        """Also returns the request with its paths made absolute, so that it can be made again anywhere."""
        given = self._with_files_found(arguments.parse(request.eb_args), [Path.cwd()])
        shared, stacks = self._in_effect(given)
        checkout = self.checkouts.of(shared)
        wanted = request.easyconfigs or ([] if stacks else [path.name for path in checkout.easyconfigs])
        if not (wanted or stacks or may_name_nothing):
            what = (
                "The pull request or commit changes no easyconfig"
                if checkout.tree
                else "No easyconfig was named"
            )
            raise UsageError(f"{what}.", "Name one, as in: ebrig build uthash-2.3.0.eb")
        targets: list[RequestedEasyconfig] = []
        names: list[str] = []
        here = request.current_folder or Path.cwd()
        for name in wanted:
            if name.lower().endswith(easystack.SUFFIXES):
                stacks.append(name)
                continue
            found = self._standard_input(shared) if name == "-" else self._named(name, shared, [here])
            targets += found
            names += map(_lasting_name, found)
        stack_paths = [_absolute(stack) for stack in stacks]
        targets += [target for path in stack_paths for target in self._stacked(path, given)]
        for name in set(self.options.easystack_entry) - self._entries if stack_paths else ():
            raise unknown("easystack entry", name, self._entries)
        kept = [
            *(each for each in given if each.name not in (*arguments.CHANGES, "easystack")),
            *checkout.pinned,
        ]
        words = [*map(str, kept), *(f"--easystack={path}" for path in stack_paths)]
        repeatable = request.replace(easyconfigs=tuple(names), eb_args=tuple(words))
        return list(dict.fromkeys(map(self._with_changes, targets))), repeatable

    def _in_effect(self, given: Sequence[Argument]) -> tuple[tuple[Argument, ...], list[str]]:
        """With what configuration files and variables add. The easystack files are returned apart."""
        found = self._with_files_found(configuration.merged(given, self.options, [Path.cwd()]), [Path.cwd()])
        stacks = [str(argument.value) for argument in found if argument.name == "easystack"]
        return tuple(argument for argument in found if argument.name != "easystack"), stacks

    def _with_changes(self, target: RequestedEasyconfig) -> RequestedEasyconfig:
        checkout = self.checkouts.of(target.arguments)
        given = [argument for argument in target.arguments if argument.name not in arguments.CHANGES]
        if checkout.easyblocks:
            # EasyBuild reads only the last such option, and refuses two files of one name.
            own = [Path(f) for each in given if each.name == "include-easyblocks" for f in each.files]
            files = tuple(map(str, {path.name: path for path in [*own, *checkout.easyblocks]}.values()))
            given = [argument for argument in given if argument.name != "include-easyblocks"]
            given.append(Argument("--include-easyblocks", ",".join(files), files))
        return replace(target, arguments=tuple(given), tree=checkout.tree)

    def _stacked(self, path: Path, shared: Sequence[Argument]) -> Iterator[RequestedEasyconfig]:
        places = [path.parent, Path.cwd()]
        for entry in easystack.read(path):
            self._entries.add(entry.easyconfig)
            if entry.easyconfig not in (self.options.easystack_entry or [entry.easyconfig]):
                continue
            try:
                own = self._with_files_found(arguments.parse(entry.words), places)
                for target in self._named(entry.easyconfig, self._in_effect([*shared, *own])[0], places):
                    yield replace(target, folders=(*target.folders, path.parent))
            except UsageError as error:
                raise UsageError(f"In {path}: {error.message}", error.remedy, error.evidence) from None

    def _named(
        self, name: str, given: tuple[Argument, ...], places: Sequence[Path]
    ) -> list[RequestedEasyconfig]:
        candidates = [_absolute(name, place) for place in places]
        checkout = self.checkouts.of(given)
        changed = (path for path in checkout.easyconfigs if path.name == name)
        path = next(changed, None) or next(filter(os.path.exists, candidates), None)
        namesakes = () if path else tuple(self._in_robot_path.get(name, ()))
        path = path or next(iter(namesakes), None)
        if not path and checkout.tree and os.sep not in name:
            path = next(checkout.tree.glob(f"?/*/{glob.escape(name)}"), None)
        if path and path.is_dir():
            if files := list(easyconfigs_below(path)):
                return [_file_target(file, given, path) for file in files]
            raise UsageError(f"The folder {path} holds no easyconfig.", "Their names end in .eb.")
        if path:
            return [replace(_file_target(path, given), tree=checkout.tree, namesakes=namesakes)]
        if os.sep in name:
            raise missing("easyconfig", candidates[0])
        if name in self._shipped:
            return [RequestedEasyconfig(name, given, shipped=self._shipped[name])]
        if name.endswith(".eb") and history.shipping(name):
            return [RequestedEasyconfig(name, given)]
        nearby = [path.name for place in places for path in place.glob("*.eb")]
        known = [*nearby, *self._in_robot_path, *self._shipped]
        same_software = [each for each in known if each.lower().split("-")[0] == name.lower().split("-")[0]]
        # Among thousands of names, one is always somewhat alike.
        likely = suggestion(name, same_software) or suggestion(name, known, cutoff=0.8)
        raise UsageError(
            f"There is no easyconfig {name} here, nor in EasyBuild {self.release().version}.",
            likely or "Check its name, or add its folder with --robot-path.",
        )

    def _standard_input(self, given: tuple[Argument, ...]) -> list[RequestedEasyconfig]:
        path = self.stdin_copy()
        path.write_bytes(read_bytes("easyconfig", Path("-")))
        return [replace(_file_target(path, given), folders=(Path.cwd(),))]

    def _with_files_found(self, given: Sequence[Argument], places: Sequence[Path]) -> list[Argument]:
        found = []
        for argument in given:
            if argument.name in arguments.FILE_OPTIONS and argument.value and not argument.files:
                patterns = filter(None, map(str.strip, argument.value.split(",")))
                paths = [path for pattern in patterns for path in self._files(argument, pattern, places)]
                argument = Argument(argument.flag, ",".join(paths), tuple(paths))
            found.append(argument)
        return found

    def _files(self, argument: Argument, pattern: str, places: Sequence[Path]) -> list[str]:
        if is_mounted(pattern, self.options):
            return [pattern]
        for place in places:
            whole = _absolute(pattern, place)
            matches = [whole] if whole.exists() else glob.glob(os.path.expanduser(pattern), root_dir=place)
            if files := sorted(filter(os.path.isfile, (_absolute(str(match), place) for match in matches))):
                return list(map(str, files))
        raise missing(f"file of {argument.flag},", _absolute(pattern, places[0]))

    @cached_property
    def _in_robot_path(self) -> dict[str, list[Path]]:
        """Of one name, the first is in the first folder that has it, and nearest to its top."""
        found = defaultdict(list)
        for folder in self.options.robot_path:
            for path in sorted(easyconfigs_below(folder), key=lambda path: _remoteness(path, folder)):
                found[path.name].append(path)
        return found

    @cached_property
    def _shipped(self) -> dict[str, str]:
        return self.release().shipped_easyconfigs()


def _lasting_name(target: RequestedEasyconfig) -> str:
    is_fetched = target.path and target.tree and target.path.is_relative_to(target.tree)
    return target.name if is_fetched else str(target.path or target.name)


def is_mounted(path: str, options: InputOptions) -> bool:
    """Whether this is a path that the container has through --mount."""
    return any(Path(path).is_relative_to(mount.target) for mount in options.mount)


def easyconfigs_below(folder: Path) -> Iterator[Path]:
    for parent, folders, files in walk_inputs(folder):
        place = Path(parent)
        # An installation keeps a copy of its easyconfig, as in zlib/1.3/easybuild/zlib-1.3.eb.
        is_record = (
            place.name == "easybuild" and f"{place.parent.parent.name}-{place.parent.name}.eb" in files
        )
        if is_record and place != folder:
            folders.clear()
            continue
        folders[:] = [name for name in folders if not name.startswith(".") and name != "__archive__"]
        yield from (place / name for name in files if name.endswith(".eb") and name[0] != ".")


def _remoteness(path: Path, folder: Path) -> tuple[bool, int]:
    """Where EasyBuild itself would look comes first: at the top, and in a folder of the software's name."""
    depth = len(path.relative_to(folder).parts)
    return not (depth == 1 or (depth < 4 and path.name.startswith(f"{path.parent.name}-"))), depth


def _file_target(path: Path, given: tuple[Argument, ...], *folders: Path) -> RequestedEasyconfig:
    if not read_text("easyconfig", path).strip():
        raise UsageError(f"The easyconfig {path} is empty.")
    return RequestedEasyconfig(path.name, given, path, (path.parent, *folders))


def _absolute(name: str, place: Path | str = "") -> Path:
    return Path(os.path.abspath(os.path.join(place, os.path.expanduser(name))))
