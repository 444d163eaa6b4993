"""What the image really holds."""

import os
import platform
import re
import shlex
import subprocess

from agent.events import text

MYPY = False
if MYPY:
    from typing import Any, Dict, List, Optional, Tuple

# EasyBuild's name for the tool, the variable that tells it where the tool is, and where to look.
_MODULES_TOOLS = [
    ("Lmod", "LMOD_CMD", ["/usr/share/lmod/lmod/libexec/lmod"]),
    ("EnvironmentModules", "MODULES_CMD", ["/usr/lib/modulecmd.tcl"]),
]


def describe():
    # type: () -> Dict[str, Any]
    name, version = _operating_system()
    return {
        "os_name": name,
        "os_version": version,
        "arch": platform.machine(),
        "glibc": _version_in(os.confstr("CS_GNU_LIBC_VERSION") or ""),
        "python": platform.python_version(),
        "gcc": _version_in(_output(["gcc", "-dumpfullversion", "-dumpversion"])),
        "locale": _utf8_locale(),
        "modules_tool": _modules_tool(),
        "packages": _packages(),
    }


def _output(command):
    # type: (List[str]) -> str
    try:
        return text(subprocess.check_output(command, stderr=subprocess.STDOUT))
    except (OSError, subprocess.CalledProcessError):
        return ""


def _read(path):
    # type: (str) -> str
    if not os.path.isfile(path):
        return ""
    with open(path) as file:
        return file.read()


def _version_in(output):
    # type: (str) -> Optional[str]
    match = re.search(r"\d+(\.\d+)+", output)
    return match.group() if match else None


def _operating_system():
    # type: () -> Tuple[Optional[str], Optional[str]]
    words = shlex.split(_read("/etc/os-release"), comments=True)
    release = dict(word.split("=", 1) for word in words if "=" in word)
    return release.get("NAME"), release.get("VERSION_ID")


def _utf8_locale():
    # type: () -> str
    available = _output(["locale", "-a"]).lower().replace("-", "").split()
    for locale in ("C.UTF-8", "en_US.UTF-8"):
        if locale.lower().replace("-", "") in available:
            return locale
    return "C"


def _modules_tool():
    # type: () -> Optional[Dict[str, Optional[str]]]
    for name, variable, paths in _MODULES_TOOLS:
        for path in paths:
            version = _version_in(_output([path, "bash", "--version"]))
            if version:
                return {"name": name, "version": version, "variable": variable, "path": path}
    return None


def _packages():
    # type: () -> Dict[str, str]
    listing = _output(["dpkg-query", "--show", "--showformat=${db:Status-Status} ${Package} ${Version}\n"])
    rows = [line.split() for line in listing.splitlines()]
    return {row[1]: row[2] for row in rows if len(row) == 3 and row[0] == "installed"}
