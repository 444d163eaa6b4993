"""Taking the chance out of what EasyBuild gives a build. Software records it, as in its compiler's path."""

import collections
import errno
import hashlib
import os
import sys
import tempfile

from easybuild.framework import easyblock

from agent.hints import Any, Dict, Optional
from agent.wrapping import wrap

_made = collections.defaultdict(int)  # type: Dict[str, int]


def pin():
    # type: () -> None
    # A build has a /tmp of its own, so nobody gains by foreseeing these names.
    tempfile.mkdtemp = _mkdtemp  # type: ignore[assignment]
    wrap(easyblock, "sanitize_env", _keeping_the_hash_seed)


def _keeping_the_hash_seed(original):
    # type: (Any) -> None
    kept = {name: value for name, value in os.environ.items() if name == "PYTHONHASHSEED"}
    original()
    os.environ.update(kept)


def _mkdtemp(suffix=None, prefix=None, dir=None):
    # type: (Optional[str], Optional[str], Optional[str]) -> str
    # Each caller has its own series, so that a download, which one run needs and another not, shifts none.
    caller = sys._getframe(1).f_code.co_name
    while True:
        _made[caller] += 1
        digest = hashlib.sha256(("%s %d" % (caller, _made[caller])).encode("utf-8")).hexdigest()
        name = ("tmp" if prefix is None else prefix) + digest[:8] + (suffix or "")
        path = os.path.abspath(os.path.join(dir or tempfile.gettempdir(), name))
        try:
            os.mkdir(path, 0o700)
        except OSError as error:
            if error.errno != errno.EEXIST:
                raise
        else:
            return path
