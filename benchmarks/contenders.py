"""ebrig, and what users do today: `docker run` with a pip-installed EasyBuild, in the same OS image."""

import itertools
import json
import os
import shutil
import sys
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from ebrig.cache.builds import BuildCache
from ebrig.core.choices import DEFAULT_EASYBUILD, DEFAULT_PREFIX
from measuring import EBRIG, Command, Cost, run

_PEER_RECIPE = """
FROM {image}
RUN apt-get update && apt-get install --yes --no-install-recommends python3-pip python3-wheel
RUN useradd --no-log-init --non-unique --uid {uid} builder
ENV LMOD_CMD=/usr/share/lmod/lmod/libexec/lmod HOME=/work
COPY . /archives
RUN PIP_BREAK_SYSTEM_PACKAGES=1 pip install --no-index --no-build-isolation /archives/*.tar.gz
"""
_UID = os.getuid() or 1000  # EasyBuild refuses root


class Contenders:
    def __init__(
        self, scratch: Path, image_options: Sequence[str], sources: Path | None, packages: Sequence[str] = ()
    ) -> None:
        """`packages` are the OS dependencies, which ebrig adds to its image by itself."""
        self.sources = sources
        self._packages = [f"--packages={name}" for name in packages]
        self._scratch = scratch
        self._options = ["--engine", "docker", "--os", "debian-12", *image_options]
        self._numbers = itertools.count()
        self._peer_image = cache(self._make_peer_image)

    def folder(self) -> Path:
        return peer_folder(self._scratch / str(next(self._numbers)))

    def ebrig(self, verb: str, *arguments: str | Path, code: int = 0) -> tuple[str, Cost]:
        return run(self.ebrig_command(verb, self.folder(), *arguments), code)

    def ebrig_command(self, verb: str, out: Path, *arguments: str | Path) -> Command:
        return [EBRIG, verb, *self._options, "--offline", "--out", out, *arguments]

    def prefix_with(self, report: str, cache_folder: Path) -> Path:
        """A prefix for the peer, with all that a run of ebrig installed."""
        prefix = self.folder()
        for build in json.loads(report)["builds"]:
            if build["cache_key"]:
                tree = BuildCache(cache_folder).entry(build["cache_key"]).tree
                shutil.copytree(tree, prefix, symlinks=True, dirs_exist_ok=True)
        for folder, _, _ in os.walk(prefix):
            os.chmod(folder, 0o777)
        return prefix

    def peer(
        self, files: Path, *arguments: str, release: str = DEFAULT_EASYBUILD, prefix: Path | None = None
    ) -> Cost:
        return run(self.peer_command(files, ["eb", *arguments], release, prefix))[1]

    def peer_command(
        self,
        files: Path,
        eb: Sequence[str],
        release: str = DEFAULT_EASYBUILD,
        prefix: Path | None = None,
        work: Path | None = None,
    ) -> Command:
        """`eb` is the command inside the container, without its paths."""
        volumes = [
            f"{work or self.folder()}:/work",
            f"{files}:/files:ro",
            f"{prefix or self.folder()}:{DEFAULT_PREFIX}",
        ]
        volumes += [f"{self.sources}:/sources:ro"] if self.sources else []
        container = ["--rm", "--network=none", f"--user={_UID}", "--workdir=/files"]
        container += ["--env=OMPI_MCA_rmaps_base_oversubscribe=1"]  # or two ranks need two whole cores
        container += [f"--volume={volume}" for volume in volumes]
        paths = [f"--installpath={DEFAULT_PREFIX}", "--sourcepath=/work/sources:/sources", "--robot=/files"]
        return ["docker", "run", *container, self._peer_image(release), *eb, *paths]

    def _make_peer_image(self, release: str) -> str:
        image = json.loads(run([EBRIG, "image", "build", "--json", *self._options, *self._packages])[0])
        tag = f"localhost/ebrig-benchmark-peer:{image['digest'][7:19]}-{release}-{_UID}"
        if not run(["docker", "images", "--quiet", tag])[0]:
            print(
                f"Installing EasyBuild {release} in the peer's image; this takes minutes, once.",
                file=sys.stderr,
            )
            context = self.folder()
            run(
                [
                    sys.executable,
                    "-m",
                    "pip",
                    "download",
                    "--no-deps",
                    "--dest",
                    context,
                    *packages_of(release),
                ]
            )
            (context / "Dockerfile").write_text(_PEER_RECIPE.format(image=image["reference"], uid=_UID))
            run(["docker", "build", "--network=host", "--tag", tag, context])
        return tag


def peer_folder(folder: Path) -> Path:
    """Make a folder in which the peer may write."""
    folder.mkdir()
    os.chown(folder, _UID, -1)
    return folder


def packages_of(release: str) -> list[str]:
    return [f"easybuild-{part}=={release}" for part in ("framework", "easyblocks", "easyconfigs")]
