"""What export says that ELF files need, against readelf and the real loader."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ebrig.bundle import elf
from tests.support.bundles import LaidOutRun, manifest_of, write

needs_gcc = pytest.mark.skipif(not shutil.which("gcc"), reason="It compiles its files.")


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.dictionaries(st.integers(4, 4000), st.integers(0, 255), max_size=300), st.integers(0, 60000))
def test_a_damaged_elf_file_is_never_an_error(tmp_path_factory, changes, size):
    content = bytearray(Path("/bin/true").read_bytes())
    for at, value in changes.items():
        content[at] = value
    (path := tmp_path_factory.getbasetemp() / "damaged").write_bytes(content[:size])

    assert isinstance(elf.of_file(path), elf.Elf | None)


def compile_to(path, source, *flags):
    path.parent.mkdir(parents=True, exist_ok=True)
    kind = ["-shared", "-fPIC", f"-Wl,-soname,{path.name}"] if ".so" in path.name else []
    subprocess.run(
        ["gcc", "-xc", "-", "-xnone", "-o", path, *kind, *flags], input=source, text=True, check=True
    )
    return path


@needs_gcc
def test_a_file_without_sections_and_with_any_run_path_is_read(here):
    odd = os.fsdecode(b"/opt/\xe9:/opt/lib")
    path = compile_to(here / "app", 'int puts(); int main() { return puts(""); }', f"-Wl,-rpath,{odd}")
    listed = subprocess.run(["readelf", "--version-info", path], capture_output=True, text=True).stdout
    content = path.read_bytes()
    path.write_bytes(content[:40] + bytes(8) + content[48:60] + bytes(4) + content[64:])  # as sstrip does

    facts = elf.of_file(path)

    assert facts.needed["libc.so.6"] == sorted(re.findall(r"Name: (\S+)", listed)) != []
    assert (facts.is_program, (facts.runpath or facts.rpath).endswith(":/opt/lib")) == (True, True)


@needs_gcc
@pytest.mark.parametrize(
    ("flags", "runs"),
    [
        (["-Wl,--disable-new-dtags,-rpath,$ORIGIN/../linked"], True),  # its libraries inherit an RPATH
        (["-Wl,--enable-new-dtags,-rpath,${ORIGIN}/../linked"], False),  # but not a RUNPATH
        ([], False),
    ],
)
def test_the_host_check_agrees_with_the_loader(ebrig, here, flags, runs):
    run = LaidOutRun(here / "run", here / "apps")
    app = run.add("app")
    inner = compile_to(app / "private/libinner.so.1", "int inner(void) { return 0; }")
    outer = compile_to(app / "private/libouter.so", "int inner(); int outer() { return inner(); }", inner)
    (app / "linked").symlink_to(here / "apps/software/app/1.0/private")
    source = "int outer(); int main() { return outer(); }"
    compile_to(app / "bin/app", source, outer, f"-Wl,-rpath-link,{inner.parent}", *flags)
    assert ebrig("export", run.save(), "-o", "app.tar.zst").code == 0

    checked = ebrig("verify", "app.tar.zst", "--host")
    ebrig("install", "app.tar.zst", "--no-host-check")

    ran = subprocess.run([here / "apps/software/app/1.0/bin/app"], env={}, capture_output=True)
    assert (checked.code == 0, ran.returncode == 0) == (runs, runs), checked


@needs_gcc
def test_a_packed_library_that_is_too_old_is_named(ebrig, here):
    run = LaidOutRun(here / "run", "/opt/apps")
    old, app = run.add("lib", requested=False), run.add("app", needs=["lib/1.0"])
    for folder, version in ((old / "lib", "V_1"), (here / "newer", "V_2")):
        write(here / "map", f"{version} {{ f; }};")
        library = compile_to(folder / "libv.so", "int f() { return 0; }", "-Wl,--version-script=map")
    compile_to(app / "bin/app", "int f(); int main() { return f(); }", library)
    ebrig("export", run.save(), "-o", "app.tar.zst")

    checked = ebrig("verify", "app.tar.zst", "--host")

    assert (
        "bin/app needs V_2 from libv.so, which the bundle's own software/lib/1.0/lib/libv.so" in checked.out
    )


@needs_gcc
def test_a_wrapper_of_an_os_package_is_a_requirement(ebrig, here):
    run = LaidOutRun(here / "run", "/opt/apps")
    wrapper = run.add("Wrapper", requested=False, declared_os_packages=[["libabsent-dev", "absent-devel"]])
    (wrapper / "lib").mkdir()
    (wrapper / "lib/libabsent.so.3").symlink_to("/usr/lib64/libabsent.so.3")
    library = compile_to(here / "libabsent.so.3", "int f() { return 0; }")
    app = run.add("app", needs=["Wrapper/1.0"], cuda_capabilities=["10.0", "8.0"])
    source = "int f(); void _ZSt9terminatev(); int main() { _ZSt9terminatev(); return f(); }"
    compile_to(app / "bin/app", source, library, "-l:libstdc++.so.6")
    ebrig("export", run.save(), "-o", "app.tar.zst")

    checked = ebrig("verify", "app.tar.zst", "--host")

    assert (checked.code, "needs libabsent.so.3, from the OS package libabsent-dev" in checked.out) == (
        0,
        True,
    )
    needs = manifest_of(here / "app.tar.zst")["needs"]
    assert (needs["libstdcxx"], needs["cuda_capabilities"]) == ("3.4", ["8.0", "10.0"])
    assert {"libabsent.so.3", "libstdc++.so.6", "libc.so.6"} < set(needs["os_libraries"])
