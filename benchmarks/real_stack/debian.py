"""The files of Debian's source packages, from the host's package mirror."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

from ebrig.images import rootfs

_HELPER = "/usr/lib/apt/apt-helper"


class SourceArchive:
    """It keeps apt's state in a folder of its own, and leaves the host's alone."""

    def __init__(self, suite: str, state: Path) -> None:
        self._state = state
        self._mirror = rootfs.host_mirror("debian")
        settings = {
            "Dir::Etc::SourceList": f"{state}/sources.list",
            "Dir::Etc::SourceParts": "/nonexistent",
            "Dir::State::Lists": f"{state}/lists",
            "Dir::Cache": state,
            "APT::Sandbox::User": "root",
        }
        self._options = [f"-o{name}={value}" for name, value in settings.items()]
        (state / "lists/partial").mkdir(parents=True)
        (state / "sources.list").write_text(f"deb-src {self._mirror} {suite} main\n")
        self._ask("apt-get", "update")

    def download(self, package: str, destination: Path, part: str = "orig") -> None:
        """`part` is orig for upstream's archive, and debian for the packaging."""
        lines = self._ask("apt-get", "source", "--print-uris", package).splitlines()
        rows = [shlex.split(line) for line in lines if line.startswith("'")]
        [(address, _, _, checksum)] = [r for r in rows if f".{part}.tar." in r[1] and r[1][-4:] != ".asc"]
        self.fetch(address, checksum, destination)

    def originals(self) -> dict[str, str]:
        """The address of each of upstream's archives, by its SHA-256."""
        [index] = self._state.glob("lists/*_Sources*")
        found = {}
        for package in self._ask(_HELPER, "cat-file", str(index)).split("\n\n"):
            if folder := re.search(r"^Directory: (\S+)", package, re.MULTILINE):
                for digest, name in re.findall(r"^ (\w{64}) \d+ (\S+\.orig\S+)$", package, re.MULTILINE):
                    found[digest] = f"{self._mirror}/{folder[1]}/{name}"
        return found

    def fetch(self, address: str, checksum: str, destination: Path) -> None:
        """`checksum` is written as apt does, as in SHA256:0123."""
        draft = self._state / address.rpartition("/")[2]
        self._ask(_HELPER, "download-file", address, str(draft), checksum)
        destination.parent.mkdir(parents=True, exist_ok=True)
        shutil.move(draft, destination)

    def _ask(self, *command: str) -> str:
        return subprocess.check_output([*command, *self._options], cwd=self._state, text=True)
