"""What builds see of the user's mounts: all that the caller can read there, and nothing that ebrig wrote."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

from ebrig.core.container import Mount
from ebrig.core.files import outputs
from ebrig.core.files.contents import Scan
from ebrig.core.report import Finding
from ebrig.core.request import Options
from ebrig.engines import identity

_LARGEST_COPY = 256 << 20
_DEPTH_IN_A_STACK = 4  # to its modules, and to the top of each installation


@dataclass
class UserMounts:
    mounts: list[Mount] = field(default_factory=list)
    covers: dict[Path, Mount] = field(default_factory=dict)  # empty, over what ebrig itself wrote in them
    scans: dict[str, Scan] = field(default_factory=dict)  # by their targets
    reason_for_root: str | None = None

    def findings(self) -> list[Finding]:
        message = f"The builds run as root, because {self.reason_for_root}."
        advice = "Open MPI works anyway. If other tests refuse to run as root, run ebrig as an ordinary user."
        return [Finding(kind="root", message=message, advice=advice)] if self.reason_for_root else []


def arrange(options: Options, scratch: Path) -> UserMounts:
    """What only root may read is mounted as a readable copy, if it is small."""
    arranged = UserMounts()
    for number, mount in enumerate(options.mount):
        source = mount.source
        scan = arranged.scans[mount.target] = Scan(source)
        ours = [] if mount.writable else scan.outputs
        if mount.writable and not os.getuid():
            arranged.reason_for_root = f"the files that they write to {source} must belong to root"
        elif closed := _closed_in(scan):
            if _is_worth_copying(source):
                identity.copy_for_stand_in(source, source := scratch / "mounts" / str(number))
                ours = []
            else:
                arranged.reason_for_root = f"only root can read {closed}"
        arranged.mounts.append(Mount(source, mount.target, mount.writable))
        for folder in ours:
            (scratch / "empty").mkdir(exist_ok=True)
            arranged.covers[folder] = Mount(scratch / "empty", f"{mount.target}/{folder.relative_to(source)}")
    targets = {mount.target for mount in options.mount}
    arranged.covers = {
        folder: cover for folder, cover in arranged.covers.items() if cover.target not in targets
    }
    checkouts = [Path(options.easybuild)] if options.easybuild.startswith("/") else []
    arranged.reason_for_root = arranged.reason_for_root or reason_for_root_in([*options.stack, *checkouts])
    return arranged


def reason_for_root_in(folders: Iterable[Path]) -> str | None:
    """These are too large to copy, and to look all through."""
    closed = (identity.for_root_alone(folder, _DEPTH_IN_A_STACK) for folder in folders)
    return next((f"only root can read {path}" for path in closed if path), None)


def _closed_in(scan: Scan) -> Path | None:
    suspects = map(Path, scan.with_unusual_modes) if not os.getuid() else ()
    return next(
        (path for path in suspects if path not in scan.outputs and identity.for_root_alone(path, 0)), None
    )


def _is_worth_copying(source: Path) -> bool:
    room = _LARGEST_COPY
    below = (Path(parent, name) for parent, _, files in outputs.walk_inputs(source) for name in files)
    for path in below if source.is_dir() else [source.resolve()]:
        room -= path.lstat().st_size
        if room < 0 or not (path.is_symlink() or path.is_file() or path.is_dir()):
            return False
    return True
