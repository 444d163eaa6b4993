"""What planning answered, by a digest of all that it could see."""

import os
import time
from contextlib import suppress
from pathlib import Path

from ebrig.core.files.publishing import discard, publishing
from ebrig.core.files.trees import copy_files, open_regular
from ebrig.core.masking import Secrets
from ebrig.easybuild import layout

LOG = "plan.log"
REPLAYS = "work/replays"


def find(cache: Path, key: str) -> Path | None:
    folder = cache / "plans" / key
    with suppress(OSError):
        os.utime(folder)
    return folder if (folder / LOG).is_file() and (folder / layout.EVENTS).is_file() else None


def keep(cache: Path, key: str, work: Path, log: str, secrets: Secrets) -> None:
    if not (events := open_regular(work / layout.EVENTS)):
        return
    # Another run may have been first.
    with events, suppress(OSError), publishing(cache / "plans" / key) as draft:
        copy_files(work / layout.GENERATED, draft / layout.GENERATED)
        (draft / layout.EVENTS).write_bytes(events.read())
        (draft / LOG).write_text(log, encoding="utf-8")
        if secrets.places_in(draft, lambda: None):
            raise OSError("masked, it would be another plan")


def prune(cache: Path, unused_seconds: float) -> None:
    """Also the files of locks that `reproduce` has laid out."""
    for folder in [*(cache / "plans").glob("[0-9a-f]" * 64), *(cache / REPLAYS).glob("[0-9a-f]" * 32)]:
        if time.time() - folder.stat().st_mtime > max(unused_seconds, 600):  # a run may be reading it
            discard(folder)
