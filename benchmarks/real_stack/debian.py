"""The files of Debian's source packages, from the host's package mirror."""

import shlex
import shutil
import subprocess
from pathlib import Path

from ebrig.images import rootfs


class SourceArchive:
    """It keeps apt's state in a folder of its own, and leaves the host's alone."""

    def __init__(self, suite: str, state: Path) -> None:
        self._state = state
        settings = {
            "Dir::Etc::SourceList": f"{state}/sources.list",
            "Dir::Etc::SourceParts": "/nonexistent",
            "Dir::State::Lists": f"{state}/lists",
            "Dir::Cache": state,
            "APT::Sandbox::User": "root",
        }
        self._options = [f"-o{name}={value}" for name, value in settings.items()]
        (state / "lists/partial").mkdir(parents=True)
        (state / "sources.list").write_text(f"deb-src {rootfs.host_mirror('debian')} {suite} main\n")
        self._ask("apt-get", "update")

    def download(self, package: str, destination: Path, part: str = "orig") -> None:
        """`part` is orig for upstream's archive, and debian for the packaging."""
        lines = self._ask("apt-get", "source", "--print-uris", package).splitlines()
        rows = [shlex.split(line) for line in lines if line.startswith("'")]
        [(address, name, _, checksum)] = [r for r in rows if f".{part}.tar." in r[1] and r[1][-4:] != ".asc"]
        self._ask("/usr/lib/apt/apt-helper", "download-file", address, str(self._state / name), checksum)
        destination.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(self._state / name, destination)

    def _ask(self, *command: str) -> str:
        return subprocess.check_output([*command, *self._options], cwd=self._state, text=True)
