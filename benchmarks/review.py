"""Time `ebrig review` on one-file pull requests, against `ebrig build --from-pr` for each in turn.

It runs in an environment where ebrig is installed. Other options go to both commands.
"""

import argparse
import importlib
import json
import shutil
import sys
import tempfile
from pathlib import Path
from uuid import uuid4

from ebrig.core.process import Watch
from ebrig.core.progress import Progress
from ebrig.core.settings import load_options
from ebrig.easybuild import releases
from measuring import EBRIG, Cost, in_turns, ratio, run

sys.path.append(str(Path(__file__).parents[1]))
github = importlib.import_module("tests.support.github")  # by name, as the tests have no type annotations

_EASYCONFIG = """easyblock = 'Bundle'
name = '{name}'
version = '1'
homepage = 'none'
description = '{description}'
toolchain = SYSTEM
dependencies = {dependencies}
"""


def easyconfig(name: str, *needs: str) -> dict[str, str]:
    text = _EASYCONFIG.format(name=name, description=uuid4().hex, dependencies=[(n, "1") for n in needs])
    return {f"{name[0]}/{name}/{name}-1.eb": text}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--pull-requests", type=int, default=20)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument(
        "--small", action="store_true", help="leave upstream's easyconfigs out of the repository"
    )
    own, others = parser.parse_known_args()
    with tempfile.TemporaryDirectory() as name, github.serving() as server:
        folder = Path(name)
        options = [
            "--os=debian-12",
            "--offline",
            f"--git-mirror={folder}",
            f"--github-url={server.url}",
            *others,
        ]
        repository = github.Repository(folder, "easyconfigs")
        repository.git("config", "gc.auto", "0")
        if not own.small:
            release = releases.obtain(load_options({}), Progress(), Watch(lambda _: None, lambda: None))
            shutil.copytree(str(release.easyconfigs), repository.folder / "easybuild/easyconfigs")
        repository.commit(easyconfig("base"))
        repository.git("gc")

        def opened(count: int) -> list[str]:
            """New ones each time, so that neither side finds a plan of the other."""
            numbers = range(len(server.threads) + 1, len(server.threads) + 1 + count)
            for number in numbers:
                repository.pull_request(number, [easyconfig(f"tool{number}", "base")])
                server.threads[number] = []
            return list(map(str, numbers))

        def in_a_row(count: int) -> Cost:
            costs = [
                run([EBRIG, "build", f"--from-pr={n}", f"--out={folder}/{n}", *options])[1]
                for n in opened(count)
            ]
            return Cost(sum(each.seconds for each in costs), max(each.megabytes for each in costs))

        def reviewed() -> Cost:
            numbers = opened(own.pull_requests)
            said, cost = run([EBRIG, "review", *numbers, f"--out={folder}/r{numbers[0]}", "--json", *options])
            assert len(json.loads(said)["pull_requests"]) == own.pull_requests
            return cost

        in_a_row(1)
        costs = in_turns({"ours": reviewed, "peer": lambda: in_a_row(own.pull_requests)}, own.rounds)
    print(figure := ratio(f"review of {own.pull_requests} pull requests", costs, 0.6))
    return int(figure.value > figure.aim)


if __name__ == "__main__":
    sys.exit(main())
