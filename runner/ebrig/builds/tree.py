"""What one build added to its prefix: its installation, and other files such as its modules."""

import os
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

from ebrig.core.files.trees import is_real_folder, reached_without_links, read_regular
from ebrig.core.plan import PlannedNode

# All versions of a name share this file, so each build's part of it is joined to the others'.
SHARED_FILES = (".modulerc", ".modulerc.lua")
LARGEST_MODULE = 1 << 24


@dataclass(frozen=True)
class Tree:
    node: PlannedNode
    root: Path
    uncacheable: str | None = None  # why more went into it, and into what is built on it, than a key tells
    is_built_on_unverified: bool = False  # on an entry that only --trust any let through

    def installation(self) -> Path | None:
        relative = str(self.node.install_dir)
        # A link here would have the next container mount whatever it points to on the host.
        usable = reached_without_links(self.root, relative) and is_real_folder(self.root / relative)
        return self.root / relative if usable else None

    def has_module(self) -> bool:
        module = PurePosixPath(str(self.node.module_file))
        if not reached_without_links(self.root, str(module.parent)):
            return False
        if any(os.path.isfile(self.root / f"{module}{suffix}") for suffix in ("", ".lua")):
            return True
        # A ModuleRC easyconfig writes no module, only an alias for one.
        version = module.name.removeprefix(".").encode()
        return any(
            version in read_regular(self.root / module.parent / name, LARGEST_MODULE) for name in SHARED_FILES
        )
