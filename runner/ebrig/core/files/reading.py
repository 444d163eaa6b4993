"""Finding and reading the files that users write."""

import os
import sys
from contextlib import nullcontext
from pathlib import Path

import platformdirs

from ebrig.core.errors import UsageError, suggestion

SETTINGS_FILE = "ebrig.toml"
_MOST_MIB = {
    "lock": 256,
    "report": 64,
    "easyconfig": 8,
    "easystack file": 8,
    "settings file": 2,
    "configuration file": 2,
    "matrix file": 2,
}


def missing(what: str, path: Path) -> UsageError:
    """The error for a path that does not exist, naming the closest that does."""
    absent = next(part for part in [path, *path.parents] if os.path.exists(part.parent))
    neighbours = os.listdir(absent.parent) if os.access(absent.parent, os.R_OK | os.X_OK) else []
    # A shared suffix alone makes two names half alike.
    remedy = suggestion(absent.name, set(neighbours) - {absent.name}, cutoff=0.7) or "Check the path."
    return UsageError(f"The {what} {path} does not exist.", remedy)


def read_bytes(what: str, path: Path) -> bytes:
    """No more than the limit for that kind of file is read. A path of `-` is standard input."""
    most = _MOST_MIB.get(what, _MOST_MIB["report"])
    try:
        with nullcontext(sys.stdin.buffer) if str(path) == "-" else path.open("rb") as file:
            content = file.read((most << 20) + 1)
    except FileNotFoundError:
        raise missing(what, path.absolute()) from None
    except OSError as error:
        raise UsageError(f"Cannot read the {what} {path}: {error.strerror}.") from None
    if len(content) > most << 20:
        where = "on standard input" if str(path) == "-" else path
        raise UsageError(f"The {what} {where} is larger than {most} MiB.", "Check that it is the right file.")
    return content


def read_text(what: str, path: Path) -> str:
    try:
        return read_bytes(what, path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(f"The {what} {path} is not UTF-8 (line {line}).", "Save it as UTF-8.") from None


def settings_files() -> list[Path]:
    """Those that exist, the strongest first: the project's, the user's, the site's."""
    site_folders = platformdirs.site_config_dir("ebrig", multipath=True).split(os.pathsep)
    folders = [*project_folder(), platformdirs.user_config_dir("ebrig"), *site_folders, "/etc/ebrig"]
    paths = (Path(folder, SETTINGS_FILE) for folder in folders)
    return [path for path in dict.fromkeys(paths) if os.path.isfile(path)]


def project_folder() -> list[str]:
    here = Path.cwd()
    for folder in [here, *here.parents]:
        path = folder / SETTINGS_FILE
        # Anyone can leave a file in /tmp, and settings can mount the caller's files.
        if os.path.isfile(path) and (folder == here or path.stat().st_uid in (os.getuid(), 0)):
            return [str(folder)]
        if os.path.exists(folder / ".git"):
            break
    return []
