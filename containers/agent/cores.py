"""Using the build's share of the cores, which the host raises when other builds end."""

import glob
import os
import re
import threading
import time

from easybuild.framework.easyblock import EasyBlock
from easybuild.framework.easyconfig.easyconfig import EasyConfig

from agent.events import Events
from agent.hints import Any, Dict, Iterator, Optional, Tuple
from agent.reading import read_or_empty
from agent.wrapping import wrap

_LIMITS = ("parallel", "maxparallel", "max_parallel")


class Cores(object):
    def __init__(self, share_file, events):
        # type: (str, Events) -> None
        self._share_file = share_file
        self._events = events
        self._block = None  # type: Any
        self._most = 1  # that EasyBuild and the easyconfig allow
        self._given = 0  # what EasyBuild was last told
        self._is_fixed = False  # the easyblock or a hook chose a number itself
        self._makes = {}  # type: Dict[str, int]
        wrap(EasyBlock, "set_parallel", self._set_parallel)
        wrap(EasyConfig, "__setitem__", self._set_item)
        if hasattr(EasyConfig, "parallel"):
            setter = EasyConfig.parallel.fset
            EasyConfig.parallel = EasyConfig.parallel.setter(
                lambda config, value: self._set_item(
                    lambda *_: setter(config, value), config, "parallel", value
                )
            )
        watcher = threading.Thread(target=self._watch)
        watcher.daemon = True
        watcher.start()

    def update(self):
        # type: () -> None
        """For the commands that start from now on."""
        if not self._block or self._is_fixed or self._share() <= self._given:
            return
        before, self._given = self._given, self._share()
        _set(self._block.cfg, self._given)
        self._is_fixed = False
        # Each has a copy of the easyconfig.
        for extension in self._block.ext_instances:
            if _get(extension.cfg) == before and not any(name in extension.options for name in _LIMITS):
                _set(extension.cfg, self._given)
        self._events.emit("cores", count=self._given)

    def _share(self):
        # type: () -> int
        return min(self._most, int(read_or_empty(self._share_file) or 1))

    def _set_parallel(self, original, block):
        # type: (Any, Any) -> None
        original(block)
        if self._block in (None, block) and not block.dry_run:
            self._block, self._most, self._given, self._is_fixed = block, int(_get(block.cfg)), 0, False
            self.update()
        elif self._block:  # a bundle's component
            _set(block.cfg, min(_get(block.cfg), self._given))

    def _set_item(self, original, config, key, value):
        # type: (Any, Any, str, Any) -> None
        if key == "parallel" and self._block and config is self._block.cfg:
            self._is_fixed = True
        original(config, key, value)

    def _watch(self):
        # type: () -> None
        while True:
            time.sleep(1)
            if self._block and not self._is_fixed and self._share() > self._given:
                self._feed_makes(self._share())

    def _feed_makes(self, share):
        # type: (int) -> None
        """A make that runs takes its job slots from a pipe, so one more byte there is one more job."""
        for make, pipe in dict(_job_servers(self._given)).items():
            more = share - self._makes.get(make, self._given)
            try:
                descriptor = os.open(pipe, os.O_WRONLY | os.O_NONBLOCK)
                os.write(descriptor, b"+" * more)
                os.close(descriptor)
            except OSError:
                continue  # it has just ended
            if more:
                self._makes[make] = share
                self._events.emit("cores", count=share)


def _get(config):
    # type: (Any) -> Any
    return config.parallel if hasattr(EasyConfig, "parallel") else config["parallel"]


def _set(config, count):
    # type: (Any, int) -> None
    if hasattr(EasyConfig, "parallel"):
        config.parallel = count
    else:
        config["parallel"] = count


def _job_servers(jobs):
    # type: (int) -> Iterator[Tuple[str, str]]
    """The process and the pipe of each outermost make that was started with this number of jobs."""
    for process in glob.glob("/proc/[0-9]*"):
        # Only what make starts is told where the pipe is.
        server = re.search(
            r"MAKEFLAGS=[^\0]*--jobserver-\w+=(?:\d+,(\d+)|fifo:([^\s\0]+))",
            read_or_empty(process + "/environ"),
        )
        make = _parent(process) if server else None
        if server and make and "--jobserver-" not in read_or_empty(make + "/environ"):
            words = read_or_empty(make + "/cmdline").replace("\0", " ")
            if re.match(r"\S*make .*(-j|--jobs=?) ?%d " % jobs, words):
                yield make, server.group(2) or "%s/fd/%s" % (make, server.group(1))


def _parent(process):
    # type: (str) -> Optional[str]
    parent = re.search(r"^PPid:\s*(\d+)", read_or_empty(process + "/status"), re.MULTILINE)
    return "/proc/" + parent.group(1) if parent else None


def give_up_one_core():
    # type: () -> None
    """So that nproc answers as on another host. Python 2 cannot."""
    cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    if cores[1:]:
        os.sched_setaffinity(0, cores[1:])
