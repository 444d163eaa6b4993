"""Telling the host what happens: one JSON object a line, written at once."""

import json
import sys
import threading
import traceback

from agent.hints import Any

_MESSAGE_LIMIT = 8000


def text(value):
    # type: (Any) -> str
    if isinstance(value, bytes):
        return value.decode("utf-8", "replace")
    # File names that were not UTF-8 hold lone surrogates, which JSON readers refuse.
    return (type(b"".decode())("%s") % (value,)).encode("utf-8", "replace").decode("utf-8")


def shortened(value):
    # type: (Any) -> str
    """EasyBuild 4 puts a command's whole output into its error message."""
    message = text(value)
    if len(message) <= _MESSAGE_LIMIT:
        return message
    # Between words, since the host could not mask half of a secret.
    start = message[: _MESSAGE_LIMIT // 2].rsplit(None, 1)
    end = message[-_MESSAGE_LIMIT // 2 :].split(None, 1)
    return "\n".join(start[:-1] + ["[...]"] + end[1:])


def describe_error():
    # type: () -> str
    """The exception being handled: EasyBuild's own by its message, any other by its traceback."""
    error = sys.exc_info()[1]
    kinds = [kind.__name__ for kind in type(error).__mro__]
    if "EasyBuildError" in kinds:
        return shortened(error.msg)  # type: ignore[union-attr]
    if "RunShellCmdError" in kinds:
        return shortened(error)
    return shortened(traceback.format_exc())


class Events(object):
    def __init__(self, path):
        # type: (str) -> None
        self._path = path
        self._lock = threading.Lock()  # extensions may be installed in parallel

    def emit(self, event, **fields):
        # type: (str, **Any) -> None
        line = json.dumps(dict(fields, event=event), sort_keys=True)
        with self._lock, open(self._path, "a") as file:
            file.write(line + "\n")
