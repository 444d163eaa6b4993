"""A build's own prefix: its dependencies go in before it, and come out again after it.

What is left is the build's tree: its installation, and every other file that it added, such as its modules.
"""

import os
import shutil
import stat
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from ebrig.builds.tree import LARGEST_MODULE, SHARED_FILES, Tree
from ebrig.core.container import Mount
from ebrig.core.files.trees import is_real_folder, reached_without_links, walk


class Prefix:
    def __init__(self, tree: Tree, target: str) -> None:
        self._tree = tree
        self._root = tree.root
        self._target = target
        self._links: set[Path] = set()
        self._files: dict[Path, tuple[int, int]] = {}  # how each looked once it was copied in
        self._mount_points: set[Path] = set()

    def assemble(self, dependencies: Iterable[Tree], stack: Path | None = None) -> list[Mount]:
        """`stack` is an installation whose own path this prefix takes."""
        self._root.mkdir(parents=True, exist_ok=True)
        installations: dict[str | None, Path] = {}
        for dependency in dependencies:
            installation = dependency.installation()
            for path in walk(dependency.root, skip=[installation] if installation else []):
                self._copy_in(path, path.relative_to(dependency.root))
            if installation:
                # A hidden module and its visible twin share one directory.
                installations.setdefault(dependency.node.install_dir, installation)
        if stack:
            self._add_stack(stack, installations)
        installations.pop(self._tree.node.install_dir, None)
        usable = {
            Path(str(place)): path for place, path in installations.items() if self._is_free(str(place))
        }
        self._mount_points = set(usable)
        # Whatever the umask: as root, Lmod passes over a folder or a file that others cannot read.
        for folder in {
            self._root / parent for path in [*self._files, *self._links] for parent in path.parents
        }:
            folder.chmod(folder.stat().st_mode | stat.S_IROTH | stat.S_IXOTH)
        mounts = [Mount(path, f"{self._target}/{place}") for place, path in usable.items()]
        return [Mount(self._root, self._target, writable=True), *mounts]

    def take_apart(self) -> None:
        for relative in [*self._links, *self._files, *self._mount_points]:
            # What a build made unwritable stays; it does no harm.
            with suppress(OSError):
                if reached_without_links(self._root, relative.parent):
                    self._take_out(relative)

    def _add_stack(self, stack: Path, installations: dict[str | None, Path]) -> None:
        """Its modules are copied. All else is mounted, in parts as large as leave room for our own."""
        node = self._tree.node
        ours = {Path(str(place)) for place in [*installations, node.install_dir]}
        above_ours = {parent for place in ours for parent in place.parents}
        own_module = Path(str(node.module_file))
        replaced = {own_module, own_module.with_name(f"{own_module.name}.lua")}
        if "ModuleRC" in node.easyblocks:  # or its tree would hold the stack's aliases as its own
            replaced.update(map(own_module.with_name, SHARED_FILES))
        # The folder above all/, which holds the classes of modules too.
        modules = Path(
            *own_module.parts[: max(1, len(own_module.parts) - len(Path(str(node.module)).parts) - 1)]
        )
        above_ours.update(modules.parents)
        pending = [Path()]
        while pending:
            for path in (stack / pending.pop()).iterdir():
                relative = path.relative_to(stack)
                if relative in ours or relative in replaced or not os.access(path, os.R_OK):
                    continue
                if path.is_dir() and (relative in above_ours or relative.is_relative_to(modules)):
                    pending += [relative] if relative in above_ours or not path.is_symlink() else []
                elif is_real_folder(path):
                    installations[str(relative)] = path
                elif path.is_symlink() or (path.is_file() and path.stat().st_size < LARGEST_MODULE):
                    self._copy_in(path, relative, yields=True)

    def _is_free(self, relative: str) -> bool:
        return reached_without_links(self._root, relative) and not (self._root / relative).is_file()

    def _copy_in(self, path: Path, relative: Path, yields: bool = False) -> None:
        """In a shared file the last line for an alias counts, so what `yields` goes first."""
        copy = self._root / relative
        shared = relative.name in SHARED_FILES and relative in self._files and not path.is_symlink()
        if not reached_without_links(self._root, relative) or (os.path.lexists(copy) and not shared):
            return
        copy.parent.mkdir(parents=True, exist_ok=True)
        if path.is_symlink():
            copy.symlink_to(os.readlink(path))
            self._links.add(relative)
        else:
            if shared:
                texts = [copy.read_bytes(), path.read_bytes()]
                copy.write_bytes(b"\n".join(reversed(texts) if yields else texts))
            else:
                shutil.copyfile(path, copy)
            copy.chmod(path.stat().st_mode & 0o777 | stat.S_IWUSR | stat.S_IROTH)
            self._files[relative] = _look_of(copy)

    def _take_out(self, relative: Path) -> None:
        path = self._root / relative
        if relative in self._mount_points:
            path.rmdir()
        elif path.is_symlink() if relative in self._links else _look_of(path) == self._files[relative]:
            path.unlink()
        for folder in relative.parents[:-1]:
            (self._root / folder).rmdir()  # raises at the first that holds something


def _look_of(path: Path) -> tuple[int, int]:
    status = path.lstat()
    return status.st_size, status.st_mtime_ns
