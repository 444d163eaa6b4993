"""Listing the files that a build will look for, so that the host can stage just those."""

import os
import re

from easybuild.framework.easyblock import EasyBlock, get_easyblock_instance

from agent.events import text

MYPY = False
if MYPY:
    from typing import Any, Callable, Dict, List, Optional, Set

_CHECKSUMS_FILE = "checksums.json"


def describe(parsed):
    # type: (Any) -> Dict[str, Any]
    return {"checksums": _declared_checksums(parsed), "files": _wanted_files(parsed)}


def _declared_checksums(parsed):
    # type: (Any) -> List[str]
    declared = text(parsed["ec"].rawtxt)
    beside = os.path.join(os.path.dirname(parsed["spec"]), _CHECKSUMS_FILE)
    if os.path.isfile(beside):
        with open(beside, "rb") as file:
            declared += text(file.read())
    return sorted(set(re.findall(r"\b[0-9a-f]{64}\b", declared)))


def _wanted_files(parsed):
    # type: (Any) -> List[Dict[str, Any]]
    """Let the easyblock ask for its files: only it knows a bundle's components or a package's crates."""
    wanted = []  # type: List[Dict[str, Any]]
    patches = set()  # type: Set[str]

    def obtain_file(block, filename, alt_location=None, **_):
        # type: (Any, str, Optional[str], **Any) -> Optional[str]
        if filename == _CHECKSUMS_FILE:
            return None
        wanted.append({"name": text(filename), "software": text(alt_location or block.name)})
        return parsed["spec"]  # type: ignore[no-any-return]  # any file that exists will do

    # On the class, since some easyblocks ask while they are being made. Nothing is built in this container.
    EasyBlock.obtain_file = obtain_file
    EasyBlock.get_checksums_from_json = lambda *_, **__: {}
    try:
        block = get_easyblock_instance(parsed)
    except (Exception, SystemExit):
        # The build will meet the same error, and report it with its log.
        return [dict(file, is_patch=False) for file in wanted]

    def fetch_patches(*args, **kwargs):
        # type: (*Any, **Any) -> Any
        first = len(wanted)
        result = EasyBlock.fetch_patches(block, *args, **kwargs)
        patches.update(file["name"] for file in wanted[first:])
        return result

    block.fetch_patches = fetch_patches
    listings = [
        lambda: block.fetch_sources(),
        lambda: block.fetch_patches(),
        lambda: block.collect_exts_file_info(fetch_files=True, verify_checksums=False),
        lambda: [obtain_file(block, script) for script in block.cfg["tests"]],
    ]  # type: List[Callable[[], Any]]
    for listing in listings:
        try:
            listing()
        except Exception:
            continue  # likewise
    block.close_log()
    return [dict(file, is_patch=file["name"] in patches) for file in wanted]
