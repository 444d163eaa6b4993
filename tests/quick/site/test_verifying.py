"""`ebrig verify PREFIX --host`, and what it learns of a tree for the checks in an image."""

import bz2
import json
import os
import shutil
import subprocess

import pytest

from ebrig.site.plain_checks import checks_of
from tests.support.bundles import LaidOutRun, state_of, write

LOG = """\
== 2027-01-03 14:06:18,818 easyblock.py:311 INFO This is EasyBuild 4.9.4 (framework: 4.9.4) on host a.
== 2027-01-03 14:06:18,818 easyblock.py:1063 INFO Build dir set to /scratch/app/1.0/system-system
== 2027-01-03 14:06:18,818 run.py:260 INFO running cmd: python -c "import setuptools"
== 2027-01-03 14:06:18,818 run.py:260 INFO cmd "make" exited with exit code 0 and output:
sanity check command printed by the build ran successfully! (output: )
== 2027-01-03 14:06:18,818 build_log.py:267 INFO sanity checking...
== 2027-01-03 14:06:18,923 easyblock.py:3638 INFO sanity check command echo a
echo "b'c" ran successfully! (output: a
)
== 2027-01-03 14:06:18,929 easyblock.py:3638 INFO sanity check command app /scratch/app/1.0/system-system/in \
ran successfully! (output: )
== 2027-01-03 14:06:18,933 run.py:260 INFO running cmd: python -c "import six"
== 2027-01-03 14:06:18,933 run.py:532 INFO Running shell command in /apps/software/app/1.0:
\tPYTHONNOUSERSITE=1 python -s -c "import numpy.linalg"
== 2027-01-03 14:06:18,933 run.py:260 INFO running cmd: R -q --no-save
"""


@pytest.fixture
def prefix(tmp_path):
    return tmp_path / "apps"


@pytest.fixture
def verify(ebrig, prefix):
    def verify(*options, at=prefix, code=0):
        printed = ebrig("verify", at, "--host", "--json", *options)
        assert printed.code == code, printed
        report = json.loads(printed.out)
        report["steps"] = {each["module"]: each["failed_step"] for each in report["builds"]}
        return report

    return verify


def module(prefix, name, *loads, root=None):
    root = root or prefix / "software" / name
    write(root / "easybuild/build.log", "")
    lines = [f'local root = "{root}"', 'prepend_path("LD_LIBRARY_PATH", pathJoin(root, "lib"))']
    write(prefix / f"modules/all/{name}.lua", "\n".join([*lines, *(f'load("{each}")' for each in loads)]))
    return root


@pytest.fixture
def link(here, monkeypatch):
    def link(path, *libraries):
        path.parent.mkdir(parents=True, exist_ok=True)
        shared = ["-shared", f"-Wl,-soname,{path.name}"] * (".so" in path.name)
        command = ["gcc", "-xc", "-", "-xnone", "-o", path, *shared, "-Wl,--no-as-needed", *libraries]
        command += ["-Wl,--allow-shlib-undefined"]
        subprocess.run(
            command, input=b"int main() {}", env={"PATH": os.defpath}, capture_output=True, check=True
        )
        return path

    return link


def test_a_library_that_the_os_lacks_fails_all_that_load_it(verify, link, here, prefix):
    of_the_old_os = link(here / "libold.so.1")
    library = link(module(prefix, "lib/1") / "lib/libown.so", of_the_old_os)
    link(module(prefix, "app/1", "lib/1") / "bin/app", library)
    # That another package has a copy is no help to them.
    link(module(prefix, "vendor/1") / "bin/tool", link(prefix / "software/vendor/1/lib/libold.so.1"))
    shutil.move(prefix, moved := here / "moved")
    before = state_of(moved, with_hidden=True)

    report = verify(at=moved, code=1)

    assert report["steps"] == {"lib/1": "libraries", "app/1": "libraries", "vendor/1": None}
    assert "software/lib/1/lib/libown.so needs libold.so.1" in report["findings"][0]["message"]
    assert verify("--only", "vendor/1", at=moved)["steps"] == {"vendor/1": None}
    assert state_of(moved, with_hidden=True) == before


def test_dependencies_come_from_the_tree_a_stack_or_the_host(verify, link, here, prefix, monkeypatch):
    library = link(module(here / "below", "lib/1.2") / "lib/libbelow.so")
    write(here / "below/modules/all/lib/.modulerc.lua", 'module_version("lib/1.2", "1")')
    link(module(prefix, "app/1", "lib/1") / "bin/app", library)
    module(prefix, "user/1", "of-the-vendor")
    write(here / "vendor/of-the-vendor/1.lua", "")

    assert verify(code=1)["steps"] == {"app/1": "dependencies", "user/1": "dependencies"}
    monkeypatch.setenv("MODULEPATH", str(here / "vendor"))
    assert verify("--stack", here / "below", "--stack", prefix)["steps"] == {"app/1": None, "user/1": None}


def test_what_is_outside_is_not_called_verified_and_what_is_gone_fails(verify, here, prefix):
    gone = module(prefix, "app/1")
    module(prefix, "outside/1", root=here / "outside")

    report = verify()

    assert (report["status"], report["verification"]["modules_not_checked"]) == ("partial", ["outside/1"])
    shutil.rmtree(gone)
    assert verify(code=1)["findings"][0]["kind"] == "no-software"


def test_the_record_has_the_commands_and_the_cpu_of_each_installation(ebrig, verify, here, prefix):
    run = LaidOutRun(here / "run", prefix)
    run.add("app")
    run.builds[0].sanity_commands = ["app --version"]
    ebrig("export", run.save(), "-o", "app.tar.zst")
    ebrig("install", "app.tar.zst")

    report = verify()

    assert report["verification"]["commands_not_run"] == ["app --version"]
    assert [each["kind"] for each in report["findings"]] == ["verified"]


def test_wrong_arguments_are_refused(ebrig, here, prefix):
    module(prefix, "app/1")
    (here / "empty").mkdir()

    for words in (["empty"], [prefix / "software"], [prefix, "--only", "ap/1"], ["a.tar.zst", "--only", "a"]):
        assert ebrig("verify", *words, "--host").code == 2
    assert not (here / "ebrig-runs").exists()


@pytest.mark.parametrize("is_compressed", [False, True])
def test_the_checks_of_plain_eb_are_read_from_its_log(prefix, is_compressed):
    folder = prefix / "software/app/1.0/easybuild"
    write(folder / f"app.log{'.bz2' * is_compressed}", bz2.compress(LOG.encode()) if is_compressed else LOG)
    write(folder / "app-1.0.eb", "osdependencies = [OS_PKG_OPENSSL_DEV, 'make']")
    write(folder / "reprod/app-1.0.eb", "osdependencies = [('openssl-devel', 'libssl-dev'), 'make']")

    checks = checks_of(folder.parent, lambda: None)

    assert checks.sanity_commands == [
        'echo a\necho "b\'c"',
        'python -c "import six"',
        'PYTHONNOUSERSITE=1 python -s -c "import numpy.linalg"',
    ]
    assert (checks.sanity_commands_left_out, checks.easybuild) == (["app ..."], "4.9.4")
    assert checks.os_packages == [["openssl-devel", "libssl-dev"], ["make"]]
