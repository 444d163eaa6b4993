import json

import pytest

from ebrig.core.report import Build, Report
from ebrig.isolate.sides import _counterpart

DEBIAN = "n - Linux Debian GNU/Linux {}, x86_64, UNKNOWN, Python 3.11.2"


def comment(path, release, passed):
    verdict = "SUCCESS" if passed else "FAILED"
    lines = ["Test report by @someone", f"**{verdict}**"]
    lines += [f"Build succeeded for {int(passed)} out of 1 (1 easyconfigs in total)", DEBIAN.format(release)]
    path.write_text("\n".join(lines) + "\n")
    return path.name


@pytest.fixture
def sides(here):
    return [comment(here / "good.txt", 11, True), comment(here / "bad.txt", 13, False)]


def test_a_dry_run_lists_the_differences_and_the_cost_and_writes_nothing(ebrig, here, sides):
    found = json.loads(
        ebrig("isolate", *sides, "M4-1.4.19.eb", "--easybuild=5.4.1", "--dry-run", "--json").out
    )

    assert found["differences"] == [
        {"aspect": "os", "name": None, "passing": "debian-11", "failing": "debian-13"}
    ]
    assert found["estimate"] == {"builds": 9, "hours": None}
    assert not (here / "ebrig-runs").exists()


def test_a_thread_gives_both_sides(ebrig, here, sides):
    (here / "thread.txt").write_text("\n".join((here / name).read_text() for name in sides))

    printed = ebrig("isolate", "thread.txt", "M4-1.4.19.eb", "--easybuild=5.4.1", "--dry-run")

    assert printed.out.splitlines()[1].split() == ["os", "-", "debian-11", "debian-13"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("bad.txt good.txt M4-1.4.19.eb", "Give the run that passed first"),
        ("good.txt bad.txt", "does not name its easyconfig"),
        ("good.txt bad.txt bad.txt", "one or two reports"),
        ("good.txt bad.txt --budget soon", "--budget: 'soon' is not a duration"),
    ],
)
def test_bad_input_starts_nothing(ebrig, here, sides, arguments, message):
    printed = ebrig("isolate", *arguments.split(), "--easybuild=5.4.1")

    assert (printed.code, message in printed.err) == (2, True), printed
    assert not (here / "ebrig-runs").exists()


def test_software_is_paired_by_its_whole_name():
    names = ["netCDF-4.9.2-gompi-2023a.eb", "netCDF-Fortran-4.6.0-gompi-2023a.eb"]
    builds = [Build(easyconfig=name, status="built") for name in names]
    failed = Build(easyconfig="netCDF-Fortran-4.6.1-gompi-2023a.eb", status="failed")

    found = _counterpart(Report(status="success", succeeded=2, total=2, builds=builds), failed, ["any.eb"])

    assert found.easyconfig == names[1]
