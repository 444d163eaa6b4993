"""The software of a tree or of a run, as a bill of materials."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ebrig.bundle import modulefiles
from ebrig.core.errors import EbrigError
from ebrig.core.report import Report
from ebrig.site.tree import SiteTree


def of_tree(tree: SiteTree) -> str:
    from ebrig.site.cyclonedx import (  # slow to load, and other views of a report need none of it
        Item,
        document,
    )

    def items() -> Iterator[Item]:
        for module in tree.modules.values():
            summary = module.summary
            notes = {"key": summary.key, "commit": summary.commit, "edited": "true" * summary.edited}
            yield Item(
                module=module.name,
                facts=module.facts,
                installation=module.installation,
                files=[*summary.sources, *summary.patches],
                dependencies=[each.name for each in module.dependencies],
                notes=notes | {"os-libraries": " ".join(summary.os_libraries or ())},
            )

    return document(tree.prefix.name, items())


def of_run(report: Report, path: Path) -> str:
    """A report without its run directory tells nothing of dependencies and extensions."""
    from ebrig.builds.finished_run import FinishedRun
    from ebrig.cache.builds import BuildCache
    from ebrig.core.settings import cache_directory
    from ebrig.site.cyclonedx import Item, document

    items = {}
    for build in (build for build in report.builds if build.status in ("built", "cached")):
        name = build.module or build.easyconfig.removesuffix(".eb")
        items[name] = Item(
            name, files=[*build.sources, *build.patches], notes={"easyconfig": build.easyconfig}
        )
    try:
        run = FinishedRun(path, "list") if str(path) != "-" else None
    except EbrigError:
        run = None
    for node in run.plan.nodes if run else ():
        if run and (item := items.get(str(node.module))):
            item.dependencies = [name for name in node.dependencies if name in items]
            item.notes |= {"commit": node.commit, "edited": "true" * node.edited}
            with suppress(EbrigError):  # it may have been pruned from the cache
                if node.stack:
                    item.facts = modulefiles.facts_at(Path(str(node.stack_module)))
                else:
                    tree = run.tree_of(node, BuildCache(cache_directory(run.options)))
                    item.installation = tree.installation()
                    item.facts = modulefiles.facts_at(tree.root / str(node.module_file))
            item.facts.version = item.facts.version or node.version
    return document(Path(report.run.directory).name if report.run else "run", items.values())
