"""Why two versions of a file differ, and where."""

import gzip
import io
import random
import struct
import tarfile
import time
import zipfile

import pytest

from ebrig.builds.sameness.causes import Clues, explain, guess

NOW = time.time()
CLUES = Clues(["ebrig-check", "3"], NOW)
CODE = random.Random(0).randbytes(50_000)


def tar(*members, mtime=0, uid=0):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, content in members:
            member = tarfile.TarInfo(name)
            member.size, member.mtime, member.uid = len(content), mtime, uid
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


def zipped(name, content, year=1980):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr(zipfile.ZipInfo(name, (year, 1, 1, 0, 0, 0)), content, zipfile.ZIP_DEFLATED)
    return buffer.getvalue()


def library(name, content, mtime=0):
    header = f"{name + '/':16}{mtime:<12}{0:<6}{0:<6}{644:<8}{len(content):<10}`\n"
    return b"!<arch>\n" + header.encode() + content


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        (b"Sun Jan  3 01:02:03 UTC 2027", b"Sun Jan  3 01:02:09 UTC 2027", "time"),
        (b".TH X 1 2027-01-03", b".TH X 1 2027-01-04", "time"),
        (b"built on Sunday", b"built on Monday", "time"),
        (b"January 2027", b"February 2027", "time"),
        (b"stamp=1798938000123456", b"stamp=1798938007654321", "time"),
        (b"CC=/tmp/tmp.a8Gk2LpQzx/cc", b"CC=/tmp/tmp.Zq01mmRt7c/cc", "path"),
        (b"built on localhost", b"built on ebrig-check", "host"),
        (b"make -j 16 all", b"make -j 8 all", "host"),
        (b"threads = 2", b"threads = 3", "host"),
        (b"a.o b.o c.o", b"c.o a.o b.o", "order"),
        (b"-la,-lb", b"-lb,-la", "order"),
        (b"threads = 2", b"threads = 7", "unknown"),
        (b"version 1.2", b"version 1.3", "unknown"),
    ],
)
def test_the_cause_in_a_text(first, second, cause):
    assert explain(b"one\ntwo\n" + first, b"one\ntwo\n" + second, CLUES) == (cause, "at line 3")


def test_a_time_as_a_number_among_code():
    first, second = (CODE + struct.pack("<q", int(each * 1e6)) + CODE for each in (NOW - 60, NOW))

    cause, where = explain(first, second, CLUES)

    assert (cause, where[:-1]) == ("time", "at byte 5000")


@pytest.mark.parametrize("seed", range(10))
def test_noise_is_given_no_cause(seed):
    first, second = (b"\0" + random.Random(f"{seed}{side}").randbytes(300_000) for side in "ab")

    assert explain(first, second, Clues(["ebrig-check"], 1.8e9))[0] == "unknown"


@pytest.mark.parametrize(
    ("first", "second", "explained"),
    [
        (tar(("a", b"")), tar(("a", b""), mtime=5), ("time", "in the time of the member a")),
        (tar(("a", b"")), tar(("a", b""), uid=7), ("host", "in the owner of the member a")),
        (tar(("a", b""), ("b", b"")), tar(("b", b""), ("a", b"")), ("order", "in the list of its parts")),
        (zipped("a", b""), zipped("a", b"", 2027), ("time", "in the time of the member a")),
        (library("a.o", b"xx"), library("a.o", b"xx", 9), ("time", "in the time of the member a.o")),
        (
            gzip.compress(b"x", mtime=1),
            gzip.compress(b"x", mtime=2),
            ("time", "in the time of the compressed content"),
        ),
        (
            gzip.compress(tar(("a.jar", zipped("info", b"\non localhost"))), mtime=0),
            gzip.compress(tar(("a.jar", zipped("info", b"\non ebrig-check"))), mtime=0),
            ("host", "in the compressed content, in the member a.jar, in the member info, at line 2"),
        ),
    ],
    ids=range(7),
)
def test_it_looks_into_archives(first, second, explained):
    assert explain(first, second, CLUES) == explained


@pytest.mark.parametrize("start", [b"\x7fELF", b"PK\3\4", b"!<arch>\n", b"\x1f\x8b", b"BZh", b"\xfd7zXZ"])
def test_a_damaged_archive_is_compared_as_it_is(start):
    first, second = (start + CODE[:500] + b"\0built at 10:00:0" + last for last in (b"1", b"2"))

    assert explain(first, second, CLUES)[0] == "time"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (time.strftime("built %Y-%m-%d", time.gmtime(NOW)).encode(), "time"),
        (tar(("a", b""), mtime=int(NOW)), "time"),
        (b"from /tmp/tmp.a8Gk2LpQzx", "path"),
        (b"make -j 4 all, 2019-04-01, from /tmp/eb-0a1b2c3d/tmp4e5f6a7b/rpath_wrappers/gcc", None),
    ],
    ids=range(4),
)
def test_one_version_alone_shows_only_what_is_of_its_build(content, cause):
    assert (guess(content, CLUES) or [None])[0] == cause
