"""What the image really holds."""

import glob
import os
import platform
import re
import shlex
import subprocess
import sys

from agent.events import Events, text
from agent.hints import Dict, Iterator, List, Optional, Record, Tuple
from agent.reading import read_or_empty

_CS_GNU_LIBC_VERSION = 2  # Python 2 has no name for it
# EasyBuild's name for the tool, the variable that tells it where the tool is, its program, and where to look.
_MODULES_TOOLS = [
    ("Lmod", "LMOD_CMD", "lmod", ["lmod/lmod/libexec", "share/lmod/lmod/libexec", "*/lmod/lmod/libexec"]),
    ("EnvironmentModules", "MODULES_CMD", "modulecmd.tcl", ["lib", "lib/*", "libexec", "*/Modules/libexec"]),
    ("EnvironmentModulesC", "MODULES_CMD", "modulecmd", ["share/Modules/bin"]),
]


def run(task, events):
    # type: (Record, Events) -> None
    events.emit("image", **_describe())


def _describe():
    # type: () -> Record
    name, version = _operating_system()
    return {
        "os_name": name,
        "os_version": version,
        "arch": platform.machine(),
        "glibc": _version_in(os.confstr(_CS_GNU_LIBC_VERSION) or ""),
        "python": platform.python_version(),
        "python_path": sys.executable,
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


def _version_in(output):
    # type: (str) -> Optional[str]
    match = re.search(r"\d+(\.\d+)+", output)
    return match.group() if match else None


def _operating_system():
    # type: () -> Tuple[Optional[str], Optional[str]]
    words = shlex.split(read_or_empty("/etc/os-release"), comments=True)
    release = dict(word.split("=", 1) for word in words if "=" in word)
    # Only this file has the minor release of CentOS.
    minor = _version_in(read_or_empty("/etc/redhat-release"))
    name = release.get("NAME", "")
    name = "RHEL" if name.startswith("Red Hat Enterprise") else name
    return name or None, minor or release.get("VERSION_ID")


def _utf8_locale():
    # type: () -> str
    available = _output(["locale", "-a"]).lower().replace("-", "").split()
    for locale in ("C.UTF-8", "en_US.UTF-8"):
        if locale.lower().replace("-", "") in available:
            return locale
    return "C"


def _modules_tool():
    # type: () -> Optional[Dict[str, Optional[str]]]
    search_path = os.environ.get("PATH", "").split(":")
    # A tool outside the system's packages tends to share a prefix with its interpreter.
    interpreters = [os.path.join(folder, name) for folder in search_path for name in ("lua", "tclsh")]
    prefixes = ["/usr", "/usr/local", sys.prefix, "/opt", "/opt/*"]
    prefixes += [os.path.dirname(os.path.dirname(os.path.realpath(path))) for path in interpreters]
    for name, variable, program, folders in _MODULES_TOOLS:
        patterns = [os.path.join(prefix, folder, program) for prefix in prefixes for folder in folders]
        patterns += [os.path.join(folder, program) for folder in search_path]
        for path in _candidates(variable, patterns):
            version = _version_in(_output([path, "bash", "--version"]))
            if version and os.path.basename(path) == program:
                return {"name": name, "version": version, "variable": variable, "path": path}
    return None


def _candidates(variable, patterns):
    # type: (str, List[str]) -> Iterator[str]
    if os.environ.get(variable):
        yield os.environ[variable]
    for pattern in patterns:
        for path in sorted(glob.glob(pattern)):
            yield path
    # Last, what the image's own start-up files say.
    for line in _output(["bash", "--login", "-c", "printenv " + variable]).splitlines()[-1:]:
        yield line


def _packages():
    # type: () -> Dict[str, str]
    listing = _output(["dpkg-query", "--show", "--showformat=${db:Status-Status} ${Package} ${Version}\n"])
    listing += _output(["rpm", "--query", "--all", "--queryformat", "installed %{NAME} %{EVR}\n"])
    rows = [line.split() for line in listing.splitlines()]
    # rpm lists each key that it trusts as a package of this one name.
    return {r[1]: r[2] for r in rows if len(r) == 3 and r[0] == "installed" and r[1] != "gpg-pubkey"}
