"""Running one task between a first and a last event, so that the host can tell if it was cut short."""

import importlib
import json
import os
import platform
import resource
import sys

from agent import gpus, groups, lifeline
from agent.events import Events, describe_error
from agent.hints import Any


def perform(task_file):
    # type: (str) -> int
    with open(task_file) as file:
        task = _native(json.load(file))
    events = Events(task["events"])
    events.emit("started")
    lifeline.watch(os.path.dirname(task_file))
    sys.dont_write_bytecode = task["task"] != "prepare"
    sys.path[1:1] = task["python_path"]
    for name in list(os.environ):
        if name.startswith(("APPTAINER_", "SINGULARITY_")):  # these name the host's paths
            del os.environ[name]

    if task.get("declared_arch"):
        _declare_architecture(task["declared_arch"])

    groups.join()
    environment = dict(os.environ)
    exit_code, error = 0, None
    try:
        if _has_its_gpus(task, events):
            importlib.import_module("agent." + task["task"]).run(task, events)
    except SystemExit as stop:
        exit_code = int(stop.code) if isinstance(stop.code, int) else int(stop.code is not None)
    except BaseException:
        exit_code, error = 1, describe_error()
        sys.stderr.write("ERROR: %s\n" % _native(error))
    os.environ.clear()
    os.environ.update(environment)
    _has_its_gpus(task, events)  # a container can lose them while it runs
    usage = [resource.getrusage(who) for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)]
    events.emit(
        "ended",
        exit_code=exit_code,
        error=error,
        cpu_seconds=round(sum(each.ru_utime + each.ru_stime for each in usage), 1),
        largest_process_mib=max(each.ru_maxrss for each in usage) // 1024,
    )
    return exit_code


def _declare_architecture(arch):
    # type: (str) -> None
    """EasyBuild asks as it is imported. Planning compiles nothing, so its word can be taken."""
    real = tuple(platform.uname())
    platform.uname = lambda: real[:4] + (arch,) + real[5:]  # type: ignore[assignment,return-value]
    platform.machine = lambda: arch
    platform.system, platform.node, platform.release = lambda: real[0], lambda: real[1], lambda: real[2]


def _has_its_gpus(task, events):
    # type: (Any, Events) -> bool
    if not task.get("gpus"):
        return True
    seen = gpus.visible(task["gpus"])
    events.emit("gpus", gpus=seen)
    return bool(seen)


def _native(value):
    # type: (Any) -> Any
    """Python 2 reads JSON as unicode, and EasyBuild there expects str."""
    if isinstance(value, dict):
        return {_native(key): _native(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_native(item) for item in value]
    if hasattr(value, "encode") and not isinstance(value, str):
        return value.encode("utf-8")
    return value
