"""The user's mounts as inputs. Each counts by its content, whether or not builds may write to it."""

import json
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, TypeAdapter

from ebrig.builds.run import Run
from ebrig.core.files.contents import Scan
from ebrig.core.files.publishing import write_atomically
from ebrig.core.plan import Input
from ebrig.core.request import UserMount

_AS_LEFT = "mounts.json"


class _Written(BaseModel):
    """A writable mount, as a run has left it."""

    digest_at_start: str
    names: set[str]  # of the files that were written meanwhile
    digest_of_the_rest: str


_NOTES = TypeAdapter(dict[str, _Written])


def as_input(mount: UserMount, scan: Scan, cache: Path, tick: Callable[[], None]) -> Input:
    digest = scan.digest(cache, tick) + "*" * os.access(mount.source, os.X_OK)
    return Input(kind="mount", name=mount.target, digest=digest)


def of(run: Run, scans: Mapping[str, Scan]) -> dict[str, Input]:
    """For a run that is resumed, the files that the earlier run has written are no input."""
    inputs, earlier, cache = {}, _of_the_earlier_run(run), run.cache.directory
    for mount in run.options.mount:
        scan, left = scans[mount.target], earlier.get(mount.target)
        inputs[mount.target] = given = as_input(mount, scan, cache, run.watchdog.check)
        if left and scan.digest(cache, run.watchdog.check, left.names) == left.digest_of_the_rest:
            inputs[mount.target] = given.replace(digest=left.digest_at_start)
    return inputs


def note_as_left(run: Run, at_start: Mapping[str, Input]) -> None:
    notes, earlier = {}, _of_the_earlier_run(run)
    with suppress(OSError, ValueError):  # a full disk is the build's to report
        for mount in (mount for mount in run.options.mount if mount.writable):
            names = (scan := Scan(mount.source)).touched_since(
                int(run.provenance.started.timestamp() * 10**9)
            )
            names |= earlier[mount.target].names if mount.target in earlier else set()
            start, rest = at_start[mount.target].digest, scan.digest(run.cache.directory, lambda: None, names)
            notes[mount.target] = _Written(digest_at_start=start, names=names, digest_of_the_rest=rest)
        if notes:
            write_atomically(
                run.directory.path / _AS_LEFT, json.dumps(_NOTES.dump_python(notes, mode="json"))
            )


def _of_the_earlier_run(run: Run) -> dict[str, _Written]:
    with suppress(OSError, ValueError):
        return _NOTES.validate_json((run.resumed.folder / _AS_LEFT).read_bytes()) if run.resumed else {}
    return {}
