"""The task that downloads the files of one easyconfig that have no checksum. Its key needs their content."""

import os

from easybuild.framework.easyblock import EasyBlock
from easybuild.framework.easyconfig.easyconfig import EasyConfig, process_easyconfig
from easybuild.tools.hooks import START, load_hooks, run_hook
from easybuild.tools.options import set_up_configuration

from agent import configuration, home
from agent.events import Events, describe_error
from agent.files import Files
from agent.hints import Any, Record


def run(task, events):
    # type: (Record, Events) -> None
    configuration.point_to_modules_tool()
    home.lend(task["home"])
    parser = set_up_configuration(args=task["arguments"], silent=True)[0]
    run_hook(START, load_hooks(parser.options.hooks))
    EasyConfig.validate_os_deps = lambda _: True
    obtain_file = EasyBlock.obtain_file

    def fetch(block, name, **details):
        # type: (Any, str, **Any) -> None
        if os.path.basename(name) in task["names"]:
            try:
                obtain_file(block, name, **details)
            except Exception:
                print(describe_error())  # its build tries again, and reports the cause

    for parsed in process_easyconfig(task["easyconfig"]):
        Files(parsed, fetch)
