"""What a matrix would build without `--changed`, and the files that all actions of such a goal list."""

import fnmatch
import glob
import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ebrig.core.errors import UsageError
from ebrig.core.files.reading import missing
from ebrig.core.request import BuildRequest, InputOptions, Options
from ebrig.easybuild import arguments, configuration, easystack
from ebrig.easybuild.easyconfig import helpers_of
from ebrig.images import site_recipe
from ebrig.matrix.changed.repository import Change


@dataclass(frozen=True)
class Goal:
    name: str
    file: Path | None  # None if the repository does not have it
    words: tuple[str, ...]  # for EasyBuild
    easystack: Path | None = None
    is_new_entry: bool = False
    is_extra: bool = False  # the matrix names others, so it is built only for a change of its own


def goals_of(request: BuildRequest, change: Change, with_whole_repository: bool) -> list[Goal]:
    given = arguments.parse(request.eb_args)
    words = tuple(str(each) for each in given if each.name != "easystack")
    by_name: dict[str, list[Path]] = defaultdict(list)
    for path in change.easyconfigs:
        by_name[path.name].append(path)

    def found(goal: Goal) -> list[Goal]:
        return [replace(goal, file=file) for file in by_name.get(os.path.basename(goal.name), [])] or [goal]

    goals = []
    for name in [*request.easyconfigs, *(str(each.value) for each in given if each.name == "easystack")]:
        path = Path(name).resolve()
        if name.lower().endswith(easystack.SUFFIXES):
            goals += [
                each for entry in _entries(path, words, request.options, change) for each in found(entry)
            ]
        elif path.is_dir():
            goals += [Goal(f.name, f, words) for f in change.easyconfigs if str(f).startswith(f"{path}/")]
        elif path.exists():
            goals.append(Goal(path.name, path, words))
        elif os.sep in name:
            raise missing("path", path)
        else:
            goals += found(Goal(name, None, words))
    named = {goal.file for goal in goals}
    others = [path for path in change.easyconfigs if path not in named] * with_whole_repository
    return goals + [Goal(path.name, path, words, is_extra=bool(named)) for path in others]


def option_files(
    words: tuple[str, ...], stack: Path | None, options: Options, change: Change
) -> dict[Path, str]:
    """With the option that names each. Their helpers count, and so do those that were deleted."""
    named, places = arguments.parse(words), [*([stack.parent] if stack else []), Path.cwd()]
    files = dict.fromkeys(configuration.files_of(named, options, places), configuration.FILES)
    with suppress(UsageError):  # the build reports it
        named = configuration.merged(named, options, places)
    deleted = [path for path in change.touched if not path.exists()]
    for argument in (each for each in named if each.name in arguments.FILE_OPTIONS):
        for given in str(argument.value).split(","):
            for place in places:
                pattern = os.path.abspath(place / os.path.expanduser(given))
                found = [Path(each) for each in {pattern, *glob.glob(pattern)} if os.path.isfile(each)]
                found += [helper for file in found for helper in helpers_of(file)]
                patterns = [pattern, f"{os.path.dirname(pattern)}/*.py"]
                found += [f for f in deleted if any(fnmatch.fnmatch(str(f), each) for each in patterns)]
                files |= dict.fromkeys(found, argument.name)
    return files


def shared_paths(options: Options) -> Iterator[Path]:
    """The files and folders that go into the image, the mounts and the stacks."""
    given = [options.easybuild, options.base_image, options.image, options.recipe, options.ca_certificate]
    yield from (Path(str(each)) for each in given if str(each).startswith("/"))
    yield from [*options.stack, *(mount.source for mount in options.mount)]
    yield from site_recipe.read(options.recipe, str(options.arch)).copied if options.recipe else ()


def _entries(path: Path, words: tuple[str, ...], options: InputOptions, change: Change) -> Iterator[Goal]:
    entries = earlier = easystack.read(path)
    if change.has(path):
        earlier = []
        with suppress(UsageError, UnicodeDecodeError):
            earlier = easystack.parse(change.old_texts.get(path, b"").decode("utf-8-sig"), path)
    known = {(entry.easyconfig, *entry.words) for entry in earlier}
    for entry in entries:
        if entry.easyconfig in (options.easystack_entry or [entry.easyconfig]):
            is_new = (entry.easyconfig, *entry.words) not in known
            yield Goal(entry.easyconfig, None, (*words, *entry.words), path, is_new)
