"""Making EasyBuild's RPATH wrappers cheap. Each call of a compiler would start Python and a dozen tools."""

import hashlib
import os
import re

from easybuild.tools.toolchain import toolchain

from agent.hints import Any, List
from agent.reading import read_or_empty
from agent.wrapping import wrap

_TEMPLATE = "rpath_wrapper_template.sh.in"
# The start of the SHA-256 of the template and rpath_args.py together. Any other wrapper gets no shortcut.
_KNOWN = (
    "3630dacf7693f795e67014b5b79e4d75",  # 5.3.0 to 5.4.0
    "2a4426a18741c2ad61563f0547e5c395",  # 5.4.1
)
_SHORTCUT = """
if [ '%(rpath_wrapper_log)s' = /dev/null ] &&
    ebrig_rpath_arguments "${0##*/}" '%(rpath_filter)s' '%(rpath_include)s' "$@"; then
    ebrig_leave_path '%(wrapper_dir)s'
    exec '%(orig_cmd)s' "${ebrig_arguments[@]}"
fi
"""
_exported = []  # type: List[bool]


def speed_up():
    # type: () -> None
    wrap(toolchain.Toolchain, "prepare_rpath_wrappers", _note_whether_exported)
    wrap(toolchain, "read_file", _read)


def _note_whether_exported(original, *args, **kwargs):
    # type: (Any, *Any, **Any) -> Any
    """Wrappers that an easyblock wants in a folder of its own are installed, and stay as they are."""
    _exported.append(bool(kwargs.get("rpath_wrappers_dir") or any(args[3:])))
    try:
        return original(*args, **kwargs)
    finally:
        _exported.pop()


def _read(original, path, *args, **kwargs):
    # type: (Any, str, *Any, **Any) -> Any
    template = original(path, *args, **kwargs)
    if os.path.basename(path) != _TEMPLATE or any(_exported):
        return template
    both = original(path, mode="rb") + original(toolchain.find_eb_script("rpath_args.py"), mode="rb")
    # The OS has no bytecode for -O, so Python would compile re each time. The script has no assert.
    template = re.sub(r"(-[EI]) -O ", r"\1 ", template)
    if not hashlib.sha256(both).hexdigest().startswith(_KNOWN):
        return template
    functions = read_or_empty(os.path.join(os.path.dirname(__file__), "rpath-shortcut.sh"))
    return template.replace("\nset -e\n", "\n" + functions.replace("%", "%%") + _SHORTCUT + "\nset -e\n", 1)
