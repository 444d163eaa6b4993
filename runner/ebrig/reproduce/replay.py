"""The request that builds a run's stored inputs again, wherever its directory now lies."""

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ebrig.core.errors import UsageError
from ebrig.core.files.hashing import text_digest
from ebrig.core.files.publishing import sharing, write_atomically
from ebrig.core.files.trees import is_real_folder, walk
from ebrig.core.plan import PlannedNode
from ebrig.core.request import Options
from ebrig.core.run_directory import RunDirectory
from ebrig.easybuild import arguments, layout
from ebrig.easybuild.arguments import Argument

_CARRIED = ("packages", "not_secret", "prefix", "compile_for", "requested_env")
# These would let whoever wrote the directory see or choose something of this host.
_LEFT_OUT = ("mount", "sources", "stack", "base_image", "image", "recipe", "ca_certificate", "mirror")


@dataclass
class Replay:
    easyconfigs: list[str]
    eb_args: list[str]
    settings: dict[str, Any]
    left_out: list[str] = field(default_factory=list)


def of(run: Path, cache: Path, only: str | None = None) -> Replay | None:
    """None for a run that ended before it had a plan. `only` names the one easyconfig to request."""
    if not (directory := RunDirectory(run)).has_plan():
        return None
    options, plan, inputs = directory.read_request().options, directory.read_plan(), run / "inputs"
    if inputs.is_symlink() or (inputs.is_dir() and any(path.is_symlink() for path in walk(inputs))):
        raise UsageError(
            f"{inputs} holds links, which ebrig never writes there.",
            "Get a complete copy of the run directory.",
        )
    settings = {name: getattr(options, name) for name in _CARRIED if getattr(options, name)}
    settings["env"] = [entry for entry in options.env if "=" in entry]
    settings["robot_path"] = list(map(str, searched_folders(run)))
    if options.offline and not options.sources:
        settings["offline"] = True
    replay = Replay([], [], settings, _left_out(options))

    named = [node for node in plan.nodes if node.easyconfig == only and not node.stack][-1:]
    nodes = named or [node for node in plan.nodes if node.requested]
    if not all(node.requested for node in nodes):
        settings.pop("requested_env", None)
    entries = [(_easyconfig(node, inputs), _words(node, inputs, replay)) for node in nodes]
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


def _left_out(options: Options) -> list[str]:
    names = [f"--{name.replace('_', '-')}" for name in _LEFT_OUT if getattr(options, name)]
    return names + [f"--env {entry}" for entry in options.env if "=" not in entry]


def _stored(path: str, inputs: Path) -> Path | None:
    relative = Path(path.removeprefix(f"{layout.INPUTS}/"))
    is_inside = not relative.is_absolute() and ".." not in relative.parts
    return inputs / relative if is_inside and (inputs / relative).is_file() else None


def _easyconfig(node: PlannedNode, inputs: Path) -> str:
    if not node.path.startswith(f"{layout.INPUTS}/"):
        return Path(node.path).name
    if not (path := _stored(node.path, inputs)):
        raise UsageError(f"{inputs} lacks {node.easyconfig}.", "Get a complete copy of the run directory.")
    return str(path)


def _words(node: PlannedNode, inputs: Path, replay: Replay) -> list[str]:
    words = ["--hidden"] if node.hidden else []
    given = arguments.for_build(arguments.parse(node.asked_with), node.requested, needed_by_others=False)
    for argument in arguments.parse(given):
        if argument.name in arguments.FILE_OPTIONS:
            files = [_stored(path, inputs) for path in str(argument.value).split(",")]
            if all(files):
                words.append(str(Argument(argument.flag, ",".join(map(str, files)))))
                continue
        elif argument.name not in (*arguments.SECRET_OPTIONS, *arguments.CHANGES, "easystack"):
            words.append(str(argument))
            continue
        replay.left_out += [argument.flag] * (argument.flag not in replay.left_out)
    return words


def _easystack(entries: list[tuple[str, list[str]]], cache: Path) -> Path:
    """Only an easystack can give each easyconfig options of its own."""
    listed = [
        {name: {"options": {each.flag.lstrip("-"): each.value or "true" for each in arguments.parse(words)}}}
        for name, words in entries
    ]
    text = json.dumps({"easyconfigs": listed}, ensure_ascii=False)
    path = cache / "work" / "replays" / f"{text_digest(text)[:16]}.yml"
    with sharing(cache):
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, text)
    return path
