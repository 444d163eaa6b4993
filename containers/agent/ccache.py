"""Helping EasyBuild's --use-ccache along, and counting its hits."""

import os
import subprocess

from easybuild.tools.toolchain.toolchain import Toolchain

from agent.events import Events, text
from agent.hints import Any, Dict, List
from agent.wrapping import wrap


class Ccache(object):
    def __init__(self, folder, events):
        # type: (str, Events) -> None
        # An earlier build could have left settings in the folder.
        os.environ.setdefault("CCACHE_CONFIGPATH", os.devnull)
        self._environment = dict(os.environ, CCACHE_DIR=folder)
        self._events = events
        self._before = self._counters()
        wrap(Toolchain, "comp_cache_compilers", _compilers_to_cache)

    def report(self):
        # type: () -> None
        counts = {name: count - self._before.get(name, 0) for name, count in self._counters().items()}
        if "cache_miss" in counts:
            hits = counts.get("direct_cache_hit", 0) + counts.get("preprocessed_cache_hit", 0)
            self._events.emit("ccache", hits=hits, misses=counts["cache_miss"])

    def _counters(self):
        # type: () -> Dict[str, int]
        asked = subprocess.Popen(
            ["ccache", "--print-stats"], stdout=subprocess.PIPE, env=self._environment, cwd="/"
        )
        rows = [line.split() for line in text(asked.communicate()[0]).splitlines()]
        return {row[0]: int(row[1]) for row in rows if len(row) == 2 and row[1].isdigit()}


def _compilers_to_cache(original, toolchain, tool):
    # type: (Any, Any, str) -> List[str]
    """EasyBuild leaves out cc and c++, and forgets ccache when it resets the environment."""
    if tool != "ccache":
        return list(original(toolchain, tool))
    names = list(toolchain.compilers()[0])
    names += ["cc", "c++"] if "gcc" in names else []
    folders = os.environ["PATH"].split(os.pathsep)
    return [
        name
        for name in names
        if not any(os.path.realpath(os.path.join(folder, name)).endswith("/ccache") for folder in folders)
    ]
