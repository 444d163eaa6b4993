"""Starting a build's tree as a copy of an installation. The stack and the cache are never written to."""

import shutil
from collections.abc import Callable
from pathlib import Path

from ebrig.builds.tree import Tree
from ebrig.cache.builds import BuildCache
from ebrig.core.files.trees import copy_tree, remove_tree
from ebrig.core.plan import Installed


def put_into(tree: Tree, installed: Installed, cache: BuildCache, tick: Callable[[], None]) -> None:
    module = tree.root / str(tree.node.module_file)
    if installed.key:
        tree.root.parent.mkdir(parents=True, exist_ok=True)
        copy_tree((entry := cache.entry(installed.key)).tree, tree.root, tick)
        entry.restore_modes(tree.root)
    else:
        (copy := tree.root / str(tree.node.install_dir)).parent.mkdir(parents=True, exist_ok=True)
        copy_tree(Path(str(installed.folder)).resolve(), copy, tick)
        if installed.module_file:
            module.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(
                installed.module_file, f"{module}{'.lua' * installed.module_file.endswith('.lua')}"
            )
    if installed.gets_only_a_module and tree.has_module():
        for path in (path for path in (module, Path(f"{module}.lua")) if path.is_file()):
            path.unlink()  # the new one may have another syntax
    # Whatever the umask: as root, Lmod does not look into a folder that others cannot read.
    for folder in module.relative_to(tree.root).parents if tree.has_module() else ():
        (tree.root / folder).chmod((tree.root / folder).stat().st_mode | 0o005)


def drop_if_only_checked(tree: Tree, installed: Installed) -> None:
    """The run would end with a copy of the whole stack. What is built on it sees the stack itself."""
    if installed.stack and installed.is_only_checked and (copy := tree.installation()):
        remove_tree(copy)
