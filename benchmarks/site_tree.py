"""Time `ebrig site list`, `uses`, `sbom` and `status` on a generated tree.

Usage: python benchmarks/site_tree.py [--modules N] [--files N] [--rounds N] [--folder DIR] [-- OPTIONS]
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
from pathlib import Path

from bundles import EBRIG, MOST_MEGABYTES, measure
from ebrig.builds.stacks.record import BuiltOn, record_beside
from ebrig.bundle.install.record import Record
from ebrig.bundle.manifest import File
from ebrig.core.report import FileHash
from ebrig.easybuild.easyconfig import code_digest

MOST_SECONDS = {"list": 2, "uses": 2, "sbom": 2, "status": 10}  # for 2,000 modules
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


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--modules", type=int, default=2000)
    parser.add_argument("--files", type=int, default=1_000_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--folder", help="where to work; default: the temporary directory")
    parser.add_argument("options", nargs="*")
    given = parser.parse_args()
    missed, chance = False, random.Random(0)
    with tempfile.TemporaryDirectory(dir=given.folder) as name:
        folder, tree, stack = Path(name), Path(name, "tree"), Path(name, "easyconfigs/stack.yml")
        folder.chmod(0o755)
        stack.parent.mkdir()
        names = [add_module(folder, n, given.files // given.modules, chance) for n in range(given.modules)]
        stack.write_text("easyconfigs:\n" + "".join(f"  - {each}\n" for each in names))
        arguments = {"list": [], "uses": ["libc.so.6"], "sbom": [], "status": [stack, *given.options]}
        for verb, more in arguments.items():
            command = [EBRIG, "site", verb, tree, *more]
            first, *costs = [measure(command) for _ in range(1 + given.rounds)]  # the first makes the plan
            seconds, peak = statistics.median(c.seconds for c in costs), max(c.megabytes for c in costs)
            scale = max(1, given.modules / 2000)
            print(
                f"site {verb:6} median {seconds:.1f} s (aim: {MOST_SECONDS[verb] * scale:g}), "
                f"{statistics.median(c.cpu_seconds for c in costs):.1f} s of CPU, "
                f"at first {first.seconds:.1f} s; at most {peak:.0f} MB (aim: {MOST_MEGABYTES * scale:g})",
                flush=True,
            )
            missed |= seconds > MOST_SECONDS[verb] * scale or peak >= MOST_MEGABYTES * scale
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
