"""A cause ranks above its consequences, and the telling line is quoted even where no rule knows it."""

import pytest

from ebrig.reports.diagnosis import diagnose

ROUTINE = [f"gcc -O2 -I. -c part{number}.c -o part{number}.o" for number in range(200)]
LINK_FAILED = ["collect2: error: ld returned 1 exit status", "make: *** [Makefile:9: app] Error 1"]
TEST_FAILED = ["FAIL: solver", "make: *** [Makefile:9: check] Error 1"]


def diagnosed(lines, step="build"):
    return diagnose(["\n".join([*ROUTINE, *lines, *ROUTINE]).encode()], step)


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        ("as: /apps/lib/libz.so.1: version `ZLIB_1.2.9' not found (required by as)", "library-mismatch"),
        (
            "cmake: symbol lookup error: /lib64/libk5crypto.so.3: undefined symbol: EVP_KDF",
            "library-mismatch",
        ),
        ("ld: /lib/libtiff.so: undefined reference to `jpeg_std_error@LIBJPEG_8.0'", "library-mismatch"),
        ("ld.lld: error: undefined symbol: solve", "compile-error"),
        ("main.c:(.text+0x5): undefined reference to `solve'", "compile-error"),
        ("ld: /lib64/libm.so.6: unknown type [0x13] section `.relr.dyn'", "toolchain-too-old"),
        ("g++: error: unrecognized command line option '-std=c++20'", "toolchain-too-old"),
        ("  CMake 3.26 or higher is required.  You are running version 3.20.1", "toolchain-too-old"),
        ("ERROR: Package 'a' requires a different Python: 3.8.6 not in '>=3.10'", "toolchain-too-old"),
        ("error: rustc 1.70.0 is not supported by the following packages:", "toolchain-too-old"),
        ("error: failed to get `serde` as a dependency of package `a v0.1.0`", "download"),
        ("ERROR: No matching distribution found for hatchling", "missing-dependency"),
        ("ModuleNotFoundError: No module named 'Cython'", "missing-dependency"),
        ("ERROR: dependencies 'a', 'b' are not available for package 'c'", "missing-dependency"),
        ("ERROR: /b/BUILD:3:1: undeclared inclusion(s) in rule '//a:b':", "compile-error"),
        ("java.lang.OutOfMemoryError: unable to create native thread", "environment"),
        ("sh: fork: retry: Resource temporarily unavailable", "environment"),
        ("a.s:12: Error: operand size mismatch for `vpdpbusd'", "cpu-flags"),
        ("Makefile:9: *** OpenBLAS: Detecting CPU failed. Please set TARGET explicitly.  Stop.", "cpu-flags"),
        ("sh: 1: bison: command not found", "missing-os-dependency"),
        ("/bin/sh: 4: gperf: not found", "missing-os-dependency"),
        ("yacc: Command not found.", "missing-os-dependency"),
        ("sh: ./gen: /bin/ksh: bad interpreter: No such file or directory", "missing-os-dependency"),
        ("Can't locate A/B.pm in @INC (@INC contains: /usr/share/perl5)", "missing-os-dependency"),
        ("Can't locate A/B.pm in @INC (@INC contains: /apps/Perl/5.40.0/lib)", "missing-dependency"),
        ("a.s:7: Error: unsupported broadcast for `vaddph'", "cpu-flags"),
        ("error: unsupported output in build script of `a v0.1.0`: `cargo::b=c`", "toolchain-too-old"),
        ("configuration error: `project` must not contain {'license-files'} properties", "toolchain-too-old"),
        ("ld: fatal error: app.tmp: Unknown error 521", "environment"),
        ("ifort: error #1: could not checkout FLEXlm license", "environment"),
        ("urllib.error.URLError: <urlopen error timed out>", "download"),
    ],
)
def test_a_cause_beats_its_consequence(line, kind):
    finding = diagnosed([line, *LINK_FAILED]).findings[0]

    assert (finding.kind, line in finding.evidence) == (kind, True)


@pytest.mark.parametrize(
    ("after", "kind"),
    [
        (LINK_FAILED, "compile-error"),
        (["config.status: error: could not create Makefile"], "configure-error"),
        (["configure: error: giving up"], "configure-error"),
        (["generator: error: giving up", "make[2]: *** [all] Error 1"], "unknown"),
        (["make[2]: *** [all] Error 1"], "unknown"),
    ],
)
@pytest.mark.parametrize("telling", ["frob: section .note is 3 bytes short", "frob: cannot map its input"])
def test_the_line_that_no_rule_knows_is_quoted(telling, after, kind):
    finding = diagnosed([telling, *ROUTINE[:20], *after]).findings[0]

    assert (finding.kind, finding.evidence[:2]) == (kind, [telling, after[0]])


def test_the_telling_line_is_found_in_the_block_before():
    filler = b"make[1]: Entering directory '/b'\n" * 40_000
    chunks = [filler + b"frob: cannot map its input\n", LINK_FAILED[0].encode()]

    assert diagnose(chunks, "build").findings[0].evidence[0] == "frob: cannot map its input"


def test_a_weak_sign_long_before_the_error_is_not_its_cause():
    assert (
        diagnosed(["sh: git: command not found", *ROUTINE, *LINK_FAILED]).findings[0].kind == "compile-error"
    )


def test_a_long_line_keeps_both_ends():
    line = f"ld: {'/long' * 200}/libz.so: version `ZLIB_1.2.9' not found (required by a)"

    assert "ZLIB_1.2.9" in diagnosed([line]).findings[0].evidence[0]


@pytest.mark.parametrize(
    "line",
    [
        "There are not enough slots available in the system to satisfy the 4",
        "srun: error: Unable to create step for job 7: Invalid generic resource",
        "OSError: [Errno 24] Too many open files",
        "OSError: [Errno 101] Network is unreachable",
        "PermissionError: [Errno 13] Permission denied: '/dev/shm/a'",
        "RuntimeError: Found no NVIDIA driver on your system.",
        "mmap: Cannot allocate memory",
        "Fatal error in MPI_Init_thread: Other MPI error, error stack:",
        "[n1:7:0] a.c:1 UCX  ERROR ibv_reg_mr(length=4096) failed: Bad address",
        "./solver: error while loading shared libraries: libX11.so.6: cannot open shared object file",
    ],
)
def test_tests_that_the_host_failed_are_never_to_be_ignored(line):
    diagnosis = diagnosed([line, *TEST_FAILED], "test")

    assert not any("--ignore-test-failure" in finding.advice for finding in diagnosis.findings)
    assert (line in diagnosis.findings[0].evidence, diagnosis.failed_tests) == (True, ["solver"])


def test_a_rank_that_only_exits_is_no_fault_of_slurms():
    finding = diagnosed(
        ["srun: error: n1: tasks 0-1: Exited with exit code 1", *TEST_FAILED], "test"
    ).findings[0]

    assert (finding.kind, "--ignore-test-failure" in finding.advice) == ("test-failures", True)


@pytest.mark.parametrize(
    ("announcement", "end"),
    [
        ("  error: subprocess-exited-with-error", "      [end of output]"),
        ("error: failed to run custom build command for `a v0.1.0`", ""),
        ("ERROR: /b/BUILD:3:1: Executing genrule //a:b failed: (Exit 1)", "Target //a:c failed to build"),
    ],
)
def test_the_output_that_follows_an_error_is_quoted(announcement, end):
    chatter = [f"  probing feature {number}" for number in range(100)]
    telling = "  frob wants a second input"

    finding = diagnose(
        ["\n".join([*chatter, announcement, *chatter, telling, end]).encode()], "build"
    ).findings[0]

    assert (announcement in finding.evidence, finding.evidence[-1]) == (True, telling)


def test_a_weak_sign_in_the_output_that_follows_an_error_is_its_cause():
    lines = [
        "ERROR: /b/BUILD:3:1: Compiling a.c failed: (Exit 127)",
        "/usr/bin/env: 'python': No such file or directory",
    ]

    assert diagnose(["\n".join(lines).encode()], "build").findings[0].kind == "missing-os-dependency"


def test_a_bare_heading_stands_for_the_line_below_it():
    telling = "The box is smaller than the cut-off."

    assert diagnosed(["Fatal error:", telling, *TEST_FAILED], "test").findings[0].evidence[0] == telling


def test_tests_that_crash_are_not_to_be_ignored():
    finding = diagnosed(["tests/test_a.py ..Fatal Python error: Bus error"], "extensions").findings[0]

    assert (finding.kind, "--ignore-test-failure" in finding.advice) == ("test-failures", False)


@pytest.mark.parametrize(
    ("step", "after", "kind"),
    [
        ("configure", [], "library-mismatch"),
        ("configure", ["configure: error: no zlib"], "configure-error"),
        ("build", LINK_FAILED, "compile-error"),
    ],
)
def test_a_library_without_versions_is_the_cause_only_where_nothing_else_is(step, after, kind):
    warning = "sh: /apps/lib/libz.so.1: no version information available (required by sh)"

    assert diagnosed([warning, *after], step).findings[0].kind == kind


@pytest.mark.parametrize(
    "probe", ["./configure: line 8: file: command not found", "./configure: 8: file: not found"]
)
def test_a_command_that_configure_only_tries_is_no_cause(probe):
    assert diagnosed([probe, *LINK_FAILED]).findings[0].kind == "compile-error"
