"""Two failures are compared as sets, and what is new is named."""

import pytest

from ebrig.core.report import Build, Report
from ebrig.reports import same_failure
from ebrig.reports.diagnosis import diagnose
from ebrig.reproduce.reading import add_diagnosis


def failure(step, *lines):
    report = Report(status="failed", succeeded=0, total=1, builds=[Build(easyconfig="a.eb", status="failed")])
    add_diagnosis(report, report.builds[0], diagnose(["\n".join(lines).encode()], step))
    return report, report.builds[0]


def failing_tests(count):
    return failure("test", *(f"FAIL: t{number}" for number in range(count)))


def missing(*files, prefix="/apps"):
    return failure(
        "sanitycheck",
        "Sanity check failed: " + "\n".join(f"no file found at '{f}' in {prefix}/a/1" for f in files),
    )


def compiling(*errors):
    return failure("build", *errors, "make: *** [all] Error 1")


def command(text, wording="failed with exit code"):
    return failure("sanitycheck", f"Sanity check failed: sanity check command {text} {wording} 1 (output: )")


MANY = [f"bin/tool{number}" for number in range(30)]
ERRORS = ["a.c:3:1: error: no x", "b.c:9:1: error: no y"]


@pytest.mark.parametrize(
    ("earlier", "later", "outcome", "new", "adds_nothing"),
    [
        (failing_tests(2), failing_tests(2), "same-failure", 0, True),
        (failing_tests(1), failing_tests(201), "different-failure", 200, False),
        (failing_tests(1500), failing_tests(1501), "different-failure", 1, False),
        (failing_tests(3), failing_tests(2), "same-failure", 0, True),
        (failing_tests(200), failing_tests(1), "different-failure", 0, True),
        (missing("bin/a"), missing("bin/a", prefix="/opt/easybuild"), "same-failure", 0, True),
        (missing("bin/a"), missing("lib/a"), "different-failure", 1, False),
        (missing(*MANY), missing(*MANY, "bin/last"), "different-failure", 1, False),
        (missing("bin/a"), command("a -h"), "different-failure", 1, False),
        (command("/apps/bin/a -h", "exited with code"), command("/opt/bin/a -h"), "same-failure", 0, True),
        (compiling(ERRORS[0]), compiling(*ERRORS), "different-failure", 1, False),
        (compiling(*ERRORS), compiling(ERRORS[1]), "same-failure", 0, True),
        (compiling("frob: bad magic"), compiling("frob: bad magic"), "same-failure", 0, True),
        (compiling("frob: bad magic"), compiling("frob: no input"), "different-failure", 1, False),
        (compiling(), compiling(), "failed", 0, False),
        (
            failure("patch", "Couldn't apply patch file /a/one.patch"),
            failure("patch", "Couldn't apply patch file /a/two.patch"),
            "different-failure",
            1,
            False,
        ),
    ],
)
def test_the_comparison(earlier, later, outcome, new, adds_nothing):
    result = same_failure.compare(*earlier, *later)

    assert (result.outcome, len(result.new), result.adds_nothing) == (outcome, new, adds_nothing)
    assert all(name in result.reason for name in result.new[:5])


SHARED_FILE = "Sanity check failed: no file found at 'bin/a' in /apps/a/1"


@pytest.mark.parametrize(
    ("earlier", "later", "adds_nothing"),
    [
        (compiling("a.c:10:1: error: no x"), compiling("a.c:14:1: error: no x"), True),
        (compiling("a.c:10:1: error: no x"), compiling("z.c:10:1: error: no x"), False),
        (compiling("a.c:10:1: error: no x"), compiling("a.c:10:1: error: no y"), False),
        (
            failure("sanitycheck", SHARED_FILE),
            failure("sanitycheck", SHARED_FILE, "loading fake module failed"),
            False,
        ),
        (missing(*MANY), missing(*MANY[10:]), True),
        (failing_tests(1), failure("test", "FAIL: t0", "Segmentation fault (core dumped)"), False),
        (failing_tests(1), failure("test", "FAIL: t0", "AssertionError: 3 != 4"), True),
        (failing_tests(1), failure("build", "FAIL: t0"), False),
    ],
)
def test_on_one_system_every_difference_counts(earlier, later, adds_nothing):
    assert same_failure.compare(*earlier, *later, on_one_system=True).adds_nothing == adds_nothing


@pytest.mark.parametrize(
    "names",
    [("ccJC7YUz.o", "cc3H8CiV.o"), ("tmpab_x1k2q.c", "tmpzq9w0e7r.c"), ("tmp.Qx81LmZpAb", "tmp.bbYt0ReWqK")],
)
def test_the_random_name_of_a_temporary_file_makes_no_other_failure(names):
    def undeclared(name):
        warning = f"/usr/bin/ld: warning: /tmp/eb-1r2g4500/{name}: missing .note.GNU-stack section"
        report, build = compiling("getarch_2nd.c:22:35: error: 'SGEMM_DEFAULT_UNROLL_M' undeclared")
        report.findings[0].evidence.insert(0, warning)
        return report, build

    assert same_failure.compare(*undeclared(names[0]), *undeclared(names[1])).outcome == "same-failure"
