"""What a module sets, kept in its installation for `ebrig verify` on a system that cannot load it."""

import json
import os
import re

from easybuild.framework import easyblock
from easybuild.tools.filetools import write_file

from agent.events import text
from agent.hints import Any, Dict, List, Record
from agent.wrapping import wrap

_FILE = "easybuild/ebrig-environment.json"
_OF_THE_TOOL = re.compile(r"_*(LMOD_|MODULES_|ModuleTable|LMFILES_)|(MODULEPATH|LOADEDMODULES)$|.*_modshare$")
_SEARCH_PATH = re.compile(r".*(PATH|_DIRS)$")


def record():
    # type: () -> None
    """The sanity check loads the module into a clean environment anyway, so this costs no further load."""
    loads = []  # type: List[Record]

    def load_module(original, block, *args, **kwargs):
        # type: (Any, Any, *Any, **Any) -> Any
        result = original(block, *args, **kwargs)
        loads.append(_changes_since(block.initial_environ))
        return result

    def run_step(original, block, step, methods):
        # type: (Any, Any, str, Any) -> None
        earlier = len(loads)
        original(block, step, methods)
        path = os.path.join(block.installdir, _FILE)
        # Under --module-only, the record of a read-only installation is there already.
        places = [block.installdir, os.path.dirname(path), path]
        is_writable = all(os.access(each, os.W_OK) for each in places if os.path.exists(each))
        if (
            step == easyblock.SANITYCHECK_STEP
            and loads[earlier:]
            and os.path.isdir(places[0])
            and is_writable
        ):
            content = json.dumps(loads[earlier], indent=1, sort_keys=True, separators=(",", ": "))
            write_file(path, content + "\n")

    wrap(easyblock.EasyBlock, "load_module", load_module)
    wrap(easyblock.EasyBlock, "run_step", run_step)


def _changes_since(before):
    # type: (Dict[str, str]) -> Record
    """A search path is the list of the entries that it gained."""
    changes = {}  # type: Record
    for name, value in os.environ.items():
        if value == before.get(name) or _OF_THE_TOOL.match(name):
            continue
        if _SEARCH_PATH.match(name):
            known = before[name].split(":") if name in before else []
            changes[text(name)] = [text(entry) for entry in value.split(":") if entry not in known]
        else:
            changes[text(name)] = text(value)
    return changes
