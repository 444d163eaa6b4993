"""`ebrig compare`, on bundles."""

from collections.abc import Sequence
from pathlib import Path

from ebrig.bundles import difference
from ebrig.bundles.reader import looks_like_bundle, opened
from ebrig.errors import UsageError
from ebrig.process import Watchdog


def is_about_bundles(sources: Sequence[str]) -> bool:
    return any(map(looks_like_bundle, sources))


def compare(sources: Sequence[str]) -> difference.BundleComparison:
    if len(sources) < 2:
        raise UsageError("There is only one bundle here.", "Give two or more.")
    if runs := [source for source in sources if Path(source).is_dir()]:
        raise UsageError(f"A bundle is compared with bundles, and {runs[0]} is none.", "Export it first.")
    watchdog, manifests = Watchdog(), []
    with watchdog.catching_signals():
        for source in sources:
            with opened(Path(source), watchdog.check) as bundle:
                manifests.append(bundle.manifest)
    return difference.compare(sources, manifests)
