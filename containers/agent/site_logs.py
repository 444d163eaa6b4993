"""Noting where a site's --logfile-format puts the log, so that the host can tell it from the software."""

import json
import os

from easybuild.framework import easyblock
from easybuild.tools.config import DEFAULT_LOGFILE_FORMAT, ConfigurationVariables, log_file_format
from easybuild.tools.filetools import write_file

from agent.events import text
from agent.hints import Any
from agent.wrapping import wrap

_FILE = "easybuild/ebrig-logs.json"


def note():
    # type: () -> None
    wrap(easyblock.EasyBlock, "run_step", _run_step)


def _run_step(original, block, step, methods):
    # type: (Any, Any, str, Any) -> None
    """It is written before the permissions step, and so has no date and time yet."""
    original(block, step, methods)
    settings = ConfigurationVariables()
    is_closed = os.path.exists(block.installdir) and not os.access(block.installdir, os.W_OK)
    if (
        step == easyblock.MODULE_STEP
        and settings["logfile_format"] != DEFAULT_LOGFILE_FORMAT
        and not is_closed
    ):
        folder, name = (log_file_format(return_directory=each, ec=block.cfg) for each in (True, False))
        log = os.path.join(block.installdir, folder, os.path.basename(name))
        content = json.dumps({"log": text(os.path.relpath(log, settings["installpath"]))})
        write_file(os.path.join(block.installdir, _FILE), content + "\n")
