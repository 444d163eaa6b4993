"""The files that a run has kept, from all its folders, as the parts of one folder."""

import json
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath

from ebrig.core.files.hashing import short_digest
from ebrig.core.files.reading import read_bytes
from ebrig.core.files.trees import regular_files
from ebrig.core.report import Change
from ebrig.core.run_directory import RunDirectory
from ebrig.easybuild import layout
from ebrig.isolate.setups import CHECKSUMS, EASYBLOCKS, Part, Requests, Setup
from ebrig.reproduce import replay


def of(run: Path, requests: Requests) -> tuple[Setup, set[str]]:
    """With the names of the easyconfigs and patches that it asked for, and of the sources that it missed."""
    nodes = RunDirectory(run).read_plan().nodes
    in_use = {Path(node.path).name for node in nodes}
    in_use |= {name for node in nodes if node.problem for name in node.problem.missing}
    in_use |= {file.name for node in nodes for file in node.files if file.is_patch}
    in_use |= {file.name for node in nodes if node.blockers for file in node.missing_files}
    nested = [
        file.name for node in nodes for file in node.files if "/" in file.name and _is_inside(file.name)
    ]
    owners = {
        run / "inputs" / Path(node.path.removeprefix(f"{layout.INPUTS}/")).parent: node.software
        for node in nodes
    }

    by_name: dict[str, list[Path]] = defaultdict(list)
    for path in (path for folder in replay.searched_folders(run) for path in regular_files(folder)):
        by_name[next((name for name in nested if str(path).endswith(f"/{name}")), path.name)].append(path)
    setup = _checksums(by_name.pop(CHECKSUMS, []), requests)
    software = {node.software for node in nodes if _is_inside(node.software)}
    for name, paths in by_name.items():
        has_namesakes = not name.endswith(".eb") and len(set(map(requests.value_for, paths))) > 1
        for path in paths:
            # EasyBuild also looks below the software's name. Otherwise the build took the first.
            owner = path.parent.name if path.parent.name in software else owners.get(path.parent)
            place = f"{owner}/{name}" if has_namesakes and owner in software else name
            setup.setdefault(Part("file", place), requests.value_for(path))
    return setup, in_use


def with_pull_requests(setup: Setup, run: Path, changes: Sequence[Change], requests: Requests) -> Setup:
    """The same set-up, with each easyblock pull request as one part in the place of its files."""
    parts: Setup = {}
    for change in changes:
        if change.repository != "easyblocks" or not change.pull_request:
            continue
        folder = RunDirectory(run).change(change)
        if not folder.resolve().is_relative_to(run.resolve()):
            continue  # a stranger's report or link could name any folder of this host
        files = {
            part: requests.value_for(path.absolute())
            for path in regular_files(folder)
            if (part := Part("file", path.name, EASYBLOCKS)) in setup
        }
        if files:
            value = f"{change.pull_request}@{change.commit}"
            requests.pull_requests[value] = files
            parts[Part("easybuild", None, str(change.pull_request))] = value
    replaced = requests.with_kept_easyblocks(parts)
    grouped = {part: value for part, value in setup.items() if part not in replaced} | parts
    # They differ if the build had only some of the run's pull requests, or had them in another order.
    return grouped if requests.with_kept_easyblocks(grouped) == setup else setup


def _is_inside(name: str) -> bool:
    return bool(name) and not name.startswith("/") and ".." not in PurePosixPath(name).parts


def _checksums(paths: list[Path], requests: Requests) -> Setup:
    joined: dict[str, object] = {}
    for path in paths:
        with suppress(ValueError, TypeError):
            joined = json.loads(read_bytes("file", path)) | joined
    requests.checksums[digest := short_digest(json.dumps(joined, sort_keys=True))] = joined
    return {Part("file", CHECKSUMS): digest} if joined else {}
