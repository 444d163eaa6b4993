"""`ebrig site list`."""

from typing import Any

from ebrig.site.tree import SiteModule, SiteTree


def listing(tree: SiteTree) -> list[dict[str, Any]]:
    return list(map(_row, tree.modules.values()))


def _row(module: SiteModule) -> dict[str, Any]:
    summary = module.summary
    return {
        "module": module.name,
        "key": summary.key,
        "commit": summary.commit,
        "edited": summary.edited if summary.commit else None,
        "installed_at": summary.installed_at,
        "installed_by": summary.installed_by,
        "os": summary.built_on and summary.built_on.os,
    }
