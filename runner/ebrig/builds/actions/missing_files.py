"""The sources and patches that a build would not find."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from ebrig.builds.plan.own_files import place_of
from ebrig.builds.resolve.staging import StagedInputs
from ebrig.builds.resolve.step import Target
from ebrig.cache.sources import SourceCache
from ebrig.core.plan import KeyedNode, NamedFile
from ebrig.core.request import Options
from ebrig.easybuild import arguments, layout

_WITHOUT_FETCHING = ("--module-only", "--sanity-check-only")


def absent_files(node: KeyedNode, sources: SourceCache) -> list[NamedFile]:
    utility = arguments.utility_option_among(node.arguments)
    if any(word in _WITHOUT_FETCHING for word in node.arguments) or (
        utility and utility not in arguments.INJECTING
    ):
        return []
    return not_at_hand(node, sources)


def not_at_hand(node: KeyedNode, sources: SourceCache) -> list[NamedFile]:
    listed = ((file, node.own_files.get(place_of(file))) for file in dict.fromkeys(node.files))
    files = [file for file, given in listed if given and not given.source]
    kept = sources.names(node) if files else set()
    return [file for file in files if Path(file.name).name not in kept]


def reachable_urls(files: Sequence[NamedFile], target: Target) -> set[str]:
    """A patch is rarely a download, though it is looked for at the sources' addresses. So try those now."""
    groups = [file.urls for file in files if file.is_patch and file.urls]
    if not groups or target.tasks.options.offline:
        return set()
    target.agent.monitor.progress.phase("Looking for patches that are not on this host")
    record = target.agent.ask("urls", target.tasks.probe_urls(groups))
    return set(record.reachable) if record.ended_well else {url for urls in groups for url in urls}


def explain(
    node: KeyedNode, absent: list[NamedFile], reachable: set[str], options: Options
) -> Iterator[tuple[str, list[str], str]]:
    """The summary, the evidence and the advice for each kind of file that cannot be downloaded."""
    offline = options.offline

    def is_download(file: NamedFile) -> bool:
        if not file.is_patch or not file.urls:
            return bool(file.urls)
        # Offline there is no asking. But EasyBuild ships all other patches of its own easyconfigs.
        is_likely = node.path.startswith(layout.SHIPPED) or not file.name.endswith((".patch", ".diff"))
        return (is_likely or file.is_named_by_url) if offline else not reachable.isdisjoint(file.urls)

    patches = [file for file in absent if file.is_patch and not is_download(file)]
    by_hand = [file for file in absent if not file.is_patch and not file.urls]
    out_of_reach = [file for file in absent if offline and is_download(file)]

    def blocker(files: list[NamedFile], what: str, fault: str, advice: str) -> tuple[str, list[str], str]:
        others = f" (and {len(files) - 1} more)" if files[1:] else ""
        evidence = [file.name for file in files] + (files[0].instructions or "").splitlines()
        return f"the {what} {files[0].name}{others} {fault}", evidence, advice

    if patches:
        may_be_download = offline and any(file.urls for file in patches)
        otherwise = (
            " If it is a download, fetch it first: add -- --fetch and omit --offline." * may_be_download
        )
        yield blocker(patches, "patch", "is missing", f"Put it beside the easyconfig.{otherwise}")
    if by_hand:
        advice = "Download it yourself, and put it beside the easyconfig or in a --sources folder."
        yield blocker(
            by_hand, "source", "needs a manual download: it is not on this host, and has no URL", advice
        )
    if out_of_reach:
        advice = "Name its folder with --sources, or download it first: add -- --fetch and omit --offline."
        advice += " Under --no-cache, a download is used again only if it has a checksum." * options.no_cache
        yield blocker(out_of_reach, "source", "is not on this host, and the run is --offline", advice)


def has_fetching_hook(node: KeyedNode, stage: StagedInputs) -> bool:
    hooks = [
        stage.on_host(str(each.value)) for each in arguments.parse(node.arguments) if each.name == "hooks"
    ]
    return any(path and re.search(rb"pre_(fetch|easyblock)_hook", path.read_bytes()) for path in hooks)
