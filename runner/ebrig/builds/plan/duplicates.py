"""Saying which file was taken, where the user has several of one name that differ."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from ebrig.builds.plan.own_files import OwnFiles
from ebrig.builds.resolve.easyconfigs import RequestedEasyconfig
from ebrig.builds.resolve.staging import StagedInputs
from ebrig.core.plan import BuildPlan
from ebrig.core.report import Finding
from ebrig.core.text import at_most

_MOST_LISTED = 10


def findings(
    plan: BuildPlan, stage: StagedInputs, files: OwnFiles, easyconfigs: Sequence[RequestedEasyconfig]
) -> Iterator[Finding]:
    """To lay a file over one that EasyBuild ships is usual, and is not reported."""
    digest = files.digest
    in_deeper_folders = {easyconfig.path: easyconfig.namesakes for easyconfig in easyconfigs}
    requested = {Path(node.origin) for node in plan.nodes if node.requested and node.origin}
    choices: dict[Path, list[Path]] = {}  # from the file that is taken to those that are not
    for node in plan.nodes:
        if node.origin:
            taken = Path(node.origin)
            choices[taken] = [*stage.easyconfigs_named(taken.name), *in_deeper_folders.get(taken, ())]
    choices |= files.namesakes
    told: set[Path] = set()
    for taken, namesakes in choices.items():
        others = [
            path for path in dict.fromkeys(namesakes) if path != taken and digest(path) != digest(taken)
        ]
        if not others or taken in told:
            continue
        also_built = [path for path in others if path in requested] if taken in requested else []
        told.update(also_built)
        lines = [f"{'also built' if path in also_built else 'not taken'}: {path}" for path in others]
        yield Finding(
            kind="duplicate-file",
            message=f"{len(others) + 1} files are named {taken.name}, and they differ. {taken} was taken.",
            evidence=at_most(_MOST_LISTED, lines),
            advice="Remove or rename the files that you do not want.",
        )
