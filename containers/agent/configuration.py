"""Reporting how EasyBuild is really configured, whether by arguments, variables or files."""

import logging
import os
import sys

from easybuild.base import fancylogger
from easybuild.tools import filetools, modules, systemtools, version
from easybuild.tools import options as parsing
from easybuild.tools.config import BuildOptions, build_option, install_path

from agent.events import Events, text
from agent.hints import Any, Callable, Dict, List, Record
from agent.wrapping import wrap

_LOG_FORMAT = "== %(asctime)s %(filename)s:%(lineno)s %(levelname)s %(message)s"
_announced = {}  # type: Dict[str, List[str]]


def point_to_modules_tool():
    # type: () -> None
    # Early releases of EasyBuild 4 look for Environment Modules in one place only.
    modules.EnvironmentModules.COMMAND_ENVIRONMENT = "MODULES_CMD"
    wrap(parsing, "init_build_options", _set_module_path)


def _set_module_path(original, *args, **kwargs):
    # type: (Any, *Any, **Any) -> None
    """In a site's shell it is always set, and hooks read it before EasyBuild has added its own folder."""
    original(*args, **kwargs)
    own = os.path.join(install_path("modules"), build_option("suffix_modules_path"))
    os.environ["MODULEPATH"] = os.environ.get("MODULEPATH") or own


def recordable_environment(task):
    # type: (Record) -> Dict[str, str]
    unrecorded = task["unrecorded_variables"]
    return {
        text(name): "(not recorded)" if name in unrecorded else text(value)
        for name, value in os.environ.items()
    }


def announce(parser, environment, events):
    # type: (Any, Dict[str, str], Events) -> None
    announce_credentials(parser.options, events)
    events.emit(
        "configured",
        framework_version=text(version.FRAMEWORK_VERSION),
        easyblocks_version=text(version.EASYBLOCKS_VERSION),
        configuration=sorted(text(option) for option in parser.generate_cmd_line(add_default=True)),
        environment=environment,
        cpu_model=text(systemtools.get_cpu_model()),
        cores=systemtools.get_avail_core_count(),
    )


def announce_credentials(options, events):
    # type: (Any, Events) -> None
    """All that may hold one, by whatever route it came, so that the host can mask it. Hooks may add more."""
    values = list(vars(options).values()) + list(BuildOptions().values())
    texts = [each for value in values for each in (value if isinstance(value, (list, tuple)) else [value])]
    headers = []  # type: List[str]
    for given in build_option("http_header_fields_urlpat", default=None) or []:
        # This also reads the files that it names.
        for fields in filetools.parse_http_header_fields_urlpat(given).values():
            headers += fields
    found = {
        "addresses": sorted({text(each) for each in texts if isinstance(each, str) and "://" in each}),
        "headers": [text(header) for header in headers],
    }
    if found != _announced:
        _announced.update(found)
        events.emit("credentials", **found)


def copy_log_to_output(options, shorten):
    # type: (Any, Callable[[str], str]) -> None
    """EasyBuild moves or deletes its log files; what goes to standard output, the host keeps."""
    if not options.logtostdout:
        handler = logging.StreamHandler(sys.stdout)
        handler.setFormatter(logging.Formatter(_LOG_FORMAT))
        wrap(handler, "format", lambda original, record: shorten(original(record)))
        fancylogger.getLogger(fname=False, clsname=False).addHandler(handler)
