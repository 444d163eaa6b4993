"""The SHA-256 of sources and patches. Each file is read once."""

import os

from easybuild.tools import filetools

from agent.events import text
from agent.hints import Dict, List, Record

_known = {}  # type: Dict[str, str]


def hashes_of(files):
    # type: (List[Record]) -> List[Dict[str, str]]
    present = [file for file in files if isinstance(file, dict) and os.path.isfile(file.get("path") or "")]
    for file in present:
        if file["path"] not in _known:
            _known[file["path"]] = file.get("sha256") or filetools.compute_checksum(file["path"], "sha256")
    return [
        {"name": text(os.path.basename(file["path"])), "sha256": _known[file["path"]]} for file in present
    ]
