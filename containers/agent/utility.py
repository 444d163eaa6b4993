"""The task that runs eb on one easyconfig with an option that builds nothing, such as --inject-checksums."""

import os
import runpy
import shutil
import sys

from agent.events import Events
from agent.hints import Record


def run(task, events):
    # type: (Record, Events) -> None
    # EasyBuild looks for its style checker as it is imported.
    sys.path.append(task["tools"])
    from agent import configuration, downloads, home

    configuration.point_to_modules_tool()
    home.lend(task["home"])
    downloads.spare(task, events)
    # The option may edit these, and they are mounted read-only.
    folder, name = os.path.split(task["arguments"][0])
    for each in (name, "checksums.json"):
        if os.path.isfile(os.path.join(folder, each)):
            shutil.copyfile(os.path.join(folder, each), os.path.join(task["generated"], each))
    sys.argv = ["eb", os.path.join(task["generated"], name)] + task["arguments"][1:]
    runpy.run_module("easybuild.main", run_name="__main__")
