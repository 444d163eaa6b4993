"""Which GPUs this container can really use."""

import glob
import os
import subprocess
import sys

from agent.events import Events, text
from agent.hints import List, Record
from agent.reading import read_or_empty


def run(task, events):
    # type: (Record, Events) -> None
    """As a task it has nothing more to do: every task that is given GPUs reports them."""


def visible(vendor, root=""):
    # type: (str, str) -> List[Record]
    if vendor == "amd":
        return _within("ROCR_VISIBLE_DEVICES", _amd(root))
    return _within("CUDA_VISIBLE_DEVICES", _nvidia())


def _within(variable, gpus):
    # type: (str, List[Record]) -> List[Record]
    """The drivers' tools list every GPU, whatever the variable lets programs use."""
    if variable not in os.environ:
        return gpus
    uuids = _query("uuid") if "GPU-" in os.environ[variable] else []
    chosen = []
    for name in os.environ[variable].split(","):
        numbers = [
            n
            for n in range(len(gpus))
            if name == str(n) or (name and uuids[n:] and uuids[n].startswith(name))
        ]
        # A slice of a GPU is listed under the whole one.
        chosen += gpus[:1] if name.startswith("MIG-") else [gpus[number] for number in numbers]
    return chosen


def _query(fields):
    # type: (str) -> List[str]
    try:
        command = ["nvidia-smi", "--query-gpu=" + fields, "--format=csv,noheader"]
        return [line.strip() for line in text(subprocess.check_output(command)).splitlines()]
    except (OSError, subprocess.CalledProcessError) as error:
        sys.stderr.write("nvidia-smi: %s %r\n" % (error, getattr(error, "output", "")))
        return []


def _nvidia():
    # type: () -> List[Record]
    rows = [row.rsplit(", ", 1) for row in _query("gpu_name,driver_version") if ", " in row]
    # Apart, since older drivers refuse the whole query over this field.
    capabilities = [row for row in _query("compute_cap") if row.replace(".", "", 1).isdigit()] if rows else []
    return [
        {
            "model": model,
            "driver": driver,
            "compute_capability": capabilities[n] if capabilities[n:] else None,
        }
        for n, (model, driver) in enumerate(rows)
    ]


def _amd(root):
    # type: (str) -> List[Record]
    """From the kernel, as passing the devices through brings none of AMD's tools."""
    gpus = []
    nodes = glob.glob(root + "/sys/class/kfd/kfd/topology/nodes/*")
    for node in sorted(nodes, key=lambda path: int(os.path.basename(path))):
        properties = dict(line.split()[:2] for line in read_or_empty(node + "/properties").splitlines())
        render = "renderD" + properties.get("drm_render_minor", "")
        devices = [root + "/dev/kfd", root + "/dev/dri/" + render]
        if int(properties.get("simd_count", 0)) and all(os.access(d, os.R_OK | os.W_OK) for d in devices):
            product = read_or_empty(root + "/sys/class/drm/%s/device/product_name" % render).strip()
            model = product or read_or_empty(node + "/name").strip()
            driver = read_or_empty(root + "/sys/module/amdgpu/version").strip() or os.uname()[2]
            gpus.append({"model": model or "unknown", "driver": driver, "compute_capability": None})
    return gpus
