"""CentOS 7's own glibc, from conda-forge's sysroot. It proves the runner and the agent, not the recipes."""

import os
import shutil
from pathlib import Path

import pytest

from tests.support import testbed

TOOLS = "bash make patch coreutils sed grep gawk tar xz gzip bzip2 findutils diffutils file perl lmod"


def make_root(tarball):
    work = testbed.TESTBED / "el7"
    shutil.rmtree(work, ignore_errors=True)
    create = [
        "micromamba",
        "create",
        "--quiet",
        "--yes",
        "--always-copy",
        "--channel",
        "conda-forge",
        "--prefix",
    ]
    tools, python2, root = work / "tools", work / "python2", work / "root"
    testbed.run(*create, tools, "sysroot_linux-64=2.17", "gcc_impl_linux-64=9", "python=3.6", *TOOLS.split())
    testbed.run(*create, python2, "python=2.7")
    sysroot = tools / "x86_64-conda-linux-gnu/sysroot"
    shutil.copytree(sysroot / "lib64", root / "lib64", symlinks=True)
    for folder in ("usr/bin", "etc", "tmp", "var/tmp"):
        (root / folder).mkdir(parents=True)
    (root / "bin").symlink_to("usr/bin")
    (root / "etc/passwd").write_text("root:x:0:0::/:/bin/sh\n")
    links = {path.name.removeprefix("x86_64-conda-linux-gnu-"): path for path in (tools / "bin").iterdir()}
    links |= {
        "sh": tools / "bin/bash",
        "ldd": sysroot / "usr/bin/ldd",
        "python2.7": python2 / "bin/python2.7",
    }
    for name, path in links.items():
        (root / "usr/bin" / name).symlink_to(path)
    # The environments go in at their own paths, which their programs have recorded.
    own_paths = [os.path.relpath(path, "/") for path in (tools, python2)]
    testbed.run(
        "tar", "--create", "--file", tarball, "--directory", root, ".", "--directory", "/", *own_paths
    )
    shutil.rmtree(work)


def old_glibc_root():
    tarball = testbed.TESTBED / "el7-glibc.tar"
    testbed.once(tarball.name, lambda: make_root(tarball))
    return tarball


@pytest.mark.slow
@pytest.mark.parametrize(("python", "release"), [("2.7", "4.9.4"), ("3.6", "5.4.1")])
def test_m4_builds_on_glibc_2_17(project, python, release):
    m4 = project.write("M4-1.4.18.eb", Path(testbed.CHECKOUT, "examples/m4/M4-1.4.18.eb").read_text())
    options = ["--image", old_glibc_root(), "--python", python, "--easybuild", release]

    result = project.build(m4, *options, "--sources", testbed.upstream_sources("m4"), system=None)

    system = result.assert_status("success").report["system"]
    assert (system["glibc"], system["python"][:3], system["os_name"]) == ("2.17", python, None)
