"""Time listing and merging matrices of 100, 1,000 and 10,000 cells.

Usage: python benchmarks/matrix.py [CELLS...]
It starts no container: the reports that it merges are made up, at the size of real ones.
"""

import json
import resource
import statistics
import subprocess
import sys
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from ebrig.core.report import Build, Finding, ImageInfo, Report, Step, System

SYSTEMS = ("debian-12", "debian-13", "rhel-8", "rhel-9", "ubuntu-22.04")
ARCHITECTURES = ("x86_64", "aarch64")
MOST_SECONDS_A_THOUSAND = 10
MOST_GROWTH = 1.5  # of the time for each cell, from one size to the next
ROUNDS = 3


def report(system: str, arch: str) -> Report:
    """Five builds and 300 OS packages. One of the five systems fails."""
    steps = [Step(name=f"step{number}", seconds=1) for number in range(17)]
    builds = [
        Build(
            easyconfig=f"app-{n}.eb",
            requested=True,
            status="built",
            started=datetime.now(UTC),
            seconds=60,
            steps=steps,
        )
        for n in range(5)
    ]
    packages = {f"package{number}": system for number in range(300)}
    result = Report(
        status="success",
        succeeded=5,
        total=5,
        builds=builds,
        system=System(os_name=system, arch=arch),
        image=ImageInfo(os=system, reference="", digest="", base="", recipe_sha256=None, packages=packages),
    )
    if system == SYSTEMS[0]:
        result.status, result.succeeded, builds[0].status = "failed", 4, "failed"
        result.findings = [
            Finding(kind="compile-error", message="No.", evidence=["a.c"] * 10, easyconfig="app-0.eb")
        ]
    return result


def write_matrix(folder: Path, cells: int) -> None:
    releases = [f"5.0.{number}" for number in range(cells // (len(SYSTEMS) * len(ARCHITECTURES)))]
    axes = {"easyconfigs": ["app-0.eb"], "os": SYSTEMS, "arch": ARCHITECTURES, "easybuild": releases}
    lines = [f"{name} = {json.dumps(values)}" for name, values in axes.items()]
    (folder / "ebrig.toml").write_text("\n".join(["[matrix]", *lines]))
    for system in SYSTEMS:
        for arch in ARCHITECTURES:
            text = report(system, arch).model_dump_json()
            for run in (folder / "out" / f"{system}-{arch}-eb{release}" for release in releases):
                run.mkdir(parents=True)
                (run / "report.json").write_text(text)


def cpu_seconds(folder: Path, arguments: list[str], exit_code: int) -> float:
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    answer = subprocess.run([sys.executable, "-m", "ebrig", *arguments], cwd=folder, capture_output=True)
    if answer.returncode != exit_code:
        sys.exit(answer.stderr.decode())
    return float(sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before)


def main() -> int:
    works = {"list": (["matrix", "--list"], 0), "merge": (["matrix", "--collect", "--out=out"], 1)}
    earlier: dict[str, float] = {}
    missed = False
    for cells in sorted(map(int, sys.argv[1:])) or [100, 1000, 10_000]:
        with tempfile.TemporaryDirectory() as folder:
            write_matrix(Path(folder), cells)
            for name, work in works.items():
                seconds = statistics.median(cpu_seconds(Path(folder), *work) for _ in range(ROUNDS))
                print(f"{name:5} {cells:6} cells {seconds:6.2f} s")
                missed |= cells == 1000 and seconds > MOST_SECONDS_A_THOUSAND
                missed |= seconds / cells > MOST_GROWTH * earlier.get(name, seconds)
                earlier[name] = seconds / cells
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
