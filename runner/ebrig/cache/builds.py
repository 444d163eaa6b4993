"""Dependencies that were built. An entry appears whole, and is never changed."""

from pathlib import Path
from uuid import uuid4

from ebrig.model.plan import Node
from ebrig.model.report import Build
from ebrig.store.publishing import publishing


def publish(cache: Path, node: Node, build: Build, tree: Path) -> tuple[str, Path]:
    """Move a tree into the cache. Returns its key and its new place."""
    key = f"{node.name}-{uuid4().hex[:12]}"
    entry = cache / "builds" / key
    with publishing(entry) as draft:
        tree.rename(draft / "tree")
        (draft / "build.json").write_text(build.model_dump_json(indent=2))
    return key, entry / "tree"
