"""The selection and the comparison of scripts/upstream."""

import pytest

from upstream import comparison, parameters, results, selection
from upstream.results import Outcome, Result

DIGEST = "ab" * 32
OUTPUT = """
== processing EasyBuild easyconfig /files/a-1.eb
== building and installing a/1...
== ... (took 3 secs)
== COMPLETED: Installation ended successfully (took 1 min 2 secs)
== processing EasyBuild easyconfig /files/data-1.eb
== building and installing data/1...
== FAILED: Installation ended unsuccessfully: Sanity check failed:
no file found (took 4 secs)
"""


def ship(folder, version, toolchain="12.3.0", more=""):
    path = folder / f"l/Lib/Lib-{version}-GCCcore-{toolchain}.eb"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(
        f"name = 'Lib'\nversion = '{version}'\ntoolchain = {{'name': 'GCCcore', 'version': '{toolchain}'}}\n"
        f"sources = [SOURCELOWER_TAR_GZ]\nchecksums = ['{DIGEST}']\n{more}\n"
    )
    return path


def result(invocation="first", seconds=10, files=("software/a/1/bin/a",), **outcome):
    outcomes = {"a-1.eb": Outcome(**{"verdicts": ["built"], "modules": ["a/1"]} | outcome)}
    return Result(
        invocation=invocation, of=invocation, seconds=seconds, cpu_seconds=0, outcomes=outcomes, files=files
    )


def test_an_easyconfig_is_read_but_not_run(tmp_path):
    values = parameters.read(
        f"name = 'A'\nversion = '2.13'\nlocal_file = open('{tmp_path}/ran', 'w')\n"
        "sources = ['%%(namelower)s%s.tgz' % version.replace('.', '-')]"
    )
    assert parameters.file_name(values["sources"][0], values) == "a2-13.tgz"
    assert values["local_file"] is parameters.UNKNOWN
    assert not (tmp_path / "ran").exists()


def test_the_newest_toolchain_of_what_needs_only_build_tools_is_taken(tmp_path):
    ship(tmp_path, "1", "9.3.0")
    newest = ship(
        tmp_path, "1", more="builddependencies = [('CMake', '3')]\npatches = [('%(name)s.patch', 1)]"
    )
    ship(tmp_path, "2", more="builddependencies = [('Rust', '1')]")
    ship(tmp_path, "3", more="dependencies = [('zlib', '1')]")
    ship(tmp_path, "4", more="dependencies = unknown()")
    [chosen] = selection.distinct(selection.shipped(tmp_path, {DIGEST}))
    assert (chosen.origin, chosen.beside) == (newest, [newest.with_name("Lib.patch")])
    assert (chosen.file_name, chosen.source) == ("Lib-1-GCC-system.eb", "l/Lib/lib-1.tar.gz")
    assert not selection.shipped(tmp_path, set())


def test_the_output_of_eb_gives_verdicts_and_times():
    outcomes = results.from_output(OUTPUT, ["a-1.eb", "data-1.eb"])
    assert {name: (each.verdict, each.modules, each.seconds) for name, each in outcomes.items()} == {
        "a-1.eb": ("built", ["a/1"], 62),
        "data-1.eb": ("failed", ["data/1"], 4),
    }


def test_only_the_records_of_a_run_are_left_out(tmp_path):
    kept = ["easybuild/a-1.eb", "share/easybuild-a.log"]
    records = ["easybuild-a-1-20270101.120000.log", "reprod/a-1.env", "ebrig-inputs.json"]
    for name in [*kept, *(f"easybuild/{each}" for each in records)]:
        (path := tmp_path / "software/a/1" / name).parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    assert results.installed_files([tmp_path]) == [f"software/a/1/{name}" for name in kept]


@pytest.mark.parametrize(
    ("ours", "second", "met", "said"),
    [
        ({}, {"identical": True}, True, "0.30"),
        ({"invocation": "later"}, {"identical": True}, True, "from different invocations"),
        ({"seconds": 5}, {"identical": True}, False, "0.50 MISSED"),
        ({"verdicts": ["failed"]}, {}, False, "built with eb, failed with ebrig"),
        ({"files": []}, {"identical": True}, False, "only with eb: software/a/1/bin/a"),
        ({"files": ["software/a/1/bin/a", "modules/x"]}, {"identical": True}, False, "of no easyconfig"),
        ({}, {}, False, "not compared"),
        (
            {},
            {"identical": False, "differences": [{"path": "bin/a", "cause": "time", "where": "byte 7"}]},
            False,
            "bin/a: time (byte 7)",
        ),
    ],
)
def test_each_difference_is_named_and_misses_its_aim(capsys, ours, second, met, said):
    again = result()
    again.outcomes = results.from_builds([{"easyconfig": "a-1.eb", "status": "built"} | second], str)
    row = comparison.Comparison("upstream", ["a-1.eb"], result(), result(**{"seconds": 3} | ours), again)
    assert comparison.show([row]) == met
    assert said in capsys.readouterr().out
