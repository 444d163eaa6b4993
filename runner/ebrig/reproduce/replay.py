"""The request that builds the files of a run, or of a lock, again."""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ebrig.builds.resolve.easyconfigs import is_mounted
from ebrig.cache.plans import REPLAYS
from ebrig.core.errors import UsageError
from ebrig.core.files.hashing import text_digest
from ebrig.core.files.publishing import sharing, write_atomically
from ebrig.core.files.trees import is_real_folder, walk
from ebrig.core.lock import Lock, LockedSettings
from ebrig.core.plan import PlannedNode
from ebrig.core.request import Options
from ebrig.core.run_directory import RunDirectory
from ebrig.core.settings import cache_directory
from ebrig.easybuild import arguments, configuration, layout
from ebrig.easybuild.arguments import Argument
from ebrig.reproduce import locked

_CARRIED = ("packages", "not_secret", "prefix", "compile_for", "requested_env")
# These would let whoever wrote the directory see or choose something of this host.
_LEFT_OUT = ("mount", "sources", "stack", "base_image", "image", "recipe", "ca_certificate", "mirror")
_Entry = tuple[str, list[str]]  # an easyconfig and its arguments


@dataclass
class Replay:
    settings: dict[str, Any]
    left_out: list[str] = field(default_factory=list)
    easyconfigs: list[str] = field(default_factory=list)
    eb_args: list[str] = field(default_factory=list)
    lock: Lock | None = None


def of(run: Path, ours: Options, only: str | None = None) -> Replay | None:
    """None for a run that ended before it had a plan. `only` names the one easyconfig to request."""
    if not (directory := RunDirectory(run)).has_plan():
        return None
    options, plan, inputs = directory.read_request().options, directory.read_plan(), run / "inputs"
    if inputs.is_symlink() or (inputs.is_dir() and any(path.is_symlink() for path in walk(inputs))):
        raise UsageError(
            f"{inputs} holds links, which ebrig never writes there.",
            "Get a complete copy of the run directory.",
        )
    replay = Replay(_settings(options, searched_folders(run)), _left_out(options, ours))
    if options.offline and not options.sources:
        replay.settings["offline"] = True

    named = [node for node in plan.nodes if node.easyconfig == only and not node.stack][-1:]
    nodes = named or [node for node in plan.nodes if node.requested]
    if not all(node.requested for node in nodes):
        replay.settings.pop("requested_env", None)
    entries = []
    for node in nodes:
        asked = arguments.parse(_as_arguments(node.asked_with, options, inputs, ours, replay))
        given = arguments.for_build(asked, node.requested, needed_by_others=False)
        words = _words([*["--hidden"] * node.hidden, *given], inputs, ours, replay)
        entries.append((_easyconfig(node, inputs), words))
    return _requesting(entries, replay, cache_directory(ours))


def of_lock(lock: Lock, ours: Options) -> Replay:
    folder = locked.laid_out(lock, cache_directory(ours))
    replay, entries = Replay(_settings(lock.settings, locked.searched_folders(folder)), lock=lock), []
    for build in (each for each in lock.builds if each.requested):
        if not (path := _stored_easyconfig(build.file or "", folder)):
            raise UsageError(f"The lock lacks the text of {build.easyconfig}.", "Their run did not find it.")
        given = _as_arguments(build.arguments, lock.settings, folder, ours, replay)
        entries.append((str(path), _words(_without_licences(given, replay), folder, ours, replay)))
    return _requesting(entries, replay, cache_directory(ours))


def _as_arguments(
    words: Sequence[str], theirs: Options | LockedSettings, inputs: Path, ours: Options, replay: Replay
) -> list[str]:
    """Earlier releases stored variables and configuration files, and these can name any file of this host."""
    given, weaker = arguments.parse(words), []
    for name in (arguments.value_of(given, configuration.FILES) or "").split(","):
        try:
            weaker += configuration.of_files([path]) if (path := _stored(name, inputs)) else []
        except UsageError:
            path = None
        replay.left_out += [f"--{configuration.FILES}"] * bool(name and not path)
    for name, equals, value in (entry.partition("=") for entry in theirs.env):
        with suppress(UsageError):  # ebrig's own argument beat it
            weaker += configuration.of_variable(name, value) if equals and _is_an_option(name) else []
    unwanted = {configuration.FILES, configuration.IGNORED_FILES, "robot"}
    beaten = {each.name for each in given}
    merged = arguments.in_effect([*(each for each in weaker if each.name not in beaten), *given])
    return [str(each) for each in merged if each.name not in unwanted]


def _is_an_option(entry: str) -> bool:
    return entry.startswith(configuration.PREFIX)


def _without_licences(words: Sequence[str], replay: Replay) -> list[str]:
    """Nobody can accept one for somebody else."""
    accepting = [word for word in words if word.startswith("--accept-eula")]
    replay.left_out += [word for word in accepting if word not in replay.left_out]
    return [word for word in words if word not in accepting]


def _settings(theirs: Options | LockedSettings, folders: Sequence[Path]) -> dict[str, Any]:
    carried = [*_CARRIED, *["stack_module_path"] * bool(theirs.stack)]
    settings = {name: getattr(theirs, name) for name in carried if getattr(theirs, name)}
    if theirs.requested_env:
        settings["requested_env"] = [entry for entry in theirs.requested_env if not _is_an_option(entry)]
    return settings | {
        "env": [entry for entry in theirs.env if "=" in entry and not _is_an_option(entry)],
        "robot_path": list(map(str, folders)),
    }


def _requesting(entries: list[_Entry], replay: Replay, cache: Path) -> Replay:
    if len({tuple(words) for _, words in entries}) > 1:
        replay.easyconfigs = [str(_easystack(entries, cache))]
    elif entries:
        replay.easyconfigs, replay.eb_args = [name for name, _ in entries], entries[0][1]
    return replay


def searched_folders(run: Path) -> list[Path]:
    folders = sorted(filter(is_real_folder, (run / "inputs").glob("*")), key=_search_order)
    return [folder for folder in folders if not folder.name.startswith("option")]


def _search_order(folder: Path) -> tuple[bool, int, str]:
    return not folder.name.startswith("generated"), len(folder.name), folder.name


def _left_out(theirs: Options, ours: Options) -> list[str]:
    names = [
        f"--{name.replace('_', '-')}"
        for name in _LEFT_OUT
        if getattr(theirs, name) and not getattr(ours, name)
    ]
    given = {entry.partition("=")[0] for entry in ours.env}
    return names + [f"--env {entry}" for entry in theirs.env if "=" not in entry and entry not in given]


def _stored(path: str, inputs: Path) -> Path | None:
    relative = Path(path.removeprefix(f"{layout.INPUTS}/"))
    is_inside = not relative.is_absolute() and ".." not in relative.parts
    return inputs / relative if is_inside and (inputs / relative).is_file() else None


def _stored_easyconfig(path: str, inputs: Path) -> Path | None:
    """Under another name it could be read as an easystack file, whose options can name any file."""
    return _stored(path, inputs) if path.endswith(".eb") else None


def _easyconfig(node: PlannedNode, inputs: Path) -> str:
    if not node.path.startswith(f"{layout.INPUTS}/"):
        return Path(node.path).name.removesuffix(".eb") + ".eb"
    if not (path := _stored_easyconfig(node.path, inputs)):
        raise UsageError(f"{inputs} lacks {node.easyconfig}.", "Get a complete copy of the run directory.")
    return str(path)


def _words(given: Sequence[str], inputs: Path, ours: Options, replay: Replay) -> list[str]:
    words = []
    for argument in arguments.parse(given):
        if argument.name in arguments.FILE_OPTIONS:
            paths = str(argument.value).split(",")
            files = [path if is_mounted(path, ours) else _stored(path, inputs) for path in paths]
            if all(files):
                words.append(str(Argument(argument.flag, ",".join(map(str, files)))))
                continue
        elif argument.name not in (*arguments.SECRET_OPTIONS, *arguments.CHANGES, "easystack"):
            words.append(str(argument))
            continue
        replay.left_out += [argument.flag] * (argument.flag not in replay.left_out)
    return words


def _easystack(entries: list[_Entry], cache: Path) -> Path:
    """Only an easystack can give each easyconfig options of its own."""
    listed = [
        {name: {"options": {each.flag.lstrip("-"): each.value or "true" for each in arguments.parse(words)}}}
        for name, words in entries
    ]
    text = json.dumps({"easyconfigs": listed}, ensure_ascii=False)
    path = cache / REPLAYS / f"{text_digest(text)[:16]}.yml"
    with sharing(cache):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, text)
    return path
