"""Keeping EasyBuild from the network for files that are at hand, or that it cannot get."""

import importlib
import os
import re
import time

from easybuild.framework.easyblock import EasyBlock
from easybuild.framework.easyconfig.easyconfig import letter_dir_for
from easybuild.tools import filetools
from easybuild.tools.config import source_paths

from agent.events import Events, text
from agent.hints import Any, List, Optional, Record
from agent.wrapping import wrap


def spare(task, events):
    # type: (Record, Events) -> None
    def download_file(original, name, *args, **kwargs):
        # type: (Any, str, *Any, **Any) -> Any
        if name != "config.guess":
            return original(name, *args, **kwargs)
        path = original(name, *args, **kwargs) if task["may_download_config_guess"] else None
        if not path:
            events.emit("no_config_guess")
        return path

    # Before any easyblock has imported it.
    wrap(filetools, "download_file", download_file)
    wrap(EasyBlock, "obtain_file", _obtain_file)


def ask_for_unlisted_files(task, events):
    # type: (Record, Events) -> None
    """The host may have one in a folder of sources."""
    asked = []  # type: List[str]

    def obtain_file(original, block, name, *args, **kwargs):
        # type: (Any, Any, str, *Any, **Any) -> Any
        own = name.split("/")[-1] if "://" in name else name
        if own not in task["listed_files"] + asked + ["checksums.json"]:
            software = text(kwargs.get("alt_location") or block.name)
            events.emit(
                "asks_for", name=text(own), software=software, is_of_extension=bool(kwargs.get("extension"))
            )
            while not os.path.exists(task["answers"] + str(len(asked))):
                time.sleep(0.05)
            asked.append(own)
        return original(block, name, *args, **kwargs)

    if task["listed_files"] is not None:
        wrap(EasyBlock, "obtain_file", obtain_file)


def config_guess_sha256():
    # type: () -> Optional[str]
    """Of the one file that ConfigureMake downloads unasked."""
    module = importlib.import_module("easybuild.easyblocks.generic.configuremake")
    return getattr(module, "CONFIG_GUESS_SHA256", None)


def _obtain_file(original, block, name, *args, **kwargs):
    # type: (Any, Any, str, *Any, **Any) -> Any
    """EasyBuild seeks a file that is named by its URL in the first source path alone."""
    if re.match(r"(https?|ftp)://", name) and not kwargs.get("force_download"):
        software = kwargs.get("alt_location") or block.name
        for root in [os.path.dirname(block.cfg.path)] + source_paths():
            for folder in (os.path.join(letter_dir_for(software), software), software, ""):
                for place in ("extensions", "packages", ""):
                    path = os.path.join(root, folder, place, name.split("/")[-1])
                    if os.path.isfile(path):
                        return path
    return original(block, name, *args, **kwargs)
