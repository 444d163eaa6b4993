"""What a build leaves for `ebrig shell`: the list of its source files, and its own module."""

import os
import shutil
import sys

from easybuild.framework import easyblock

from agent.hints import Any
from agent.wrapping import wrap


def list_sources(path):
    # type: (str) -> None
    """Later, the files that were unpacked could not be told from those that the build made."""

    def patch_step(original, block, *args, **kwargs):
        # type: (Any, Any, *Any, **Any) -> Any
        sources = block.src if isinstance(block.src, list) else []
        root = kwargs.get("beginpath") or (args and args[0]) or (sources and sources[0].get("finalpath"))
        try:
            return original(block, *args, **kwargs)
        finally:
            if root and not block.dry_run:
                _add_listing(path, str(root))

    wrap(easyblock.EasyBlock, "patch_step", patch_step)


def _add_listing(path, root):
    # type: (str, str) -> None
    """The folder, then its files. Each name ends with a NUL, and the listing with another."""
    names = [root]
    for parent, folders, files in os.walk(root):
        folders[:] = [name for name in folders if name != ".git"]
        names += [os.path.join(parent, name)[len(root) :].lstrip("/") for name in files]
    listing = "\0".join(names) + "\0\0"  # type: Any
    try:
        with open(path, "ab") as file:
            file.write(os.fsencode(listing) if sys.version_info[0] > 2 else listing)
    except (IOError, OSError):
        pass  # a full disk is the build's to report


def save_module(block, folder):
    # type: (Any, str) -> None
    """EasyBuild writes the real one only after the sanity check."""
    try:
        shutil.copytree(
            os.path.join(block.make_module_step(fake=True), block.mod_subdir), folder, symlinks=True
        )
        with open(os.path.join(folder, ".name"), "w") as file:
            file.write(block.short_mod_name + "\n")
    except Exception:
        pass  # the module may be the very thing that failed
