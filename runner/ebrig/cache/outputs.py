"""What a build installed, without the records of its run, and without the times in its bytecode."""

import hashlib
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path

from ebrig.core.files.hashing import text_digest
from ebrig.core.files.trees import read_regular
from ebrig.easybuild import bytecode, run_records

LINK = "-> "
# The copy of its easyconfig has comments, which change no key and so may be those of an earlier day.
_LEFT_OUT = re.compile(rf"/easybuild/({run_records.USUAL}|[^/]*\.eb)(/|$)")
_LARGEST_BYTECODE = 1 << 30


def is_output(path: str) -> bool:
    return not _LEFT_OUT.search(path)


def outputs_among(files: Mapping[str, str], tree: Path) -> dict[str, str]:
    """From an entry's listing of the tree, and in its form."""
    outputs = {name: files[name] for name in sorted(files) if is_output(name)}
    for note in (name for name in files if name.endswith(f"/{run_records.NOTE}")):
        if own := run_records.SiteLogs.of(tree, note.removesuffix(f"/{run_records.NOTE}")):
            left_out = re.compile(rf"({own.records}|{own.folder}/[^/]*\.eb)(/|$)")
            outputs = {name: each for name, each in outputs.items() if not left_out.match(name)}
    for name, described in outputs.items():
        if name.endswith(bytecode.SUFFIXES) and not described.startswith(LINK):
            digest = hashlib.sha256(content_of(tree / name, _LARGEST_BYTECODE)).hexdigest()
            outputs[name] = digest + described[len(digest) :]
    return outputs


def digest_of(outputs: Mapping[str, str]) -> str:
    return text_digest(json.dumps(as_text(outputs), sort_keys=True))


def content_of(path: Path, most_bytes: int) -> bytes:
    content = read_regular(path, min(most_bytes, path.lstat().st_size))
    return (
        bytecode.with_fixed_time(content, os.fsencode(path)) if path.suffix in bytecode.SUFFIXES else content
    )


def as_text(outputs: Mapping[str, str]) -> dict[str, str]:
    """Fit for JSON, whatever bytes a name has."""

    def text(name: str) -> str:
        return name if name.isascii() else os.fsencode(name).decode(errors="backslashreplace")

    return {text(name): text(described) for name, described in outputs.items()}
