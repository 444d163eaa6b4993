"""Time a small warm build under ebrig, beside `docker run` with a pip-installed EasyBuild.

Usage: python benchmarks/run.py [OPTIONS OF ebrig image build]
It needs Docker, and runs in an environment where ebrig is installed.
"""

import argparse
import io
import itertools
import json
import os
import shutil
import statistics
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import docker

from ebrig.model.choices import DEFAULT_EASYBUILD

EBRIG = str(Path(sys.executable).with_name("ebrig"))
EXAMPLE = Path(__file__).parents[1] / "examples" / "hello"
EASYCONFIG = "libgreet-1.0.eb"
MOST_BUILD_RATIO = 2.0
MOST_HELP_SECONDS = 0.3

# The same OS image as ebrig's, so that only the way of running EasyBuild differs.
PEER_RECIPE = """
FROM {image}
RUN apt-get update && apt-get install --yes --no-install-recommends python3-pip python3-wheel
COPY . /archives
RUN PIP_BREAK_SYSTEM_PACKAGES=1 pip install --no-index --no-build-isolation /archives/*.tar.gz
RUN useradd --no-log-init --non-unique --uid {uid} builder
ENV LMOD_CMD=/usr/share/lmod/lmod/libexec/lmod HOME=/work
"""


def run(command: Sequence[str]) -> str:
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{result.stdout}{result.stderr}")
    return result.stdout


def peer_image(image: Mapping[str, str], uid: int, scratch: Path) -> str:
    tag = f"localhost/ebrig-benchmark-peer:{image['digest'][7:19]}-{DEFAULT_EASYBUILD}-{uid}"
    client = docker.from_env()
    if not client.images.list(tag):
        print("Installing EasyBuild in the peer's image; this takes minutes, once.", file=sys.stderr)
        packages = [
            f"easybuild-{part}=={DEFAULT_EASYBUILD}" for part in ("framework", "easyblocks", "easyconfigs")
        ]
        run(
            [sys.executable, "-m", "pip", "download", "--no-deps", "--dest", str(scratch / "peer"), *packages]
        )
        (scratch / "peer/Dockerfile").write_text(PEER_RECIPE.format(image=image["reference"], uid=uid))
        context = io.BytesIO()
        with tarfile.open(fileobj=context, mode="w") as archive:
            archive.add(scratch / "peer", ".")
        context.seek(0)
        client.images.build(fileobj=context, custom_context=True, tag=tag, network_mode="host", rm=True)
    return tag


def time_in_turns(commands: Mapping[str, Callable[[], Sequence[str]]], rounds: int) -> dict[str, list[float]]:
    """They take turns, so that a busy spell hits all alike. The first round only warms up."""
    seconds: dict[str, list[float]] = {name: [] for name in commands}
    for _, (name, make_command) in itertools.product(range(rounds + 1), commands.items()):
        command = make_command()
        started = time.perf_counter()
        run(command)
        seconds[name].append(time.perf_counter() - started)
    return {name: times[1:] for name, times in seconds.items()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--rounds", type=int, default=9)
    own, image_options = parser.parse_known_args()
    image_options = ["--engine", "docker", "--os", "debian-12", *image_options]
    image = json.loads(run([EBRIG, "image", "build", "--json", *image_options]))
    uid = os.getuid() or 1000  # EasyBuild refuses root

    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        peer = peer_image(image, uid, scratch)
        numbers = itertools.count()

        def with_ebrig() -> list[str]:
            out = scratch / f"run{next(numbers)}"
            return [EBRIG, "build", str(EXAMPLE / EASYCONFIG), "--offline", "--out", str(out), *image_options]

        def by_hand() -> list[str]:
            work = shutil.copytree(EXAMPLE, scratch / f"run{next(numbers)}")
            os.chown(work, uid, -1)
            container = [
                "--rm",
                "--network=none",
                f"--user={uid}",
                f"--volume={work}:/work",
                "--workdir=/work",
            ]
            return ["docker", "run", *container, peer, "eb", EASYCONFIG, "--robot", "--prefix=/work/eb"]

        commands = {
            "ebrig build": with_ebrig,
            "docker run eb": by_hand,
            "ebrig --help": lambda: [EBRIG, "--help"],
        }
        seconds = time_in_turns(commands, own.rounds)

    medians = {name: statistics.median(times) for name, times in seconds.items()}
    for name, times in seconds.items():
        print(f"{name:14} median {medians[name]:.2f} s, from {min(times):.2f} to {max(times):.2f}")
    ratio = medians["ebrig build"] / medians["docker run eb"]
    print(f"ratio {ratio:.2f} (aim: at most {MOST_BUILD_RATIO}); help aim: at most {MOST_HELP_SECONDS} s")
    return int(ratio > MOST_BUILD_RATIO or medians["ebrig --help"] > MOST_HELP_SECONDS)


if __name__ == "__main__":
    sys.exit(main())
