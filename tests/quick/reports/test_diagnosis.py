import bz2
import gzip
import json
import lzma

import pytest

from ebrig.reports.diagnosis import diagnose
from tests.support.cases import needs_cases, rows


def cause(lines, step=None):
    return diagnose(["\n".join(lines).encode()], step).findings[0]


def test_the_compilers_error_is_found_far_above_the_end():
    lines = ["a.c:3:1: warning: unused", "b.c:7:2: error: no such type", "  7 | foo x;", "    | ^~~"]
    lines += [f"gcc -c file{number}.c" for number in range(5000)] + ["make: *** [all] Error 2"]

    finding = cause(lines, "build")

    assert (finding.kind, finding.evidence) == ("compile-error", lines[1:4])


@pytest.mark.parametrize(
    ("step", "output", "kind"),
    [
        ("build", "a.c:1:1: fatal error: error writing to x.s: No space left on device", "disk-full"),
        ("build", "g++: fatal error: Killed signal terminated program cc1plus", "out-of-memory"),
        ("configure", "configure: error: no zlib", "configure-error"),
        (
            "configure",
            "configure: error: *** A compiler with support for C++14 language features is required.",
            "toolchain-too-old",
        ),
        ("configure", "List of CUDA compute capabilities must be specified, either via", "cuda-capabilities"),
        ("build", "error: no matching package named `libc` found", "missing-dependency"),
        ("configure", "something else", "configure-error"),
        ("test", "something else", "test-failures"),
        ("install", "something else", "unknown"),
    ],
)
def test_the_root_cause_wins(step, output, kind):
    finding = cause([output], step)

    assert (finding.kind, finding.evidence) == (kind, [output])


@pytest.mark.parametrize(
    ("error", "is_missing"),
    [
        ("gzip_wrapper.c:27:10: fatal error: zlib.h: No such file or directory", True),
        ("src/a.cpp:3:10: fatal error: 'boost/any.hpp' file not found", True),
        ("src/a.cpp:3:10: fatal error: template instantiation depth exceeds maximum of 900", False),
    ],
)
def test_a_missing_header_is_not_blamed_on_the_code(error, is_missing):
    finding = cause([error, "compilation terminated.", "make: *** [all] Error 1"], "build")

    assert (finding.kind, finding.evidence[0]) == ("compile-error", error)
    assert ("dependencies" in finding.advice) == is_missing


def test_failed_tests_are_listed_once():
    lines = [
        "PASS: a",
        "FAIL: b",
        "FAIL: b",
        "FAILED t.py::test_c - boom",
        "\t  3 - d (Failed)",
        "ERROR: test_e (m.T)",
    ]

    assert diagnose(["\n".join(lines).encode()], "test").failed_tests == ["b", "t.py::test_c", "d", "test_e"]


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        (
            "slurmstepd: error: *** JOB 12 ON n1 CANCELLED AT 2024-01-01T00:00:00 DUE TO TIME LIMIT ***",
            "timeout",
        ),
        ("Couldn't find file a-1.tar.gz anywhere, and downloading it didn't work either...", "download"),
        ("Checksum verification for /s/a-1.tar.gz using 0123 failed.", "checksum"),
        ("Hunk #1 FAILED at 12.", "patch-failed"),
        (
            "ERROR: Missing dependencies: zlib/9.9 (no easyconfig file or existing module found)",
            "missing-dependency",
        ),
        ("One or more OS dependencies were not found: [('libssl-dev',)]", "missing-os-dependency"),
        ("Parsing easyconfig file failed: invalid syntax (a-1.eb, line 3)", "easyconfig-error"),
        ("cc1: error: bad value ('znver9') for '-march=' switch", "cpu-flags"),
        ("make: *** [check] Illegal instruction (core dumped)", "illegal-instruction"),
        ("CUDA driver version is insufficient for CUDA runtime version", "gpu-driver"),
        ("Sanity check failed: no file found at 'bin/a' in /apps/a/1", "sanity-check"),
        ("mkdir: cannot create directory '/apps/a': Permission denied", "permission"),
        ("Lock /apps/software/.locks/_apps_a_1.lock already exists, aborting!", "lock-exists"),
    ],
)
def test_each_kind_has_its_evidence_and_advice(line, kind):
    finding = cause(["gcc -c a.c", line, "done"])

    assert (finding.kind, finding.evidence[0], bool(finding.advice)) == (kind, line, True)


def test_errors_of_a_configure_run_that_passed_are_no_cause():
    probing = ["conftest.c:9:10: fatal error: ac_absent.h: No such file or directory", "configure: exit 0"]

    assert cause([*probing, "FAIL: division", "make: *** [check] Error 1"]).kind == "test-failures"


@pytest.mark.parametrize(
    ("lines", "tests"),
    [
        (
            ["test_autograd failed!", "distributed/test_store failed!"],
            ["test_autograd", "distributed/test_store"],
        ),
        (["//core/kernels:conv_test       FAILED in 3.2s"], ["//core/kernels:conv_test"]),
        (["FAILED t.py::test_a[1 - 2] - assert 0"], ["t.py::test_a[1 - 2]"]),
    ],
)
def test_the_failed_tests_of_large_suites(lines, tests):
    assert diagnose(["\n".join(lines).encode()]).failed_tests == tests


@pytest.mark.parametrize("pack", [bytes, gzip.compress, bz2.compress, lzma.compress])
def test_the_command_reads_a_log_in_any_compression(ebrig, here, pack):
    filler = b"gcc -c fine.c\r\n" * 100_000
    (here / "log").write_bytes(pack(filler + b"\xff\0\x1b[31mb.c:1:1: error: \x1b[0mno x\r\n" + filler))

    [finding] = json.loads(ebrig("diagnose", "log", "--json").out)["findings"]

    assert (finding["kind"], finding["evidence"][0][-21:]) == ("compile-error", "\ufffdb.c:1:1: error: no x")


def test_a_log_that_was_cut_short_in_its_compression_is_named(ebrig, here):
    (here / "log.gz").write_bytes(gzip.compress(bytes(range(256)) * 100)[:-20])

    printed = ebrig("diagnose", "log.gz")

    assert (printed.code, "copied whole" in printed.err) == (2, True)


@needs_cases
def test_the_collected_real_causes():
    for row in rows("causes.jsonl"):
        finding = diagnose([row["text"].encode()]).findings[0]
        assert finding.kind in row["expect"]["kinds"], row["id"]
        assert row["expect"]["evidence"] in "\n".join(finding.evidence), row["id"]


@needs_cases
def test_the_collected_real_failures():
    for row in rows("failures.jsonl"):
        diagnosis = diagnose([row["log"].encode()])
        assert diagnosis.findings[0].kind in row["expect"]["kinds"], row["id"]
        assert set(row["expect"]["failed_tests"] or []) <= set(diagnosis.failed_tests), row["id"]


@pytest.mark.parametrize(
    ("step", "output", "kind", "words"),
    [
        ("test", "/bin/bash: line 1: ./run_tests.sh: No such file or directory", "test-failures", "runtest"),
        ("test", "make: tests/all.sh: No such file or directory", "test-failures", "runtest"),
        (
            "test",
            "python3: can't open file 't.py': [Errno 2] No such file or directory",
            "test-failures",
            "runtest",
        ),
        (
            "configure",
            "/bin/bash: line 1: ./configure: No such file or directory",
            "configure-error",
            "start_dir",
        ),
        ("configure", "Unknown option --prefix", "configure-error", "configopts"),
        ("test", "CUDA error: no kernel image is available for execution", "cuda-capabilities", "capability"),
        ("test", "AssertionError: libcuda.so cannot found!\nFAILED t.py::test_compile", "gpu-driver", "host"),
        ("build", "/usr/bin/ld: cannot find -lcuda: No such file or directory", "gpu-driver", "host"),
    ],
)
def test_advice_follows_from_the_evidence(step, output, kind, words):
    findings = diagnose([output.encode()], step).findings

    assert (findings[0].kind, words in findings[0].advice) == (kind, True)
    assert not any(each in finding.advice for finding in findings for each in ("config.log", "--ignore-test"))
