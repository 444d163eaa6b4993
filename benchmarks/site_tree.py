"""Time the commands on a tree, on generated trees, and see how their cost grows.

Usage: python benchmarks/site_tree.py [--modules N]... [--files N] [--rounds N] [--folder DIR] [-- OPTIONS]
--files is for each module. With several --modules, it compares the CPU time of each tree with the first's.
The OPTIONS are for `site status`, which plans in a container, as in: -- --os debian-12 --bootstrap
"""

import argparse
import hashlib
import json
import os
import random
import statistics
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

from bundles import EBRIG, MOST_MEGABYTES, Cost, measure
from ebrig.builds.stacks.record import BuiltOn, record_beside
from ebrig.bundle.install.record import Record
from ebrig.bundle.manifest import File
from ebrig.core.report import FileHash
from ebrig.easybuild.easyconfig import code_digest

USUAL_MODULES = 2000
MOST_SECONDS = {"list": 2, "uses": 2, "sbom": 2, "status": 10}  # for that many
MOST_GROWTH = 1.2  # over what is in proportion, which allows for noise
LIBRARIES = 200  # the first modules, on which the others depend
TIME = 1_700_000_000
EMPTY = File(hashlib.sha256().hexdigest(), 0, False)


def add_module(folder: Path, number: int, files: int, chance: random.Random) -> str:
    """As `ebrig install` leaves it. One in twenty has forty extensions. Returns its easyconfig's name."""
    name, tree = f"soft{number}", folder / "tree"
    needs = [f"soft{each}" for each in chance.sample(range(min(number, LIBRARIES)), min(number, 5))]
    extensions = ",".join(f"ext{number}x{each}-1.{each}" for each in range(40 * (number % 20 == 0)))
    parameters = {
        "easyblock": "Bundle",
        "name": name,
        "version": "1.0",
        "homepage": "https://example.org",
        "description": "Generated.",
        "toolchain": {"name": "system", "version": "system"},
        "exts_defaultclass": "PythonPackage",
        "dependencies": [(each, "1.0") for each in needs],
    }
    easyconfig, text = f"{name}-1.0.eb", "".join(f"{key} = {value!r}\n" for key, value in parameters.items())
    (folder / "easyconfigs" / easyconfig).write_text(text)
    top = f"software/{name}/1.0"
    record = Record(time=TIME, key=name, os_libraries=["libc.so.6"], installed_at="2027-01-01T00:00:00+00:00")
    record.built_on = BuiltOn(os="debian-12", arch="x86_64", glibc="2.36")
    record.sources = [FileHash(name=f"{name}-1.0.tar.gz", sha256=EMPTY.sha256)]
    record.folders = [top, f"{top}/easybuild", f"{top}/lib"]
    record.folders += [f"{top}/lib/package_{each}" for each in range(files // 12 + 1)]
    for path in record.folders:
        os.makedirs(f"{tree}/{path}")
    for each in range(files):
        record.files[path := f"{top}/lib/package_{each // 12}/a_module_{each}.py"] = EMPTY
        os.close(os.open(f"{tree}/{path}", os.O_CREAT, 0o644))
        os.utime(f"{tree}/{path}", (TIME, TIME))
    (tree / top / "easybuild" / easyconfig).write_text(text)
    inputs = {f"easyconfig/{easyconfig}": code_digest(text.encode())}
    (tree / top / "easybuild/ebrig-inputs.json").write_text(json.dumps(inputs))
    record_beside(tree / top).write_text(record.encode())
    lines = ["help([==[", *["A line of its description."] * 20, "]==])", f'local root = "{tree}/{top}"']
    lines += [f'depends_on("{each}/1.0")' for each in needs]
    lines += [
        f'prepend_path("{each}PATH", pathJoin(root, "lib"))' for each in ("", "C", "LD_LIBRARY_", "MAN")
    ]
    lines += [
        f'setenv("EBVERSION{name.upper()}", "1.0")',
        f'setenv("EBEXTSLIST{name.upper()}", "{extensions}")',
    ]
    (tree / "modules/all" / name).mkdir(parents=True)
    (tree / f"modules/all/{name}/1.0.lua").write_text("\n".join(lines))
    return easyconfig


def costs_on_a_tree(modules: int, given: argparse.Namespace) -> dict[str, Cost]:
    """The median times and the highest peak of each command."""
    results, chance = {}, random.Random(0)
    with tempfile.TemporaryDirectory(dir=given.folder) as name:
        folder, tree, stack = Path(name), Path(name, "tree"), Path(name, "easyconfigs/stack.yml")
        folder.chmod(0o755)
        stack.parent.mkdir()
        names = [add_module(folder, number, given.files, chance) for number in range(modules)]
        stack.write_text("easyconfigs:\n" + "".join(f"  - {each}\n" for each in names))
        measured: dict[str, list[Cost]] = defaultdict(list)
        for number in range(1 + given.rounds):  # the first makes the plan
            commands: dict[str, list[object]] = {
                "list": ["site", "list", tree],
                "uses": ["site", "uses", tree, "libc.so.6"],
                "sbom": ["site", "sbom", tree],
                "status": ["site", "status", tree, stack, *given.options],
                "verify": ["verify", tree, "--host", "--out", folder / f"run{number}"],
                "remove": ["site", "remove", tree, f"soft{modules - 1}/1.0", "--yes"],
                "rollback": ["site", "rollback", tree, "--yes"],
            }
            for verb, words in commands.items():
                measured[verb].append(measure([EBRIG, *words]))
    print(f"{modules:,} modules and {modules * given.files:,} files")
    for verb, (first, *costs) in measured.items():
        seconds, cpu_seconds, megabytes = zip(*costs, strict=True)
        cost = results[verb] = Cost(
            statistics.median(seconds), statistics.median(cpu_seconds), max(megabytes)
        )
        print(
            f"  {verb:8} median {cost.seconds:.1f} s, {cost.cpu_seconds:.1f} s of CPU, "
            f"at first {first.seconds:.1f} s; at most {cost.megabytes:.0f} MB",
            flush=True,
        )
    return results


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--modules", type=int, action="append")
    parser.add_argument("--files", type=int, default=500)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--folder", help="where to work; default: the temporary directory")
    parser.add_argument("options", nargs="*")
    given = parser.parse_args()
    smallest, *larger = sorted(given.modules or [USUAL_MODULES])
    base, scale, misses = costs_on_a_tree(smallest, given), max(1, smallest / USUAL_MODULES), []
    for verb, most in MOST_SECONDS.items():
        if base[verb].seconds > most * scale or base[verb].megabytes >= MOST_MEGABYTES * scale:
            misses.append(f"{verb} misses its aim of {most * scale:g} s and {MOST_MEGABYTES * scale:g} MB")
    for modules in larger:
        most_ratio = MOST_GROWTH * modules / smallest
        for verb, cost in costs_on_a_tree(modules, given).items():
            ratios = cost.cpu_seconds / base[verb].cpu_seconds, cost.megabytes / base[verb].megabytes
            print(f"  {verb:8} {ratios[0]:.1f} times the CPU time, {ratios[1]:.1f} times the memory")
            misses += [f"{verb} grows more than {most_ratio:g} times"] * (max(ratios) > most_ratio)
    print("\n".join(misses) or "Every aim is met.")
    return int(bool(misses))


if __name__ == "__main__":
    sys.exit(main())
