"""An easyconfig that names the home directory means the user's, which its module may have to name too."""

import inspect
import os
import re

from easybuild.framework.easyconfig.format.pyheaderconfigobj import EasyConfigFormatConfigObj

from agent.hints import Any, Optional
from agent.wrapping import wrap

_ASKED_FOR = re.compile(r"""(?:getenv|environ|environ\.get)[(\[]\s*['"]HOME['"]|\bexpanduser\(|\.home\(\)""")


def is_named_in(source):
    # type: (str) -> bool
    """By EasyBuild's constant, or by asking Python. A command's $HOME stays the container's own."""
    try:
        codes = [compile(source.encode("utf-8"), "easyconfig", "exec")] if "HOME" in source else []
    except SyntaxError:  # one with blocks, or in another format
        return True
    for code in codes:
        codes += [each for each in code.co_consts if inspect.iscode(each)]
    return any("HOME" in code.co_names for code in codes) or bool(_ASKED_FOR.search(source))


def lend(home):
    # type: (Optional[str]) -> None
    """For as long as EasyBuild reads an easyconfig."""

    def parse(original, *args):
        # type: (Any, *Any) -> Any
        own, os.environ["HOME"] = os.environ["HOME"], str(home)
        try:
            return original(*args)
        finally:
            os.environ["HOME"] = own

    if home:
        wrap(EasyConfigFormatConfigObj, "parse_pyheader", parse)
        wrap(EasyConfigFormatConfigObj, "pyheader_env", lambda original, it: dict(original(it), HOME=home))
