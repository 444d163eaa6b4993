"""Which extension is being installed. Only recent releases have a hook for that, but all announce it."""

import re
import sys

from easybuild.framework import easyblock

from agent.events import Events, text
from agent.hints import Any, Callable, Optional
from agent.wrapping import wrap

_ANNOUNCEMENT = re.compile(r"(?:installing|starting installation of) extension (.*?)(?: \(\d+/\d+\))?\.\.\.$")
_LOOPS = ("install_extensions_sequential", "install_extensions_parallel", "extensions_step")


class Extensions(object):
    def __init__(self, events, on_start):
        # type: (Events, Callable[[], None]) -> None
        self._events = events
        self._on_start = on_start
        self._block = None  # type: Any
        self._started = 0
        wrap(easyblock, "print_msg", self._print_msg)

    def begin_step(self, block):
        # type: (Any) -> None
        self._block, self._started = block, 0

    def _print_msg(self, original, message, *args, **kwargs):
        # type: (Any, str, *Any, **Any) -> Any
        announced = _ANNOUNCEMENT.match(message)
        if announced and self._block:
            self._started += 1
            total = len(self._block.ext_instances or self._block.exts)
            self._events.emit(
                "extension", name=text(announced.group(1).strip()), number=self._started, of=total
            )
            self._on_start()
        return original(message, *args, **kwargs)


def failed(message):
    # type: (str) -> Optional[str]
    """The extension behind the exception being handled. Of several side by side, only the loop knows."""
    trace, name = sys.exc_info()[2], None
    while trace:
        extension = trace.tb_frame.f_locals.get("ext")  # type: Any
        if trace.tb_frame.f_code.co_name in _LOOPS and hasattr(extension, "name"):
            name = "%s %s" % (extension.name, extension.version or "")
        trace = trace.tb_next
    unsound = re.search(r"extensions sanity check failed for \d+ extensions: (.*)", message)
    name = name or (unsound.group(1) if unsound else None)
    return text(name.strip()) if name else None
