"""Measure ebrig against its aims. Exits 1 if one is missed.

It needs Docker, and runs in an environment where ebrig is installed. Other options go to ebrig image build.
"""

import argparse
import json
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from pathlib import Path
from string import ascii_lowercase
from uuid import uuid4

from contenders import Contenders, packages_of
from ebrig.cache.builds import BuildCache
from ebrig.cache.entry import EntryRecord
from ebrig.core.choices import LAST_EASYBUILD_4
from ebrig.core.report import Build
from ebrig.core.run_directory import RunDirectory
from ebrig.core.settings import cache_directory, load_options
from measuring import EBRIG, Cost, Figure, in_turns, ratio, run

HELLO = Path(__file__).parents[1] / "examples" / "hello"
MOST_MEGABYTES = 150


def cache() -> Path:
    return cache_directory(load_options({}))


def easyconfig(folder: Path, name: str, needs: list[str], **parameters: object) -> Path:
    """Unlike any before it, so that no cache has it."""
    about = {
        "name": name,
        "version": "1",
        "homepage": "none",
        "description": uuid4().hex,
        "easyblock": "Bundle",
    }
    about_all = {**about, "dependencies": [(each, "1") for each in needs], **parameters}
    path = folder / f"{name}-1.eb"
    path.write_text(
        "toolchain = SYSTEM\n" + "".join(f"{key} = {value!r}\n" for key, value in about_all.items())
    )
    return path


def small(both: Contenders) -> Iterator[Figure]:
    commands = {
        "ours": lambda: both.ebrig("build", HELLO / "libgreet-1.0.eb")[1],
        "peer": lambda: both.peer(HELLO, "libgreet-1.0.eb"),
        "help": lambda: run([EBRIG, "--help"])[1],
    }
    in_turns(commands, 1)
    costs = in_turns(commands, 9)
    yield ratio("one-file easyconfig, warm", costs, 1.1)
    yield Figure("ebrig --help, s", costs["help"].seconds, 0.3)


def tmux(both: Contenders) -> Iterator[Figure]:
    if not both.sources:
        sys.exit("tmux needs --sources: a folder with the archives of tmux 3.3a and its dependencies.")
    arguments: list[str | Path] = ["tmux-3.3a.eb", "--sources", both.sources]
    prefix = both.prefix_with(both.ebrig("build", *arguments, "--json")[0], cache())
    commands = {
        "ours": lambda: both.ebrig("build", *arguments)[1],
        "peer": lambda: both.peer(HELLO, "tmux-3.3a.eb", "--rebuild", prefix=prefix),
    }
    yield ratio("tmux 3.3a, dependencies on hand", in_turns(commands, 3), 1.05)


def side_by_side(both: Contenders) -> Iterator[Figure]:
    def graph() -> Path:
        folder, names = both.folder(), [f"part{number}" for number in range(8)]
        work = "python3 -c 'import time\nwhile time.process_time() < 10: pass'"
        for name in names:
            easyconfig(folder, name, [], postinstallcmds=[work])
        return easyconfig(folder, "top", names)

    commands = {
        "ours": lambda: both.ebrig("build", graph())[1],
        "peer": lambda: both.peer(graph().parent, "top-1.eb"),
    }
    yield ratio("8 builds of 10 s and one on top, cold", in_turns(commands, 1), 0.65)


def planning(both: Contenders) -> Iterator[Figure]:
    name, folder, release = "PyTorch-1.10.0-fosscuda-2020b.eb", both.folder(), LAST_EASYBUILD_4

    def plan(*more: str | Path) -> tuple[str, Cost]:
        return both.ebrig("plan", "--easybuild", release, "--json", *more, code=1)  # its sources are absent

    plan(name)
    [shipped] = cache().glob(f"easybuild/{release}/easyconfigs/easybuild/easyconfigs/p/PyTorch/{name}")
    text = re.sub(r".*\('SciPy-bundle'.*\n", "", shipped.read_text())

    def edited() -> tuple[str, Cost]:
        (folder / name).write_text(f"{text}# {uuid4()}\n")
        return plan(folder / name)

    count = len(json.loads(edited()[0])["builds"])
    commands = {
        "ours": lambda: edited()[1],
        "again": lambda: plan(folder / name)[1],
        "peer": lambda: both.peer(folder, name, "-D", release=release),
    }
    costs = in_turns(commands, 5)
    yield ratio(f"planning {count} easyconfigs", costs, 0.8)
    yield ratio("the same, unchanged and again", costs, 0.3, ours="again")


def new_release(both: Contenders) -> Iterator[Figure]:
    def first_use() -> Cost:
        empty = both.folder()
        (empty / "digests").symlink_to(cache() / "digests")  # of the base, which belongs to the image
        return both.ebrig("plan", HELLO / "libgreet-1.0.eb", "--easybuild", "5.3.0", "--cache-dir", empty)[1]

    def pip_install() -> Cost:
        environment = both.folder()
        run([sys.executable, "-m", "venv", environment])
        return run([environment / "bin/pip", "install", *packages_of("5.3.0")])[1]

    os.environ["PIP_NO_CACHE_DIR"] = "1"
    costs = in_turns({"ours": first_use, "peer": pip_install}, 1)
    yield ratio("first use of another release", costs, 0.65)


def write_entries_for(both: Contenders, top: Path) -> Iterator[Path]:
    """Of all its dependencies, and directly, as building them would take an hour."""
    both.ebrig("plan", top, "--out", run_folder := both.folder())
    for node in RunDirectory(run_folder).read_plan().nodes[:-1]:
        tree = Path(tempfile.mkdtemp(dir=cache() / "work"))
        (tree / str(node.install_dir)).mkdir(parents=True)
        (tree / str(node.module_file)).parent.mkdir(parents=True)
        (tree / f"{node.module_file}.lua").touch()
        build = Build(easyconfig=node.easyconfig, status="built")
        record = EntryRecord(
            inputs=node.inputs, build=build, has_installation=True, system="", created=datetime.now(UTC)
        )
        yield BuildCache(cache()).publish(node, record, tree, stays=False, tick=lambda: None).folder


def reuse(both: Contenders) -> Iterator[Figure]:
    shutil.copytree(HELLO, folder := both.folder(), dirs_exist_ok=True)
    parts = [easyconfig(folder, f"part{n}", [f"part{n // 2}"] * (n > 0)) for n in range(100)]
    made = list(write_entries_for(both, easyconfig(folder, "top", [f"part{n}" for n in range(100)])))
    program = folder / "libgreet-1.0.eb"
    (folder / "site.yml").write_text(json.dumps({"easyconfigs": [each.name for each in [*parts, program]]}))

    def with_a_new_program(*arguments: str | Path) -> Cost:
        program.write_text(f"{program.read_text()}\ndescription = '{uuid4().hex}'\n")
        report, cost = both.ebrig("build", "--json", *arguments)
        assert json.loads(report)["total"] == 1
        return cost

    commands = {
        "ours": lambda: with_a_new_program(folder / "site.yml", "--reuse"),
        "peer": lambda: with_a_new_program(program),
    }
    costs = in_turns(commands, 3)
    for entry in made:
        shutil.rmtree(entry)
    yield ratio("100 cached entries and one new, --reuse", costs, 3)


def many_cached(both: Contenders) -> Iterator[Figure]:
    def with_cached(count: int) -> Callable[[], Cost]:
        folder = both.folder()
        for number in range(count):
            easyconfig(folder, f"part{number}", [f"part{number // 2}"] * (number > 0))
        top = easyconfig(folder, "top", [f"part{number}" for number in range(count)])
        made.extend(write_entries_for(both, top))
        return lambda: both.ebrig("build", top, "--", "--stop=fetch")[1]

    made: list[Path] = []
    commands = {"1000": with_cached(1000), "100": with_cached(100)}
    in_turns(commands, 1)
    costs = in_turns(commands, 3)
    for entry in made:
        shutil.rmtree(entry)
    yield ratio("1,000 cached easyconfigs against 100", costs, 10, ours="1000", peer="100")
    yield Figure("memory with 1,000, MB", costs["1000"].megabytes, MOST_MEGABYTES)


def many_folders(both: Contenders) -> Iterator[Figure]:
    def planner(count: int, has_folders: bool) -> Callable[[], Cost]:
        top = both.folder()
        for number in range(count):
            name = f"{ascii_lowercase[number % 26]}part{number}"
            (folder := top / name[0] / name if has_folders else top).mkdir(parents=True, exist_ok=True)
            (folder / f"{name}.patch").touch()
            needs = [f"{ascii_lowercase[number // 2 % 26]}part{number // 2}"] * (number > 0)
            easyconfig(folder, name, needs, patches=[f"{name}.patch"], easyblock="ConfigureMake")
        return lambda: both.ebrig("plan", top, "--no-cache", "--json")[1]

    costs = in_turns({"ours": planner(1000, True), "peer": planner(1000, False)}, 3)
    yield ratio("planning 1,000 in folders against one folder", costs, 1.3)
    ours, peer = costs["ours"].megabytes, costs["peer"].megabytes
    yield Figure("its memory", ours / peer, 1.3, f"{ours:.0f} MB against {peer:.0f} MB")
    costs |= in_turns({"large": planner(10_000, True)}, 1)
    yield ratio("planning 10,000 in folders against 1,000", costs, 10, ours="large", peer="ours")


def large_inputs(both: Contenders) -> Iterator[Figure]:
    mount, sources, program = both.folder(), both.folder(), HELLO / "libgreet-1.0.eb"
    for number in range(100_000):
        (mount / str(number // 100)).mkdir(exist_ok=True)
        (mount / str(number // 100) / f"{number}.txt").write_text(str(number))
    for number in range(1000):
        with (sources / f"other-{number}.tar").open("wb") as file:
            file.truncate(10**8)
    commands = {
        "plain": lambda: both.ebrig("build", program)[1],
        "a mount of 100,000 files": lambda: both.ebrig("build", program, f"--mount={mount}:/data")[1],
        "100 GB in --sources": lambda: both.ebrig("build", program, f"--sources={sources}")[1],
    }
    in_turns(commands, 1)
    plain, *others = in_turns(commands, 5).items()
    for name, cost in others:
        yield Figure(f"{name} adds, s", cost.seconds - plain[1].seconds, 1.5)


def large_logs(both: Contenders) -> Iterator[Figure]:
    log = both.folder() / "large.log"
    lines = "".join(
        f"g++ -O2 -Werror=format -I../include/error -c src/file{n}.cpp -o obj/file{n}.o\n"
        f"src/file{n}.cpp:{n}:7: warning: unused variable 'failed' [-Wunused-variable]\n"
        f"test_case_{n} (suite.TestErrors) ... ok\n"
        for n in range(5000)
    )
    with log.open("w") as file:
        for half in ("cc1plus: out of memory allocating 65536 bytes\n", "make: *** [all] Error 2\n"):
            file.writelines([*[lines] * (500_000_000 // len(lines) + 1), half])
    printed, cost = run([EBRIG, "diagnose", log, "--json"])
    if json.loads(printed)["findings"][0]["kind"] != "out-of-memory":
        sys.exit(f"The cause was not found: {printed}")
    yield Figure("diagnose a 1 GB log, s", cost.seconds, 20)
    yield Figure("its memory, MB", cost.megabytes, 200)

    hooks = log.with_name("hooks.py")
    hooks.write_text("import subprocess\ndef pre_fetch_hook(self):\n    subprocess.call(['cat', '/log'])\n")
    loud = easyconfig(both.folder(), "loud", [])
    cost = both.ebrig("build", loud, "--mount", f"{log}:/log", "--", f"--hooks={hooks}")[1]
    yield Figure("memory of a build that prints 1 GB, MB", cost.megabytes, MOST_MEGABYTES)


CASES = {
    case.__name__: case
    for case in (
        small,
        tmux,
        side_by_side,
        planning,
        new_release,
        reuse,
        many_cached,
        many_folders,
        large_inputs,
        large_logs,
    )
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--only", action="append", choices=CASES)
    parser.add_argument("--sources", type=lambda path: Path(path).absolute(), help="for tmux")
    own, image_options = parser.parse_known_args()
    missed = False
    with tempfile.TemporaryDirectory() as scratch:
        both = Contenders(Path(scratch), image_options, own.sources)
        for name in own.only or CASES:
            for figure in CASES[name](both):
                print(figure, flush=True)
                missed |= figure.value > figure.aim
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
