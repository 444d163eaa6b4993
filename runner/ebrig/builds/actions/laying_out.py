"""Putting the files of one action into the folder that its container sees."""

import os
import shutil
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from ebrig.core.container import Mount
from ebrig.core.files.contents import SMALL_BYTES
from ebrig.core.files.trees import regular_files
from ebrig.core.plan import Input, PlannedNode
from ebrig.easybuild import layout
from ebrig.easybuild.tasks import AgentTasks
from ebrig.engines import identity


def lay_out(
    inputs: Mapping[str, Input], dependencies: Sequence[PlannedNode], tasks: AgentTasks, folder: Path
) -> list[Mount]:
    looked_up = regular_files(tasks.inputs / layout.LOOKED_UP) if dependencies else ()
    files: dict[str, Path | None] = {f"{layout.DEPENDENCIES}/{path.name}": path for path in looked_up}
    for each in (each for each in dependencies if not each.stack):
        for name in {Path(each.path).name, Path(each.usual_name or each.path).name}:
            files[f"{layout.DEPENDENCIES}/{name}"] = tasks.on_host(each.path)
    for path, given in inputs.items():
        if given.source:
            files[path.removeprefix(f"{layout.FILES}/")] = tasks.on_host(given.source)
    (folder / layout.DEPENDENCIES).mkdir(parents=True)
    mounts = [Mount(folder, layout.FILES)]
    for relative, source in files.items():
        if not source:
            continue  # the build then names what it lacks
        (copy := folder / relative).parent.mkdir(parents=True, exist_ok=True)
        if (status := source.stat()).st_size < SMALL_BYTES or identity.for_root_alone(source):
            shutil.copyfile(source, copy)
            copy.chmod(0o755 if status.st_mode & 0o100 else 0o644)
        else:
            copy.touch()
            mounts.append(Mount(source.resolve(), f"{layout.FILES}/{relative}"))
    # A bundle's component looks for its patches under its own name, or else at the top.
    for path, given in inputs.items():
        top, place = folder / layout.SOURCES, path.removeprefix(f"{layout.FILES}/{layout.SOURCES}/")
        if given.source and place != path and not os.path.lexists(link := top / given.name):
            with suppress(OSError):
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(os.path.relpath(top / place, link.parent))
    return mounts
