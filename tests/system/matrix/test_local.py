import json
import signal
import time

import pytest

from tests.support import github, matrices
from tests.support.processes import processes_named, wait_until
from tests.support.projects import archive, sha256

ONE, TWO = "debian-12-x86_64-eb5.4.1", "debian-12-x86_64-eb5.4.1-GENERIC"
TWO_CELLS = ["--os=debian-12", "--optarch=native", "--optarch=GENERIC"]


def matrix(project, *arguments, **options):
    project.rig.give(project.folder)
    return project.ebrig("matrix", *arguments, **options)


@pytest.mark.slow
def test_glibc_decides_whether_a_program_builds(project):
    matrices.add_example(project, "altstack")

    result = matrix(project, "--out=out")

    assert result.code == 1, result
    assert "glibc: 2.36 fails, 2.31 passes" in result.stdout
    matrices.assert_glibc_decides(project.folder / "out")
    page = project.ebrig("report", "show", "out/debian-12-x86_64-eb4.9.4", "--format=html").stdout
    assert "altstack.c:6" in page and 'id="timeline"' in page


def test_cells_share_dependencies_and_resume_runs_only_those_without_a_verdict(project):
    project.name_the_bases("debian-12")
    folder, out = "mes fichiers, é: 1", project.folder / "mes résultats, 1: a"
    project.software("base", folder=folder)
    project.software("app", folder=folder, dependencies=[("base", "1.0")], build='test "$API_TOKEN"; env')
    file = project.write(
        f"{folder}/m.toml",
        '[matrix]\neasyconfigs = ["app-1.0.eb"]\nos = ["debian-12"]\ngpus = ["none", "7"]\n'
        'env = ["API_TOKEN=hunter2-hunter2"]\nallow_failure = true\n',
    )
    project.write("ebrig.toml", 'gpus = "all"\n')  # which a cell without GPUs must not inherit

    first = matrix(project, file, "--out", out, "--json")

    assert first.code == 3, first
    assert [(cell["status"], cell["gpus"]) for cell in first.json["cells"]] == [
        ("success", None),
        ("error", "7"),
    ]
    assert matrices.causes(out)[0]["kind"] == "gpu"
    assert not [path for path in out.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]
    verdict = (out / ONE / "report.json").read_text()

    again = matrix(project, "--resume", "--out", out, env={"API_TOKEN": "hunter2-hunter2"})

    assert again.code == 3, again
    assert (out / ONE / "report.json").read_text() == verdict
    assert [path.name for path in (out / "earlier").iterdir()] == [f"{ONE}-gpus-7.1"]

    project.software("app", folder=folder, dependencies=[("base", "1.0")], build="false", description="New.")
    edited = matrix(project, file, "--resume", "--out", out, "--gpus=none", "--json")

    assert (edited.code, edited.json["counts"]) == (0, {"failed": 1}), edited
    assert [build["status"] for build in edited.json["cells"][0]["builds"]] == ["cached", "failed"]


@pytest.mark.parametrize(
    "number",
    [
        signal.SIGINT,
        *(pytest.param(n, marks=pytest.mark.slow) for n in (signal.SIGKILL, signal.SIGTERM, signal.SIGHUP)),
    ],
    ids=lambda number: number.name,
)
def test_a_signal_stops_every_cell_and_resume_finishes_them(project, number):
    project.name_the_bases("debian-12")
    mount, waiting = project.gate()
    name, out = project.software("slow", build=waiting), project.folder / "out"
    project.rig.give(project.folder)
    command = [project.rig.program, "matrix", name, *TWO_CELLS, *mount, "--jobs=1", "--out=out"]

    with project.rig.start(*command, cwd=project.folder) as process:
        assert any("slow-1.0.eb: build" in line for line in process.stderr)
        assert "Another ebrig" in project.ebrig("matrix", "--resume", "--out=out").stderr
        process.send_signal(number)
        signalled = time.monotonic()
        process.communicate(timeout=30)
    wait_until(lambda: not processes_named(str(out)))

    assert time.monotonic() - signalled < 10
    assert process.returncode == (-number if number == signal.SIGKILL else 128 + number)
    assert project.ebrig("matrix", "--collect", "--out=out").code == 3
    assert matrices.statuses(out) == {ONE: "interrupted", TWO: "not-run"}
    (project.folder / "gate/open").touch()
    assert matrix(project, "--resume", "--out=out").code == 0
    assert matrices.statuses(out) == {ONE: "success", TWO: "success"}


@pytest.mark.slow
def test_prepare_gathers_a_pull_request_and_each_architectures_sources_once(project, web):
    project.name_the_bases("debian-12")
    sources = {
        arch: archive({"Makefile": f"all install check:\n\techo {arch}\n"}) for arch in ("x86_64", "ppc64le")
    }
    for arch, content in sources.items():
        project.write(f"www/tool-{arch}.tar", content)
    name = project.easyconfig(
        "tool",
        folder="drafts",
        easyblock="Tarball",
        source_urls=[web.url],
        sources=["tool-%(arch)s.tar"],
        checksums=[{f"tool-{arch}.tar": sha256(content) for arch, content in sources.items()}],
        sanity_check_paths={"files": ["Makefile"], "dirs": []},
    )
    repository = github.Repository(project.folder / "mirror", "easyconfigs")
    repository.commit({"README": ""})
    [head] = repository.pull_request(7, [{"t/tool/tool-1.0.eb": (project.folder / name).read_text()}])
    arguments = ["--from-pr=7", "--git-mirror=mirror", "--os=debian-12", "--arch=x86_64"]

    offline = matrix(project, *arguments, "--prepare", "--json")
    assert (offline.code, offline.json["findings"][0]["kind"], web.requests) == (3, "download", [])

    for _ in range(2):
        prepared = matrix(project, *arguments, "--arch=ppc64le", "--prepare", "--no-offline", "--json")
        # No image for ppc64le can be made from this base, and that is said.
        assert prepared.code == 3, prepared
        assert [f["message"].partition(":")[0] for f in prepared.json["findings"]] == [
            "debian-12-ppc64le-eb5.4.1"
        ]
        assert web.requests == ["/tool-x86_64.tar", "/tool-ppc64le.tar"]

    (project.folder / "mirror").rename(project.folder / "gone")
    result = matrix(
        project, *arguments[:1], f"--git-mirror={project.folder}/mirror", *arguments[2:], "--out=out"
    )

    assert result.code == 0, result
    assert "fetched last" in result.stderr
    assert (
        json.loads((project.folder / "out" / ONE / "report.json").read_text())["changes"][0]["commit"] == head
    )
