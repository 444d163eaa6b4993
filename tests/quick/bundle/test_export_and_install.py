"""export, install, compare and verify --host, on runs that are laid out by hand."""

import gzip
import json
import os
import py_compile
import signal
import subprocess
import sys
import tarfile
import time
from pathlib import Path

import pytest
import zstandard

from ebrig.bundle import manifest
from ebrig.core.host import machine
from tests.support import testbed
from tests.support.bundles import (
    FIRST_FORMAT,
    LaidOutRun,
    forge,
    manifest_of,
    member,
    members_of,
    repack,
    write,
)

APP = "software/app/1.0"


def snapshot(folder):
    """With each file's identity, so that writing the same again shows."""
    return {path: (path.lstat().st_ino, path.lstat().st_ctime_ns) for path in folder.rglob("*")}


def start(*arguments, **options):
    command = [sys.executable, "-m", "ebrig", *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True, **options)


@pytest.mark.parametrize("name", ["app.tar.gz", "a b, c: é.tar.zst"])
def test_any_name_survives_both_ways_of_installing(ebrig, run, export, prefix, tmp_path, name):
    names = [
        "a b,c:d",
        "é",
        "new\nline",
        "back\\slash",
        os.fsdecode(b"latin\xe9"),
        "-rf",
        "long/" * 60 + "end",
    ]
    for each in names:
        write(run.app / each, os.fsencode(each))
    (run.app / "empty").mkdir()
    (run.app / "far").symlink_to("/usr/" + "x" * 200)
    os.link(run.app / "done", run.app / "twin")
    bundle = export(name)

    plain_c = os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    with start("install", bundle, umask=0o077, env=plain_c) as process:
        assert process.wait() == 0, process.stderr.read()
    by_hand = tmp_path / "by-hand"
    by_hand.mkdir()
    with (gzip if name.endswith("gz") else zstandard).open(bundle) as stream:
        subprocess.run(["tar", "-x", "-C", by_hand], input=stream.read(), check=True)

    for folder in (prefix, by_hand):
        subprocess.run(
            ["sha256sum", "--quiet", "--strict", "-c", by_hand / "SHA256SUMS"], cwd=folder, check=True
        )
        testbed.run("diff", "--recursive", "--no-dereference", run.app, folder / APP)
    modes = {
        oct(path.stat().st_mode)[-3:] for path in [prefix.parent, *prefix.glob("[sm]*/**/*")] if path.exists()
    }
    assert modes == {"755", "644"}
    assert "Nothing to do" in ebrig("install", bundle).out


def test_times_owners_setuid_and_logs_leave_no_trace(run, export):
    def stamp(when):
        for name in (
            f"easybuild-app-1.0-{when}.log.bz2",
            f"easybuild-app-1.0-{when}_test_report.md",
            "reprod/app.env",
        ):
            write(run.app / "easybuild" / name, str(when))
        os.utime(run.app / "m.py", (when, when))
        py_compile.compile(run.app / "m.py", invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
        run.builds[-1].sanity_commands = ["app", f"cc /tmp/eb-{when}/tmp{when}/a.c"]

    write(run.app / "m.py", "x = 1")
    write(run.app / "easybuild/app-1.0.eb", "name = 'app'")
    stamp(1700000000)
    first = export("1.tar.zst")
    stamp(1800000000)
    (run.app / "bin/app").chmod(0o4755)

    assert export("2.tar.zst").read_bytes() == first.read_bytes()
    described = manifest_of(first)
    assert [path for path in described["files"] if "/easybuild/" in path] == [f"{APP}/easybuild/app-1.0.eb"]
    assert described["software"][-1]["sanity_commands"] == ["app"]


def test_the_openssl_wrapper_needs_the_os_package_and_no_server(run, export):
    (run.app / "bin/openssl").symlink_to("/usr/bin/openssl")
    call = "echo | openssl s_client -proxy me@proxy.example:3128 -connect server.example:443 | grep ok"
    run.builds[-1].sanity_commands = ["openssl version", call]

    described = manifest_of(export())

    assert described["needs"]["os_packages"] == [["openssl"]]
    assert described["software"][-1]["sanity_commands"] == ["openssl version"]
    assert ".example" not in json.dumps(described)


def test_compare_names_what_differs(ebrig, run, export):
    first = export("1.tar.zst")
    assert "identical" in ebrig("compare", first, export("1.tar.gz")).out
    write(run.app / "done", "other")
    write(run.app / "new\x1b[2J", "")

    printed = ebrig("compare", first, export("2.tar.zst", optarch="-march=haswell"), "--json")

    compared = json.loads(printed.out)
    assert [each["name"] for each in compared["files"]] == [f"{APP}/done", f"{APP}/new"]
    assert (printed.code, [each["name"] for each in compared["facts"]]) == (0, ["needs: cpu"])
    assert ebrig("compare", first, run.folder).code == 2


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["-o", "app.zip"], ".tar.zst or .tar.gz"),
        (["-o", "absent/app.tar.zst"], "does not exist"),
        (["-o", "taken.tar.gz"], "--force"),
        (["-o", "app.sif", "--no-deps"], "would not run"),
        (["-o", "app.tar", "--format", "ocy"], "Did you mean 'oci'"),
    ],
)
def test_bad_wishes_are_refused(ebrig, run, here, arguments, words):
    write(here / "taken.tar.gz", "mine")

    printed = ebrig("export", run.save(), *arguments)

    assert (printed.code, words in printed.err) == (2, True), printed
    assert sorted(os.listdir(here)) == ["run", "taken.tar.gz"]


def test_a_run_that_has_lost_a_tree_writes_nothing(ebrig, run, here):
    (run.folder / "trees/lib-1.0").rename(run.folder / "elsewhere")

    printed = ebrig("export", run.save(), "-o", "app.tar.zst")

    assert (printed.code, "lib-1.0.eb" in printed.err, os.listdir(here)) == (3, True, ["run"])
    assert ebrig("export", run.folder, "-o", "app.tar.zst", "--no-deps").code == 0


def test_a_second_install_writes_nothing_and_other_content_needs_force(ebrig, run, export, prefix):
    write(run.app / "old", "")
    first = export()
    assert ebrig("install", first).code == 0
    before = snapshot(prefix)
    (run.app / "old").unlink()
    write(run.app / "done", "changed")
    second = export("second.tar.zst")

    again, refused = ebrig("install", first, "--json"), ebrig("install", second)

    assert (json.loads(again.out)["status"], snapshot(prefix)) == ("unchanged", before)
    assert (refused.code, f"{APP}/done" in refused.err, "--force" in refused.err) == (2, True, True)
    assert ebrig("install", second, "--force").code == 0
    assert sorted(os.listdir(prefix / APP)) == ["bin", "done"]
    assert (prefix / APP / "done").read_text() == "changed"
    assert snapshot(prefix / "software/lib").items() <= before.items()


def test_what_is_missing_is_added(ebrig, export, prefix):
    bundle = export()
    ebrig("install", bundle)
    for path in (f"{APP}/bin/app", "modules/all/lib/1.0.lua"):
        (prefix / path).unlink()

    assert "Installed" in ebrig("install", bundle).out
    assert "Nothing to do" in ebrig("install", bundle).out


def test_aliases_of_two_bundles_are_joined(ebrig, export, here, prefix):
    for version in ("11", "17"):
        other = LaidOutRun(here / version, prefix)
        tree = other.add("Java", f"{version}.0").parents[2]
        write(tree / "modules/all/Java/.modulerc.lua", f'module_version("Java/{version}.0", "{version}")')
        assert ebrig("install", export(f"{version}.tar.gz", source=other)).code == 0

    expected = ['module_version("Java/11.0", "11")', 'module_version("Java/17.0", "17")']
    assert (prefix / "modules/all/Java/.modulerc.lua").read_text().splitlines() == expected
    assert "Nothing to do" in ebrig("install", "11.tar.gz").out


def test_staging_and_another_prefix(ebrig, export, here, prefix):
    bundle = export(optarch="-march=x86-64" if machine.architecture() == "x86_64" else "GENERIC")

    refused = ebrig("install", bundle, "--prefix", "/apps/other")
    staged = ebrig("install", bundle, "--root", "stage", "--prefix", f"{prefix}/")

    assert refused.code == 2
    assert all(
        words in refused.err for words in ("ebrig build app-1.0.eb", "--prefix /apps/other", "--optarch")
    )
    assert (staged.code, Path(f"stage{prefix}/{APP}/done").exists(), prefix.exists()) == (0, True, False)


def test_a_host_that_it_would_not_run_on_is_refused(ebrig, run, export, prefix):
    program = Path("/bin/ls").read_bytes()
    assert b"GLIBC_2.17\0" in program
    write(run.app / "bin/ls", program.replace(b"GLIBC_2.17\0", b"GLIBC_9.17\0"))
    write(run.app / "bin/other", program.replace(b"libc.so.6\0", b"libq.so.6\0"))
    run.builds[-1].sanity_commands = ["touch ran"]
    bundle = export()

    refused, checked = (
        ebrig("install", bundle),
        ebrig("verify", bundle, "--host", "--out", "checked", "--json"),
    )

    assert (refused.code, checked.code, prefix.parent.exists()) == (1, 1, False)
    first, second = (finding["message"] for finding in json.loads(checked.out)["findings"][:2])
    assert first.startswith(f"{APP}/bin/ls needs GLIBC_9.17") and first in refused.out
    assert second.startswith(f"{APP}/bin/other needs libq.so.6")
    assert json.loads(checked.out)["verification"]["commands_not_run"] == ["touch ran"]
    assert ebrig("report", "show", "checked", "--format", "junit").out.count("<failure") == 1
    assert ebrig("export", "checked", "-o", "again.tar.gz").code == 2
    assert ebrig("install", bundle, "--no-host-check").code == 0


def test_another_cpu_or_architecture_is_refused(ebrig, export, here):
    if machine.architecture() != "x86_64":
        pytest.skip("The CPUs named here are x86's.")
    bundle = export(optarch=None, microarch="mic_knl")
    foreign = forge(bundle, here / "arm.tar.gz", change=lambda m: m["needs"].update(arch="aarch64"))

    assert "built for mic_knl, and this CPU lacks" in ebrig("install", bundle).out
    assert "is for aarch64" in ebrig("install", foreign).out
    assert ebrig("verify", bundle, "--os", "debian-12", "--arch", "arm64").code == 1
    assert "Did you mean 'nehalem'" in ebrig("verify", bundle, "--os", "debian-12", "--cpu", "nehalen").err
    assert "not a CPU of x86_64" in ebrig("verify", bundle, "--os", "debian-12", "--cpu", "power9le").err
    assert ebrig("verify", bundle, "--host", "--cpu", "nehalem").code == 2
    assert ebrig("verify", bundle, "--os", "debian-12", "--engine", "docker").code == 3


def test_left_out_dependencies_must_be_there(ebrig, run, export, here, prefix):
    alone, library = export("alone.tar.zst", "--no-deps"), LaidOutRun(here / "library", prefix)
    library.add("lib")

    assert "needs lib/1.0, which the bundle leaves out" in ebrig("install", alone, "--root", "stage").out
    assert ebrig("install", export("lib.tar.zst", source=library), "--root", "stage").code == 0
    assert ebrig("install", alone, "--root", "stage").code == 0


@pytest.mark.parametrize("name", ["app.tar.zst", "app.tar.gz"])
def test_every_cut_and_flipped_byte_is_named_and_leaves_nothing_behind(ebrig, export, here, prefix, name):
    whole = export(name).read_bytes()
    cuts = [whole[:size] for size in [*range(0, len(whole), 97), *range(len(whole) - 12, len(whole))]]
    cuts = [cut for cut in cuts if len(cut) != len(whole) - 16]  # it lacks only the pointer to its manifest
    flips = [whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :] for at in range(20, len(whole), 97)]

    for damaged in [*cuts, *flips, whole + b"more", b"<html>Not found</html>" * 99]:
        write(here / "damaged", damaged)
        printed = ebrig("install", "damaged")
        assert (printed.code, "damaged" in printed.err.partition("damaged")[2]) == (2, True), len(damaged)
    assert not prefix.parent.exists()


@pytest.mark.parametrize("form", [tarfile.PAX_FORMAT, tarfile.GNU_FORMAT, tarfile.USTAR_FORMAT])
def test_a_repacked_bundle_counts_only_if_it_is_unchanged(ebrig, run, export, here, prefix, form):
    write(run.app / ("deep/" * 30 + "é"), "")
    members = members_of(export())
    for name, change in {
        f"{APP}/done": {f"{APP}/done": member(f"{APP}/done", b"app/2.0")},
        f"{APP}/extra": {"extra": member(f"{APP}/extra")},
        "SHA256SUMS": {"SHA256SUMS": member("SHA256SUMS")},
    }.items():
        printed = ebrig("install", repack(here / "changed.tgz", (members | change).values(), form))
        assert (printed.code, f"| {name} " in printed.err, prefix.exists()) == (2, True, False)

    assert ebrig("install", repack(here / "same.tgz", reversed(members.values()), form)).code == 0


def link(name, target):
    return member(name, type=tarfile.SYMTYPE, linkname=str(target))


@pytest.mark.parametrize(
    "members",
    [
        lambda outside: [member("../../outside/file")],
        lambda outside: [member("..", type=tarfile.DIRTYPE), member("../file")],
        lambda outside: [member(f"{outside}/file")],
        lambda outside: [link(f"{APP}/door", outside), member(f"{APP}/door/file")],
        lambda outside: [link("door", outside), member("door", type=tarfile.DIRTYPE), member("door/file")],
        lambda outside: [link("door", outside / "file"), member("door", b"text")],
        lambda outside: [member("hard", type=tarfile.LNKTYPE, linkname=f"{outside}/kept")],
        lambda outside: [member("device", type=tarfile.CHRTYPE)],
        lambda outside: [link(".ebrig.lock", outside / "kept")],
    ],
)
def test_nothing_is_written_outside_the_prefix(ebrig, export, tmp_path, prefix, members):
    write(tmp_path / "outside/kept", "mine")
    before = snapshot(tmp_path / "outside")

    printed = ebrig(
        "install", forge(export(), tmp_path / "forged.tgz", *members(tmp_path / "outside")), "--force"
    )

    assert (printed.code, snapshot(tmp_path / "outside"), prefix.parent.exists()) == (2, before, False)


def test_links_are_kept_but_never_written_through(ebrig, export, tmp_path, prefix):
    write(tmp_path / "outside/kept", "mine")
    bundle, before = export(), snapshot(tmp_path / "outside")
    doors = [link(place, tmp_path / "outside") for place in ("door", f"{APP}/door")]
    setuid = member(f"{APP}/bin/su", b"#!/bin/sh", mode=0o6777)
    assert ebrig("install", forge(bundle, tmp_path / "1.tgz", *doors, setuid)).code == 0
    assert os.readlink(prefix / APP / "door") == str(tmp_path / "outside")
    assert (prefix / APP / "bin/su").stat().st_mode & 0o7777 in (0o755, 0o775)

    codes = []
    for door in ("door", f"{APP}/door"):
        through = [member(door, type=tarfile.DIRTYPE), member(f"{door}/kept", b"theirs")]
        codes.append(ebrig("install", forge(bundle, tmp_path / "2.tgz", *through), "--force").code)

    assert (codes, snapshot(tmp_path / "outside")) == ([2, 0], before)


@pytest.mark.parametrize("claimed", ["/", "/etc", "/opt/../etc", "relative"])
def test_the_prefix_is_checked_too(ebrig, export, tmp_path, claimed):
    forged = forge(export(), tmp_path / "forged.tgz", change=lambda m: m["needs"].update(prefix=claimed))

    printed = ebrig("install", forged, "--root", "stage")

    assert (printed.code, "needs.prefix" in printed.err, os.path.exists("stage")) == (2, True, False)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"name": "manifest.json", "size": manifest.LARGEST_MANIFEST + 1}, "limit"),
        ({"size": manifest.LARGEST_CONTENT + 1}, "limit"),
        ({"size": -512}, "does not read"),
        ({"size": 1 << 40, "type": tarfile.GNUTYPE_LONGNAME}, "absurd size"),
        ({"size": 1 << 40, "type": tarfile.XHDTYPE}, "absurd size"),
        ({"type": tarfile.GNUTYPE_LONGNAME}, "absurd size"),  # each announces another
        ({"type": tarfile.GNUTYPE_SPARSE}, "does not read"),
    ],
)
def test_a_member_that_is_too_large_is_refused_at_its_header(ebrig, here, fields, words):
    header = tarfile.TarInfo("big")
    for field, value in fields.items():
        setattr(header, field, value)
    write(here / "huge.tar.zst", zstandard.compress(header.tobuf(tarfile.GNU_FORMAT) * 2000))

    printed = ebrig("install", "huge.tar.zst")

    assert (printed.code, words in printed.err) == (2, True), printed


def test_the_first_format_opens_and_a_later_one_is_named(ebrig, here):
    later = forge(FIRST_FORMAT, here / "later.tgz", change=lambda manifest: manifest.update(format_version=2))

    assert ebrig("install", FIRST_FORMAT, "--root", "stage", "--no-host-check").code == 0
    assert (here / "stage/opt/easybuild/software/hello/1.0/bin/hello").read_bytes()[:4] == b"\x7fELF"
    assert "format version 2" in ebrig("install", later).err


def test_a_bundle_comes_through_a_pipe(export, prefix):
    subprocess.run([sys.executable, "-m", "ebrig", "install", "-"], input=export().read_bytes(), check=True)

    assert (prefix / APP / "done").exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_nothing_half_written(run, export, here, prefix, number):
    with (run.app / "large").open("wb") as file:
        file.truncate(200 << 20)
    bundle = export()

    for arguments, drafts in (
        (["export", run.folder, "-o", "again.tar.gz"], lambda: here.glob(".*/draft/*")),
        (["install", bundle], lambda: prefix.glob("software/app/.ebrig-*/large")),
    ):
        with start(*arguments, preexec_fn=lambda: signal.signal(number, signal.SIG_DFL)) as process:
            while not any(drafts()) and process.poll() is None:
                time.sleep(0.001)
            process.send_signal(number)
            assert process.wait(10) == 128 + number, process.stderr.read()
        assert (sorted(os.listdir(here)), prefix.parent.exists()) == (["app.tar.zst", "run"], False)


def test_two_installations_at_once_both_succeed(export, prefix):
    bundle = export()

    with start("install", bundle) as first, start("install", bundle) as second:
        outputs = sorted(each.communicate()[0].split()[0] for each in (first, second))

    assert outputs == ["Installed", "Nothing"]


def test_the_manifest_is_found_alone_and_must_be_the_one_that_tar_sees(ebrig, run, export, here, prefix):
    ours = export().read_bytes()
    write(run.app / "more", "text")
    theirs = export("other.tar.zst").read_bytes()
    start, their_start = (int.from_bytes(each[-8:], "little") for each in (ours, theirs))
    last_part = zstandard.ZstdDecompressor().stream_reader(ours[start:])
    with tarfile.open(fileobj=last_part, mode="r|") as archive:
        assert archive.getnames()[-1] == "manifest.json"

    # A frame that tar skips holds the last part of another bundle, and the pointer leads there.
    hidden = theirs[their_start:-8] + (len(ours) + 8).to_bytes(8, "little")
    write(here / "two.tar.zst", ours + ours[-16:-12] + len(hidden).to_bytes(4, "little") + hidden)
    printed = ebrig("install", "two.tar.zst")

    assert (printed.code, "manifest.json has another hash" in printed.err) == (2, True), printed
    assert not prefix.parent.exists()
