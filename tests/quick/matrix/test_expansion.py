import io
import json
import sys
import time

import pytest

from ebrig.core.host import machine
from ebrig.matrix.cell import MatrixRequest
from ebrig.matrix.expansion import Matrix

FILE = """\
# os comes first
[matrix]
easyconfigs = ["M4-1.4.18.eb"]
os = [
  "centos-7",
  "rhel-8",
  "ubuntu-20.04",
]
arch = ["x86_64", "ppc64le"]
easybuild = ["4.9.4"]
exclude = [{ os = "ubuntu-20.04", arch = "ppc64le" }]

[systems."centos-7"]
base_image = "registry.site.example/centos:7"
"""
NAMES = [
    f"{system}-{arch}-eb4.9.4"
    for system in ("centos-7", "rhel-8", "ubuntu-20.04")
    for arch in ("x86_64", "ppc64le")
][:-1]


@pytest.fixture
def listed(ebrig, here):
    def cells(text, *arguments):
        (here / "ebrig.toml").write_bytes(text.encode())
        printed = ebrig("matrix", "--list", "--json", *arguments)
        assert printed.code == 0, printed
        return {cell["name"]: cell for cell in json.loads(printed.out)}

    return cells


def adding(lines):
    return FILE.replace("[matrix]\n", f"[matrix]\n{lines}\n")


@pytest.mark.parametrize(
    "text",
    [
        FILE,
        "\ufeff" + FILE.replace("\n", " \r\n"),
        FILE.replace('"rhel-8"', '"rhel-8\xa0"'),
        FILE.replace('"ubuntu-20.04", arch = "ppc64le"', '"Ubuntu 20.04", arch = "POWER"'),
        FILE.replace("exclude = [{ os = ", "[[matrix.exclude]]\nos = ").replace(
            ', arch = "ppc64le" }]', '\narch = "ppc64le"'
        ),
    ],
    ids=["clean", "windows", "no-break", "as typed", "tables"],
)
def test_the_axes_are_crossed_less_the_exclusions(listed, text):
    assert list(listed(text)) == NAMES


def test_an_axis_is_a_repeated_flag_that_beats_the_file_and_its_includes(listed, monkeypatch):
    text = adding('include = [{ os = "debian-12" }]')
    monkeypatch.setenv("EBRIG_ARCH", "arm64")

    cells = listed(text, "--os=rhel-8.6", "--os", "RHEL 8.6", "--easybuild=5.10", "--gpus=none", "--gpus=0,1")

    assert list(cells) == ["rhel-8.6-aarch64-eb5.10", "rhel-8.6-aarch64-eb5.10-gpus-0_1"]


def test_a_version_without_quotes_keeps_its_zero(listed):
    assert {cell["easybuild"] for cell in listed(FILE.replace('["4.9.4"]', "[8.10, 8.1]")).values()} == {
        "8.10",
        "8.1",
    }


def test_includes_add_or_change_cells_and_a_systems_settings_apply(here):
    entries = '{ os = "debian-12", gpus = "all", allow_failure = true }, { os = "rhel-8", python = 3.10 }'
    more = (
        f'include = [{entries}]\nallow_failure = [{{ arch = "ppc64le" }}]\nbootstrap = true\nsources = "src"'
    )
    (file := here / "site/m.toml").parent.mkdir()
    file.write_text(adding(more))

    cells = {cell.name: cell for cell in Matrix(MatrixRequest(file)).cells()}

    added = "debian-12-x86_64-eb4.9.4-gpus-all"
    assert list(cells) == [*NAMES, added]
    assert [name for name in cells if cells[name].allow_failure] == [NAMES[1], NAMES[3], added]
    centos, rhel = (cells[name].request.options for name in (NAMES[0], NAMES[2]))
    assert (centos.base_image, centos.bootstrap, centos.python) == (
        "registry.site.example/centos:7",
        False,
        None,
    )
    assert (rhel.bootstrap, rhel.python, rhel.sources) == (True, "3.10", (here / "site/src",))


@pytest.mark.parametrize(
    ("wishes", "expected"),
    [([NAMES[4]], [4]), (["centos-7", "ubuntu*"], [0, 1, 4]), (["os=RHEL8,arch=power"], [3])],
)
def test_only_picks_by_name_pattern_or_value(listed, wishes, expected):
    assert list(listed(FILE, *(f"--only={wish}" for wish in wishes))) == [
        NAMES[number] for number in expected
    ]


def test_a_file_can_come_from_standard_input(ebrig, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(FILE.encode())))

    assert [line.split()[0] for line in ebrig("matrix", "-", "--list").out.splitlines()[1:]] == NAMES


@pytest.mark.parametrize(
    ("old", "new", "key", "words"),
    [
        ("arch = [", "arhc = [", "matrix", "Did you mean 'arch'"),
        ("[matrix]", "[matrx]", "'matrx'", "Did you mean 'matrix'"),
        ('  "rhel-8",', '  "rehl-8",', "entry 2 of matrix.os", "Did you mean 'rhel-8'"),
        ('arch = "ppc64le" }', 'arch = "aarch64" }', "entry 1 of matrix.exclude", "matches no cell"),
        ('arch = "ppc64le" }', 'ach = "ppc64le" }', "entry 1 of matrix.exclude", "Did you mean 'arch'"),
        (
            "exclude = [",
            'exclude = [{ os = "rhel-8" },\n{ os = "rhel-9" },\n',
            "entry 2 of matrix.exclude",
            "matches no cell",
        ),
        (
            '{ os = "ubuntu-20.04", arch = "ppc64le" }',
            '{ easybuild = "4.9.4" }',
            "matrix.exclude",
            "matrix is empty",
        ),
        (
            '{ os = "ubuntu-20.04", arch = "ppc64le" }',
            '"rhel-8"',
            "entry 1 of matrix.exclude",
            "names no cell",
        ),
        ('["x86_64", "ppc64le"]', "[]", "matrix.arch", "matrix is empty"),
        ('easyconfigs = ["M4-1.4.18.eb"]', "", "matrix", "matrix is empty"),
        ('"M4-1.4.18.eb"', '"m/M4.eb"', "entry 1 of matrix.easyconfigs", "does not exist"),
        ('["4.9.4"]', '["latest"]', "entry 1 of matrix.easybuild", "neither a release"),
        ('["4.9.4"]', "[true]", "entry 1 of matrix.easybuild", "must be text"),
        ('easybuild = ["4.9.4"]', 'optarch = ["zen22"]', "entry 1 of matrix.optarch", "CPU target"),
        ('easybuild = ["4.9.4"]', "jobs = 0", "matrix.jobs", "not 0"),
        (
            "\n[systems",
            '[slurm.ppc64le]\npartiton = "a"\n[systems',
            "slurm.ppc64le",
            "Did you mean 'partition'",
        ),
        ("\n[systems", "[slurm]\ntime = 90\n[systems", "slurm.time", "has no unit"),
        ("\n[systems", "[gitlab.ppc64]\n[systems", "gitlab", "Did you mean 'ppc64le'"),
    ],
)
@pytest.mark.parametrize("command", [["matrix"], ["ci", "gitlab"]], ids=" ".join)
def test_a_mistake_is_named_with_its_key_before_anything_starts(ebrig, here, command, old, new, key, words):
    (here / "m.toml").write_text(FILE.replace(old, new))

    printed = ebrig(*command, "m.toml")

    assert (printed.code, printed.out) == (2, "")
    assert f"{key} in {here}/m.toml" in printed.err and words in printed.err, printed.err
    assert [path.name for path in here.iterdir()] == ["m.toml"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--only=rhel-9"], "matches no cell"),
        (["--image=site/any"], "cannot be both centos-7 and rhel-8"),
        (["--list", "--resume"], "exclude each other"),
        (["--resume"], "--out"),
        (["--detach"], "--executor slurm"),
        (["--executor=slrum"], "Did you mean 'slurm'"),
        (["--sources=absent"], "does not exist"),
        (["sub/absent.eb"], "does not exist"),
        (["--", "--installpath=/x"], "--prefix"),
    ],
)
def test_bad_usage_leaves_nothing(ebrig, here, arguments, words):
    (here / "ebrig.toml").write_text(FILE)

    printed = ebrig("matrix", *arguments)

    assert printed.code == 2 and words in printed.err, printed
    assert [path.name for path in here.iterdir()] == ["ebrig.toml"]


def test_a_huge_matrix_is_refused_at_once(ebrig, here):
    axes = {
        "easybuild": [f"5.{n}" for n in range(500)],
        "gpus": list(range(500)),
        "optarch": ["zen2", "zen3"],
    }
    (here / "m.toml").write_text("[matrix]\n" + "".join(f"{a} = {json.dumps(v)}\n" for a, v in axes.items()))
    started = time.process_time()

    printed = ebrig("matrix", "m.toml", "a.eb", "--list")

    assert printed.code == 2 and "500,000 cells, and the limit is 10,000" in printed.err
    assert time.process_time() - started < 5


@pytest.fixture
def checkouts(here):
    """Enough of EasyBuild to get as far as looking for an engine."""
    for name in ("framework/easybuild/main.py", "easyblocks/easybuild/easyblocks/generic/a.py"):
        (here / "eb" / name).parent.mkdir(parents=True)
        (here / "eb" / name).touch()
    (version := here / "eb/framework/easybuild/tools/version.py").parent.mkdir()
    version.write_text("VERSION = LooseVersion('5.0.0')\n")
    (here / "a-1.eb").write_text("name = 'a'\n")
    return "--easybuild=eb"


def test_a_cell_that_cannot_run_is_an_error_even_if_it_may_fail(ebrig, here, checkouts):
    (here / "m.toml").write_text(
        '[matrix]\nallow_failure = true\ninclude = [{ os = "site-1" },\n'
        '{ os = "debian-11", arch = "ppc64le" },\n'
        '{ os = "debian-12", base_image = "absent.tar" }, { os = "debian-13", easybuild = "5.0.0" }]\n'
        'easybuild = "eb"\n[systems.site-1]\nextends = "debian-12"\n'
    )

    printed = ebrig("matrix", "m.toml", "a-1.eb", "--out=out", "--json")

    matrix = json.loads(printed.out)
    assert (printed.code, matrix["status"], matrix["counts"]) == (3, "error", {"error": 4}), printed
    assert [cell["findings"][0]["kind"] for cell in matrix["cells"]] == [
        "engine",
        "matrix",
        "refused",
        "download",
    ]
    for cell in matrix["cells"]:
        assert json.loads((here / "out" / cell["directory"] / "report.json").read_text())["status"] == "error"
    assert "already holds a matrix" in ebrig("matrix", "m.toml", "a-1.eb", "--out=out").err


def test_a_bare_resume_keeps_the_flags_and_reads_the_mended_file(ebrig, here, checkouts, monkeypatch):
    text = '[matrix]\neasyconfigs = "a-1.eb"\nos = "debian-12"\neasybuild = "eb"\n'
    (here / "m.toml").write_text(f'{text}base_image = "absent.tar"')
    assert "absent.tar" in ebrig("matrix", "m.toml", "--mount=eb:/eb", "--engine=podman", "--out=out").out
    (here / "m.toml").write_text(text)
    monkeypatch.chdir(here.parent)

    [cell] = json.loads(ebrig("matrix", "--resume", "--offline", "--out", here / "out", "--json").out)[
        "cells"
    ]

    assert "absent.tar" not in cell["command"]
    assert all(
        words in cell["command"] for words in ("--engine podman", f"--mount {here}/eb:/eb", "--offline")
    )


def test_one_cell_leaves_a_report_even_if_it_is_refused(ebrig, here, checkouts):
    name = f"debian-12-{machine.architecture()}-ebeb"

    printed = ebrig(
        "matrix", "a-1.eb", checkouts, "--os=debian-12", "--sources=absent", "--cell", name, "--out=run"
    )

    assert printed.code == 3 and "absent does not exist" in printed.out, printed
    assert f'classname="{name}"' in (here / "run/junit.xml").read_text()


def test_slurm_that_is_absent_is_named(ebrig, checkouts):
    printed = ebrig("matrix", "a-1.eb", checkouts, "--os=debian-12", "--executor=slurm")

    assert printed.code == 3 and "sbatch is not on PATH" in printed.err
