"""The task that runs once for each image and EasyBuild, before any easyconfig: compile and probe."""

import compileall
import importlib
import os
import re

from agent import image
from agent.events import Events
from agent.hints import Record


def run(task, events):
    # type: (Record, Events) -> None
    image.run(task, events)
    # Importing is what compiles the parts of the standard library that EasyBuild uses.
    for module in ("easybuild.main", "agent.plan", "agent.build"):
        importlib.import_module(module)
    events.emit("config_guess", sha256=importlib.import_module("agent.downloads").config_guess_sha256())
    _speed_up_rpath_wrappers()
    compileall.compile_dir(os.path.dirname(os.path.dirname(__file__)), quiet=1)


def _speed_up_rpath_wrappers():
    # type: () -> None
    """Each call of a compiler starts Python with -O, for which the OS has no bytecode and none can be saved.

    The script has no assert, so all that -O does there is have the re module compiled every time.
    """
    library = os.path.dirname(os.path.dirname(__file__))
    path = os.path.join(library, "easybuild/scripts/rpath_wrapper_template.sh.in")
    with open(path) as file:
        template = file.read()
    with open(path, "w") as file:
        file.write(re.sub(r"(-[EI]) -O ", r"\1 ", template))
