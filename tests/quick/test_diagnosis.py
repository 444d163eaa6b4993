import pytest

from ebrig.diagnosis import diagnose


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
        ("configure", "something else", "configure-error"),
        ("test", "something else", "test-failures"),
        ("install", "something else", "unknown"),
    ],
)
def test_the_root_cause_wins(step, output, kind):
    finding = cause([output], step)

    assert (finding.kind, finding.evidence) == (kind, [output])


def test_failed_tests_are_listed_once():
    lines = [
        "PASS: a",
        "FAIL: b",
        "FAIL: b",
        "FAILED t.py::test_c - boom",
        "\t  3 - d (Failed)",
        "ERROR: e (m.T)",
    ]

    assert diagnose(["\n".join(lines).encode()], "test").failed_tests == ["b", "t.py::test_c", "d", "e (m.T)"]
