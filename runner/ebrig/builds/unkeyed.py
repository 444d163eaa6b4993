"""All that a build's container sees and its key leaves out, each with its reason.

Comments and blank lines in easyconfigs, hooks and easyblocks
    Python ignores them. See `easyconfig.code_digest`.
A file that matches its checksum
    The checksum stands for it, wherever the file comes from. So does the commit of a source from git.
The files of a stack, other than the modules that a build loads and the records of their installations
    To read them all would take longer than most builds. EasyBuild writes a new record with each installation.
The folders that ebrig itself has written inside a writable mount
    They are the run's own output. In a read-only mount they are hidden.
Under --resume, the files that the earlier run wrote in a mount
    They are part of the work that is continued. Nothing that is built then is cached.
A file in --sources that a build asks for unforeseen
    That build is not cached, and its next action lists the file. See `execute/late_files.py`.
The times, owners and modes of files, except whether they can be executed
    Every clone of a repository has others.
Equivalent CPUs
    With an explicit CPU target, an entry also serves a CPU that has every feature of its builder's.
The kernel, the network, the clock and the user's id
    They differ between any two hosts, so no cache could be shared. What EasyBuild downloads is in the key.
The caller's groups, other than the installation's own and those that the build's code spells out or lists
    They differ between any two users. A build that looks up another one by name is not cached. See
    `actions/memberships.py`. The ids of all groups differ between hosts, and only their names are kept.
The names of the included easyblocks that a build does not get
    They only make it fail if it tries to import one.
The agent
    It only observes. `action.FORMAT` is raised when that changes what a build installs.

The rest is code, and follows.
"""

import hashlib
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ebrig.core import easybuild_options
from ebrig.core.container import Mount
from ebrig.core.files.hashing import short_digest
from ebrig.core.host import machine
from ebrig.core.plan import PlannedNode
from ebrig.core.secrets import is_secret, without_credentials


@cache
def is_keyed_option(name: str, value: str | None) -> bool:
    """A harmless one, such as --debug or --parallel, changes neither the installation nor its verdict."""
    if name == "logfile-format":  # its folder gets the patches too, and the module names it
        return not (value or "").startswith("easybuild,")
    return not easybuild_options.is_harmless(name)


def keyed_variables(environment: Mapping[str, str], not_secret: tuple[str, ...]) -> dict[str, str]:
    keyed = {name: _keyed_value(name, value, not_secret) for name, value in environment.items()}
    return {name: value for name, value in keyed.items() if value is not None}


@cache
def _keyed_value(name: str, value: str, not_secret: Collection[str]) -> str | None:
    """A proxy is part of the network. A credential opens a door, and does not choose what is behind it."""
    if name.lower() in machine.PROXY_VARIABLES:
        return None
    value = without_credentials(name, value, not_secret)
    if not is_secret(name, value, not_secret):
        return short_digest(value)
    # It may yet be a password, and entries are shared. So each guess at it is made slow.
    return hashlib.scrypt(os.fsencode(value), salt=name.encode(), n=1 << 13, r=8, p=1, dklen=16).hex()


@dataclass(frozen=True)
class Surroundings:
    # Its own folders, which start empty, and the trees of its dependencies, which the key names.
    prefix: Sequence[Mount]
    # EasyBuild reads their easyconfigs, and those of toolchains, for the names of their modules. Those
    # names are in the key.
    dependencies: Sequence[PlannedNode]
    # Earlier downloads that match a checksum, and config.guess, which EasyBuild pins in the same way.
    kept_sources: Path
    may_download_config_guess: bool
    # The file that says how many cores it may use, which is what --parallel would say.
    cores: Path
    # With these two, it is not cached.
    ccache: Path | None
    resumes: bool
    # Under --slurm-env, the variables of the job. They name the nodes and the job, as a host name would.
    is_in_the_job: bool
