"""Writing what was edited in a shell as patches that EasyBuild applies."""

import difflib
import io
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath

from ebrig.builds.source_edits import Edit
from ebrig.core.errors import UsageError
from ebrig.core.files.reading import missing
from ebrig.core.plan import PlannedNode
from ebrig.core.text import at_most, counted, plain_name

_MOST_NAMED = 8
_DESCRIPTION = "Changes to the sources of {}.\n"


def check_destination(path: Path, node: PlannedNode) -> None:
    """A patch from an earlier shell may be replaced, since the new one includes its edits."""
    if not path.absolute().parent.is_dir():
        raise missing("folder", path.absolute().parent)
    if path.suffix != ".patch":
        raise UsageError(f"EasyBuild would not take {path} for a patch.", "End its name in .patch.")
    description = _DESCRIPTION.format(node.module).encode()
    is_in_use = any(file.name == path.name for file in node.files)
    if os.path.lexists(path) and (
        is_in_use or not path.is_file() or not path.read_bytes().startswith(description)
    ):
        raise UsageError(f"{path} exists already.", "Choose another name for the new patch.")


def write(edits: Mapping[str, Sequence[Edit]], path: Path, node: PlannedNode) -> list[str]:
    """One patch for each folder of sources that has edits. Returns what to tell the user."""
    chosen = {root: wanted for root, all_edits in edits.items() if (wanted := _intended(all_edits))}
    lines = []
    for root, wanted in chosen.items():
        folder = PurePosixPath(root).name
        file = path.with_stem(f"{path.stem}_{plain_name(folder)}") if len(chosen) > 1 else path
        check_destination(file, node)
        file.write_bytes(_DESCRIPTION.format(node.module).encode() + b"".join(map(_difference, wanted)))
        names = ", ".join(at_most(_MOST_NAMED, [edit.name for edit in wanted]))
        lines.append(f"Wrote {file}, which changes {counted(len(wanted), 'file')} in {folder}: {names}.")
    if lines:
        lines.append("Put it beside the easyconfig, and add it to the patches of that source.")
    others = [edit.name for root, each in edits.items() for edit in each if edit not in chosen.get(root, [])]
    if others:
        lines.append(
            f"New files that no edit mentions were left out: {', '.join(at_most(_MOST_NAMED, others))}."
        )
    return lines if chosen else ["No source file was edited, so no patch was written.", *lines]


def _intended(edits: Sequence[Edit]) -> list[Edit]:
    """Running make in the shell adds files too. A new source has to be named by some other file."""
    wanted = [edit for edit in edits if edit.old is not None]
    for edit in wanted:
        added = b"".join(set(_lines(edit.new)) - set(_lines(edit.old)))
        new = (each for each in edits if each.old is None and each.new and each not in wanted)
        wanted += [each for each in new if os.fsencode(PurePosixPath(each.name).name) in added]
    return wanted


def _difference(edit: Edit) -> bytes:
    name = os.fsencode(edit.name) + b"\t" * (" " in edit.name)
    old, new = b"/dev/null" if edit.old is None else b"a/" + name, b"b/" + name
    if edit.new is None:
        new += (
            b"\t" * (not name.endswith(b"\t")) + b"1970-01-01 00:00:00.000000000 +0000"
        )  # patch then removes it
    lines: Iterator[bytes] = difflib.diff_bytes(
        difflib.unified_diff, _lines(edit.old), _lines(edit.new), old, new
    )
    return b"".join(
        line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n" for line in lines
    )


def _lines(text: bytes | None) -> list[bytes]:
    return io.BytesIO(text or b"").readlines()
