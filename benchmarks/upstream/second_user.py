"""An ordinary user, with an ebrig of their own: they may be unable to read root's Python and checkout."""

import os
import pwd
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from measuring import run

_CHECKOUT = Path(__file__).parents[2]
_SYSTEM_PYTHON = "/usr/bin/python3"
_ROOTS_OWN = ("CONTAINERS_", "DOCKER_", "EBRIG_CACHE_DIR", "PYTHON", "SUDO_", "TMPDIR", "VIRTUAL_ENV", "XDG_")


def check_can_enter(name: str, cache: Path) -> None:
    """Now, and not after hours of building."""
    nearest = next(folder for folder in [cache, *cache.parents] if folder.exists())
    user = pwd.getpwnam(name)
    if subprocess.call(["test", "-x", nearest], user=user.pw_uid, group=user.pw_gid, extra_groups=[]):
        sys.exit(f"{name} cannot enter {nearest}. Give a --cache-dir that this user can read.")


def install_ebrig(environment: Path) -> Path:
    """The checkout as it is now."""
    if not environment.exists():
        run([_SYSTEM_PYTHON, "-m", "venv", environment])
    with tempfile.TemporaryDirectory() as wheels:
        run([sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", wheels, _CHECKOUT])
        run([environment / "bin/pip", "uninstall", "--yes", "ebrig"])
        run([environment / "bin/pip", "install", *Path(wheels).iterdir()])
    return environment / "bin/ebrig"


def process_options(name: str, folder: Path) -> dict[str, Any]:
    """For Popen, to run as that user in this folder, which becomes theirs."""
    user = pwd.getpwnam(name)
    os.chown(folder, user.pw_uid, user.pw_gid)
    environment = {key: value for key, value in os.environ.items() if not key.startswith(_ROOTS_OWN)}
    environment |= {"HOME": user.pw_dir, "USER": name, "LOGNAME": name}
    if (runtime := Path("/run/user", str(user.pw_uid))).is_dir():
        environment["XDG_RUNTIME_DIR"] = str(runtime)
    return {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": [], "env": environment, "cwd": folder}
