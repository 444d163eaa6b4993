"""The task that tells whether files can be downloaded, from where a build would try."""

import importlib
import sys

from agent.events import Events
from agent.hints import Record

_PATIENCE_SECONDS = 15
_ABSENT = (404, 410)


def run(task, events):
    # type: (Record, Events) -> None
    for urls in task["groups"]:
        for url in urls:
            if _may_exist(url):
                events.emit("reachable", url=url)
                break


def _may_exist(url):
    # type: (str) -> bool
    library = importlib.import_module("urllib.request" if sys.version_info[0] > 2 else "urllib2")
    try:
        library.urlopen(url, timeout=_PATIENCE_SECONDS).close()
    except Exception as error:
        sys.stderr.write("%s: %s\n" % (url, error))
        # A server that refuses this request may accept EasyBuild's, with its headers.
        return getattr(error, "code", _ABSENT[0]) not in _ABSENT
    return True
