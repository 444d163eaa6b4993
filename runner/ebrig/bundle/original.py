"""A bundle as what `reproduce` builds again and compares with."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

from ebrig.builds.sameness.comparing import LARGEST_EXPLAINED, Built
from ebrig.bundle.archive.reader import Bundle, opened
from ebrig.bundle.manifest import lies_in
from ebrig.cache import outputs
from ebrig.cache.builds import BuildCache
from ebrig.core.errors import UsageError
from ebrig.core.lock import LOCK, Lock


@contextmanager
def built_in(path: Path, cache: Path) -> Iterator[Built]:
    with opened(path, lambda: None) as bundle:
        if not (lock := bundle.lock()):
            remedy = "Give its run directory, or build it and export it again."
            raise UsageError(f"{path} holds no {LOCK}, as it comes from an earlier release of ebrig.", remedy)
        yield _Packed(bundle, lock, BuildCache(cache))


class _Packed(Built):
    def __init__(self, bundle: Bundle, lock: Lock, cache: BuildCache) -> None:
        self._bundle, self._manifest = bundle, bundle.manifest
        super().__init__(lock, cache)

    def outputs(self, name: str, tick: Callable[[], None]) -> dict[str, str] | None:
        if self.builds[name].outputs is not None or not self._has(name):
            return super().outputs(name, tick)
        manifest = self._manifest
        listed = {
            path: f"{each.sha256}{'*' * each.executable} {each.size}" for path, each in manifest.files.items()
        }
        listed |= {path: outputs.LINK + target for path, target in manifest.links.items()}
        own = (path for path in filter(outputs.is_output, listed) if self.tells_of(name, path))
        return outputs.as_text({path: listed[path] for path in own})

    def tells_of(self, name: str, path: str) -> bool:
        """Nothing says whose module file is whose, unless the lock does."""
        build = self.builds[name]
        return build.outputs is not None or not self._has(name) or lies_in(path, [str(build.installation)])

    def contents(self, name: str, paths: Collection[str]) -> Iterator[tuple[str, bytes]]:
        if not self._has(name):
            return super().contents(name, paths)
        files = self._manifest.files
        return self._read({path for path in paths if path in files and files[path].size < LARGEST_EXPLAINED})

    def _has(self, name: str) -> bool:
        return self.builds[name].installation in self._manifest.installations

    def _read(self, paths: Collection[str]) -> Iterator[tuple[str, bytes]]:
        for path, pieces in self._bundle.contents(paths) if paths else ():
            yield path, b"".join(map(bytes, pieces))
