"""Adding to a run's lock what its builds came to."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from ebrig.cache import outputs
from ebrig.cache.builds import BuildCache
from ebrig.cache.entry import listing
from ebrig.core.errors import EbrigError
from ebrig.core.files.publishing import write_atomically
from ebrig.core.lock import LOCK, Lock, LockedBuild, by_name
from ebrig.core.masking import Secrets
from ebrig.core.plan import UNKNOWN
from ebrig.core.report import Build, Report

_RESULTS = {"built": "passed", "cached": "passed", "failed": "failed", "stopped": "stopped"}
_MOST_LISTED_FILES = 200_000


def save(lock: Lock, run: Path, secrets: Secrets) -> None:
    write_atomically(run / LOCK, secrets.mask_model(lock).encode())


def complete(
    report: Report, run: Path, cache: BuildCache, secrets: Secrets, tick: Callable[[], None]
) -> None:
    """A signal or a full disk leaves the lock without its outputs, and costs no report."""
    if report.status == "interrupted" or not (run / LOCK).exists():
        return
    with suppress(EbrigError, OSError, ValueError):
        lock, ended = Lock.decode((run / LOCK).read_bytes(), LOCK), by_name(report.builds)
        builds, room = [], _MOST_LISTED_FILES
        for name, each in by_name(lock.builds).items():
            if (build := ended.get(name)) and not each.result:
                each = _with_sources(each, build).replace(result=_RESULTS.get(build.status))
                if each.result == "passed":
                    each = _with_outputs(each, build, run, cache, tick, room)
            builds.append(each)
            room -= len(each.outputs or {})
        save(lock.replace(builds=builds), run, secrets)


def _with_sources(locked: LockedBuild, build: Build) -> LockedBuild:
    """A file that the build downloaded for itself, or that has only an MD5, has its SHA-256 only now."""
    fetched = {each.name: each.sha256 for each in [*build.sources, *build.patches]}
    unknown = (name for name, digest in locked.sources.items() if digest == UNKNOWN or len(digest) == 32)
    known = {name: fetched[Path(name).name] for name in unknown if Path(name).name in fetched}
    return locked.replace(sources=locked.sources | known)


def _with_outputs(
    locked: LockedBuild, build: Build, run: Path, cache: BuildCache, tick: Callable[[], None], room: int
) -> LockedBuild:
    """A dependency gets one hash. The files of a whole stack would be megabytes in every run."""
    if build.tree:
        files = outputs.outputs_among(listing(run / build.tree, tick)[0], run / build.tree)
        digest: str | None = outputs.digest_of(files)
    elif build.cache_key and (entry := cache.entry(build.cache_key)).record:
        files = entry.outputs() if locked.requested and room > 0 else {}
        digest = entry.record.tree_sha256
    else:
        return locked
    listed = outputs.as_text(files) if locked.requested and 0 < len(files) <= room else None
    return locked.replace(tree_sha256=digest, outputs=listed)
