"""Finding a module in an existing installation. Asking the modules tool for each would take seconds."""

import os
import re

from easybuild.tools.config import get_modules_tool

from agent.hints import List, Optional


def file_of(module, roots):
    # type: (str, List[str]) -> Optional[str]
    """The file that gives this module, if the image's modules tool can read it."""
    suffixes = [".lua", ""] if get_modules_tool() == "Lmod" else [""]
    folder, version = os.path.split(module)
    alias = re.compile(
        r"""module[-_]version\W+\S+?["',\s]+%s["']?\)?\s*$""" % re.escape(version), re.MULTILINE
    )
    for root in roots:
        for suffix in suffixes:
            path = os.path.join(root, module + suffix)
            aliases = os.path.join(root, folder, ".modulerc" + suffix)
            if os.path.isfile(path):
                return path
            if os.path.isfile(aliases):
                with open(aliases) as file:
                    if alias.search(file.read()):
                        return aliases
    return None
