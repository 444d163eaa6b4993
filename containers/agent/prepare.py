"""The task that runs once for each image and EasyBuild, before any easyconfig: compile and probe."""

import compileall
import importlib
import os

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
    compileall.compile_dir(os.path.dirname(os.path.dirname(__file__)), quiet=1)
