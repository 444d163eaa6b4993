"""Time `ebrig export` and `ebrig install` on a large tree, beside tar with zstd.

Usage: python benchmarks/bundles.py [--rounds N] [--files N] [--megabytes N] [--folder DIR]
It needs tar, zstd and 8 GB of room, and runs in an environment where ebrig is installed.
"""

import argparse
import itertools
import os
import random
import shutil
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from ebrig.cache.entry import listing
from ebrig.core.host import machine
from ebrig.core.lock import LOCK, Lock, LockedBuild
from ebrig.core.plan import KeyedNode, KeyedPlan
from ebrig.core.report import Build, EasyBuildInfo, Report, System
from ebrig.core.request import BuildRequest

EBRIG = str(Path(sys.executable).with_name("ebrig"))
MODULE = "large/1.0"
MOST_RATIOS = {("ebrig export", "tar --zstd -c"): 1.3, ("ebrig install", "tar --zstd -x"): 1.3}
MOST_MEGABYTES = 300


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float
    megabytes: float  # at the peak


def fill(folder: Path, files: int, size: int) -> None:
    """Like a Python stack: of fifty files one is a real library, and those have two thirds of the bytes."""
    chance = random.Random(0)
    sources = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    text = b"".join(path.read_bytes() for path in sources)
    system = Path("/usr/lib", sysconfig.get_config_var("MULTIARCH") or "../lib64")
    mean = size * 2 // 3 // max(1, files // 50)
    real = sorted(path for path in system.glob("lib*.so.*") if path.is_file() and not path.is_symlink())
    libraries = itertools.cycle([path for path in real if mean / 10 < path.stat().st_size < mean * 4] or real)
    left = size
    for number in range(files):
        parent = folder / f"lib/python3.11/site-packages/package_{number // 500}/subpackage_{number // 12}"
        parent.mkdir(parents=True, exist_ok=True)
        if number < files // 50:
            left -= (parent / f"extension_{number}.so").write_bytes(next(libraries).read_bytes())
            continue
        length = min(len(text), int(chance.uniform(0, 2) * max(0, left) / (files - number)))
        start = chance.randrange(len(text) - length + 1)
        left -= (parent / f"a_module_{number}.py").write_bytes(text[start : start + length])


def lay_out_run(run: Path, files: int, size: int) -> Path:
    """As `ebrig build` leaves one. Returns its tree."""
    tree = run / "trees/large"
    fill(tree / "software" / MODULE, files, size)
    (tree / "modules/all/large").mkdir(parents=True)
    (tree / f"modules/all/{MODULE}.lua").write_text('setenv("EBVERSIONLARGE", "1.0")\n')
    node = KeyedNode(
        id=MODULE, path="", name=tree.name, easyconfig="large-1.0.eb", requested=True, module=MODULE
    )
    node = node.replace(module_file=f"modules/all/{MODULE}", install_dir=f"software/{MODULE}")
    report = Report(status="success", succeeded=1, total=1, system=System(arch=machine.architecture()))
    report.builds = [Build(easyconfig=node.easyconfig, status="built")]
    report.easybuild = EasyBuildInfo(optarch="GENERIC")
    records = {"report": report, "plan": KeyedPlan(nodes=[node]), "request": BuildRequest(easyconfigs=())}
    for name, record in records.items():
        (run / f"{name}.json").write_text(record.model_dump_json())
    sample = Lock.decode((Path(__file__).parents[1] / "tests/fixtures/lock-1.json").read_bytes(), LOCK)
    build = LockedBuild(easyconfig=node.easyconfig, module=MODULE, requested=True, outputs=listing(tree)[0])
    (run / LOCK).write_text(sample.replace(builds=[build]).encode())
    return tree


def measure(command: Sequence[object]) -> Cost:
    os.sync()  # or it would pay for what the last one wrote
    with tempfile.TemporaryFile() as output:
        started = time.perf_counter()
        child = subprocess.Popen(list(map(str, command)), stdout=output, stderr=output)
        _, status, usage = os.wait4(child.pid, 0)
        seconds, child.returncode = time.perf_counter() - started, status
        if status:
            output.seek(0)
            sys.exit(f"{command} failed:\n{output.read().decode()}")
    return Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6)


def one_round(run: Path, tree: Path, out: Path) -> Mapping[str, Cost]:
    (out / "plain").mkdir(parents=True)
    bundle, archive = out / "bundle.tar.zst", out / "plain.tar.zst"
    commands: dict[str, list[object]] = {
        "tar --zstd -c": ["tar", "--zstd", "-cf", archive, "-C", tree, "."],
        "ebrig export": [EBRIG, "export", run, "-o", bundle],
        "tar -I 'zstd -T0' -c": ["tar", "-I", "zstd -T0", "-cf", out / "threads.tar.zst", "-C", tree, "."],
        "tar --zstd -x": ["tar", "--zstd", "-xf", archive, "-C", out / "plain"],
        "ebrig install": [EBRIG, "install", bundle, "--root", out / "staged"],
    }
    measured = {}
    for name, command in commands.items():
        if name in ("tar --zstd -x", "ebrig install"):
            # Memory that was just freed is quicker to fill, so each of the two follows the same removal.
            if not any((out / "plain").iterdir()):
                measure(commands["tar --zstd -x"])
            shutil.rmtree(out / "plain")
            (out / "plain").mkdir()
        measured[name] = measure(command)
    print(f"a bundle of {bundle.stat().st_size / 1e6:.0f} MB; tar's has {archive.stat().st_size / 1e6:.0f}")
    shutil.rmtree(out)
    return measured


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--files", type=int, default=50_000)
    parser.add_argument("--megabytes", type=int, default=2000)
    parser.add_argument("--folder", help="where to work; default: the temporary directory")
    given = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=given.folder) as name:
        run = Path(name, "run")
        tree = lay_out_run(run, given.files, given.megabytes * 10**6)
        rounds = [one_round(run, tree, Path(name, "out")) for _ in range(given.rounds)]

    peaks = {name: max(each[name].megabytes for each in rounds) for name in rounds[0]}
    for name, peak in peaks.items():
        times = [each[name].seconds for each in rounds]
        spread = f"from {min(times):.1f} to {max(times):.1f}"
        cpu = f"{statistics.median(each[name].cpu_seconds for each in rounds):.1f} s of CPU"
        print(f"{name:21} median {statistics.median(times):.1f} s, {spread}; {cpu}; at most {peak:.0f} MB")
    missed = False
    for (ours, theirs), aim in MOST_RATIOS.items():
        ratio = statistics.median(each[ours].seconds / each[theirs].seconds for each in rounds)
        print(f"{ours}: ratio {ratio:.2f} (aim: at most {aim}, in under {MOST_MEGABYTES} MB)")
        missed |= ratio > aim or peaks[ours] >= MOST_MEGABYTES
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
