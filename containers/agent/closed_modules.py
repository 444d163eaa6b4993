"""For root, Lmod passes over its own modules if others cannot read them, as after --umask=077."""

import os
import stat

from easybuild.tools.modules import Lmod

from agent.hints import Any, Dict
from agent.wrapping import wrap


def show_to_root():
    # type: () -> None
    if not os.getuid():
        wrap(Lmod, "run_module", _with_open_modules)


def _with_open_modules(original, *args, **kwargs):
    # type: (Any, *Any, **Any) -> Any
    umask = os.umask(0)
    os.umask(umask)
    closed = {}  # type: Dict[str, int]
    roots = os.environ.get("MODULEPATH", "").split(os.pathsep) if umask & stat.S_IROTH else []
    for root in (root for root in roots if os.access(root, os.W_OK)):
        for parent, folders, files in os.walk(root):
            for path in (os.path.join(parent, name) for name in folders + files):
                mode = os.lstat(path).st_mode
                if not mode & stat.S_IROTH:
                    closed[path] = mode
                    os.chmod(path, mode | stat.S_IROTH)
    try:
        return original(*args, **kwargs)
    finally:
        for path, mode in closed.items():
            os.chmod(path, mode)
