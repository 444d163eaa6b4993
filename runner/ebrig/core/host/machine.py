"""This machine's OS, CPU and user."""

import os
import platform
import pwd
from pathlib import Path

MIB_A_COMPILER = 1536  # the memory to allow for each one that runs
PROXY_VARIABLES = ("http_proxy", "https_proxy", "ftp_proxy", "no_proxy")


def is_in_a_job() -> bool:
    return any(name in os.environ for name in ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "SGE_TASK_ID"))


def os_release() -> dict[str, str]:
    try:
        return platform.freedesktop_os_release()
    except OSError:
        return {}


def architecture() -> str:
    return platform.machine()


def memory_mib() -> int:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") >> 20


def cores() -> int:
    """Those that this process may use, as a scheduler or a container limits them."""
    quota = _control_group("cpu.max")
    allowed = len(os.sched_getaffinity(0))
    if (allotted := os.environ.get("SLURM_CPUS_ON_NODE", "")).isdigit():  # not every cluster binds a job
        allowed = min(allowed, int(allotted))
    return min(allowed, -(-quota[0] // quota[1])) if len(quota) == 2 else allowed


def usable_memory_mib() -> int:
    return min([memory_mib(), *(limit >> 20 for limit in _control_group("memory.max"))])


def _control_group(setting: str) -> list[int]:
    """The numbers of the nearest limit above this process."""
    own = Path("/proc/self/cgroup").read_text().rpartition("0::/")[2].strip()
    for folder in [Path(own), *Path(own).parents]:
        path = Path("/sys/fs/cgroup", folder, setting)
        if os.access(path, os.R_OK) and "max" not in (text := path.read_text()):
            return list(map(int, text.split()))
    return []


def user_name() -> str:
    try:
        return pwd.getpwuid(os.getuid()).pw_name
    except KeyError:
        return f"user{os.getuid()}"


def has_subordinate_ids() -> bool:
    """Whether this user may map more than one id into a user namespace."""
    listing = Path("/etc/subuid")
    owners = [line.partition(":")[0] for line in listing.read_text().splitlines()] if listing.exists() else []
    return not os.getuid() or user_name() in owners or str(os.getuid()) in owners


def proxies() -> dict[str, str]:
    names = [*PROXY_VARIABLES, *map(str.upper, PROXY_VARIABLES)]
    return {name: os.environ[name] for name in names if os.environ.get(name)}


def runs_that_fit() -> int:
    """A second run fills the time in which the first uses one core, if both can compile without swapping."""
    return 2 if usable_memory_mib() >= 2 * cores() * MIB_A_COMPILER else 1
