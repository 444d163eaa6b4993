"""The user's mounts as inputs. Each counts by its content, whether or not builds may write to it."""

import json
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from pydantic import BaseModel, TypeAdapter

from ebrig.core.files.contents import Scan
from ebrig.core.files.publishing import write_atomically
from ebrig.core.plan import Input
from ebrig.core.request import InputOptions, UserMount
from ebrig.core.settings import cache_directory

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


def of(
    options: InputOptions, scans: Mapping[str, Scan], resumed: Path | None, tick: Callable[[], None]
) -> dict[str, Input]:
    """For a run that is resumed, the files that the earlier run has written are no input."""
    inputs, earlier, cache = {}, _of_the_earlier_run(resumed), cache_directory(options)
    for mount in options.mount:
        scan, left = scans[mount.target], earlier.get(mount.target)
        inputs[mount.target] = given = as_input(mount, scan, cache, tick)
        if left and scan.digest(cache, tick, left.names) == left.digest_of_the_rest:
            inputs[mount.target] = given.replace(digest=left.digest_at_start)
    return inputs


def note_as_left(
    options: InputOptions, at_start: Mapping[str, Input], started: datetime, run: Path, resumed: Path | None
) -> None:
    """Writes into the `run` directory what its builds have written to the mounts."""
    notes, earlier, cache = {}, _of_the_earlier_run(resumed), cache_directory(options)
    with suppress(OSError, ValueError):  # a full disk is the build's to report
        for mount in (mount for mount in options.mount if mount.writable):
            names = (scan := Scan(mount.source)).touched_since(int(started.timestamp() * 10**9))
            names |= earlier[mount.target].names if mount.target in earlier else set()
            start, rest = at_start[mount.target].digest, scan.digest(cache, lambda: None, names)
            notes[mount.target] = _Written(digest_at_start=start, names=names, digest_of_the_rest=rest)
        if notes:
            write_atomically(run / _AS_LEFT, json.dumps(_NOTES.dump_python(notes, mode="json")))


def _of_the_earlier_run(resumed: Path | None) -> dict[str, _Written]:
    with suppress(OSError, ValueError):
        return _NOTES.validate_json((resumed / _AS_LEFT).read_bytes()) if resumed else {}
    return {}
