"""Matrices for the tests: a real one that glibc decides, and made-up reports for the views."""

import json
import random
import shutil
from datetime import UTC, datetime, timedelta
from xml.etree import ElementTree

from ebrig.core.report import Report
from tests.support import testbed

_CELLS = {"debian-11-x86_64-eb4.9.4": "success", "debian-12-x86_64-eb4.9.4": "failed"}


def merged(folder):
    return json.loads((folder / "matrix.json").read_text())


def statuses(folder):
    return {cell["name"]: cell["status"] for cell in merged(folder)["cells"]}


def causes(folder):
    return [cell["findings"][0] for cell in merged(folder)["cells"] if cell["status"] != "success"]


def add_example(project, example, more=""):
    """`example` is altstack, or m4, which has the same fault and takes far longer."""
    shutil.copytree(testbed.CHECKOUT / "examples" / example, project.folder / example)
    project.name_the_bases("debian-11", "debian-12", sources=testbed.upstream_sources("m4"))
    axes = f'easyconfigs = ["{example}"]\nos = ["debian-11", "debian-12"]\neasybuild = ["4.9.4"]\n'
    project.write("ebrig.toml", f"[matrix]\n{axes}{more}")


def assert_glibc_decides(folder, faulty_line="altstack.c:6"):
    assert statuses(folder) == _CELLS
    [contrast] = merged(folder)["contrasts"]
    assert {"aspect": "glibc", "passing": ["2.31"], "failing": ["2.36"]} in contrast["separating"]
    for name in ("matrix.md", "matrix.html"):
        text = (folder / name).read_text()
        assert faulty_line in text and "glibc" in text
    cases = ElementTree.parse(folder / "junit.xml").iter("testcase")
    failed = {case.get("classname"): case.find("failure") is not None for case in cases}
    assert failed == {name: status == "failed" for name, status in _CELLS.items()}


def write_report(run, builds, findings=(), **fields):
    """`builds` are from the easyconfig's name to its status, or to its fields."""
    builds = [
        {"easyconfig": name, "requested": True} | ({"status": build} if isinstance(build, str) else build)
        for name, build in builds.items()
    ]
    built = sum(build["status"] == "built" for build in builds)
    status = "success" if built == len(builds) else "failed"
    document = {"status": status, "succeeded": built, "total": len(builds), "builds": builds}
    run.mkdir(parents=True, exist_ok=True)
    (run / "report.json").write_text(Report(**document | fields, findings=findings).model_dump_json())


def write_wide_matrix(folder, easyconfigs=30):
    """Twelve systems, whose reports are in `folder`/out. Returns the arguments that collect them."""
    glibcs = {"centos-7": "2.17", "rhel-8": "2.28", "ubuntu-20.04": "2.31", "debian-12": "2.36"}
    words = ["zlib", "OpenBLAS", "SciPy-bundle", "HDF5", "GROMACS", "netCDF-Fortran"]
    names = [f"{words[n % 6]}-{n // 6 + 1}.{n}.0-foss-2023a.eb" for n in range(easyconfigs)]
    chance, architectures = random.Random(1), ("x86_64", "aarch64", "ppc64le")
    for system, glibc in glibcs.items():
        for arch in architectures:
            failing = {names[2]: "build"} if glibc > "2.34" else {}
            failing |= {names[7]: "test"} if arch == "ppc64le" else {}
            builds, lanes = {}, [datetime(2026, 3, 1, tzinfo=UTC)] * 2
            for name in names:
                seconds, lane = chance.expovariate(1 / 500), lanes.index(min(lanes))
                builds[name] = {"status": "failed" if name in failing else "built", "started": lanes[lane]}
                builds[name] |= {
                    "seconds": seconds,
                    "failed_step": failing.get(name),
                    "log": f"logs/{name}.log",
                }
                lanes[lane] += timedelta(seconds=seconds)
            findings = [
                {"kind": "compile-error", "message": f"{name} failed in the {step} step.", "easyconfig": name}
                | {"evidence": [f"src/a.c:55:26: error: {'a long line ' * 30}"], "advice": "Add a patch."}
                for name, step in failing.items()
            ]
            facts = {"os_name": system, "glibc": glibc, "arch": arch}
            if (system, arch) != ("rhel-8", "aarch64"):  # this one never ran
                write_report(folder / "out" / f"{system}-{arch}-eb4.9.4", builds, findings, system=facts)
    axes = [*(f"--os={system}" for system in glibcs), *(f"--arch={arch}" for arch in architectures)]
    return [*names, *axes, "--easybuild=4.9.4", "--collect", "--out", folder / "out"]
