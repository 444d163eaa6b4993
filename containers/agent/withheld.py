"""A build sees only the included easyblocks that it is expected to use. If that was wrong, it must fail."""

import sys

from agent.hints import Any, List

_MESSAGE = (
    "ERROR: This build needs the included easyblock %s.py, which ebrig did not expect. "
    "Name its class or its module in the easyconfig, or in the easyblock or hook that uses it."
)


def guard(names):
    # type: (List[str]) -> None
    if names:
        sys.meta_path.insert(0, _Guard(names))


class _Guard(object):
    """EasyBuild would take its own easyblock of that name, or a generic one, without a word."""

    def __init__(self, names):
        # type: (List[str]) -> None
        self._names = names

    def find_spec(self, module, *_):
        # type: (str, *Any) -> None
        package, name = module.rpartition(".")[::2]
        if package.startswith("easybuild.easyblocks") and name in self._names:
            sys.stderr.write(_MESSAGE % name + "\n")
            raise SystemExit(1)

    find_module = find_spec  # Python 2
