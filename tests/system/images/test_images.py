"""Making, reusing and removing images."""

import json
import shutil

import docker
import pytest
from testcontainers.core.config import testcontainers_config
from testcontainers.core.container import DockerContainer

from tests.support import testbed
from tests.support.rigs import Rig


@pytest.fixture
def look_inside(monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", testbed.DOCKER_HOST)
    monkeypatch.setattr(testcontainers_config, "ryuk_disabled", True)  # it would be pulled

    def look(reference, script):
        with DockerContainer(reference, command="sleep 60", network_mode="none", init=True) as container:
            code, output = container.exec(["sh", "-ec", script])
        assert code == 0, output
        return output.decode()

    return look


@pytest.mark.parametrize(
    ("system", "glibc", "modules"),
    [
        ("debian-11", "2.31", "environment-modules"),
        ("debian-12", "2.36", "lmod"),
        pytest.param("debian-13", "2.41", "lmod", marks=pytest.mark.slow),
    ],
)
def test_an_image_holds_the_os_and_its_tools_but_no_easybuild(project, look_inside, system, glibc, modules):
    script = f"""
        getconf GNU_LIBC_VERSION
        dpkg --status {modules} libssl-dev libibverbs-dev > /dev/null
        command -v gcc g++ make patch > /dev/null
        python3 -c 'import importlib.util as u; print(u.find_spec("easybuild"))'
    """
    assert look_inside(project.rig.image(system)["reference"], script).split() == ["glibc", glibc, "None"]


def test_an_image_is_built_once(any_project):
    rig = any_project.rig
    first = rig.image()
    moved = shutil.copy(first["base"], any_project.folder / "same bytes.tar")

    again = rig.ebrig("image", "build", "--os", "debian-12", "--base-image", moved, "--json")

    assert (json.loads(again.stdout), again.stderr) == (first, "")
    assert first in json.loads(rig.ebrig("image", "list", "--json").stdout)
    assert first["reference"] in rig.ebrig("image", "list").stdout


def test_a_base_of_another_release_is_an_error_that_says_so(some_project):
    app = some_project.software("app")

    result = some_project.build(app, "--base-image", testbed.root_filesystem("debian-11"))

    result.assert_status("error")
    assert "the base image is debian-11, not debian-12" in result.cause["message"]
    assert result.statuses == {"app-1.0.eb": "skipped"}
    assert "<error" in result.read("junit.xml")


@pytest.mark.slow
def test_a_changed_recipe_or_base_is_rebuilt_and_prune_removes_the_old(project, look_inside):
    rig, client = project.rig, docker.DockerClient(testbed.DOCKER_HOST)
    shared = rig.image("debian-13")
    base = f"localhost/site/base:{project.folder.name.lower().strip('_')}"

    def make_base(note):
        # On top of a finished image, so that there is little left to install.
        container = client.containers.create(shared["reference"], "true")
        container.commit(*base.split(":"), changes=[f"ENV NOTE={note}"])
        container.remove()

    def build(*options):
        result = rig.ebrig("image", "build", "--os", "debian-13", "--base-image", base, *options)
        assert result.code == 0, result
        assert "Pulling" not in result.stderr
        return result.stdout.strip()

    make_base("first")
    first = build()
    assert build() == first
    with_package = build("--packages", "bc")
    make_base("second")
    on_new_base = build()

    assert len({first, with_package, on_new_base}) == 3
    assert look_inside(with_package, "echo 6*7 | bc") == "42\n"
    assert look_inside(on_new_base, "echo $NOTE") == "second\n"
    removed = json.loads(rig.ebrig("image", "prune", "--os", "debian-13", "--json").stdout)["removed"]
    assert {first, with_package} <= set(removed)
    listed = [image["reference"] for image in json.loads(rig.ebrig("image", "list", "--json").stdout)]
    assert {on_new_base, shared["reference"]} <= set(listed) - set(removed)
    unasked = rig.ebrig("image", "prune", "--all")
    assert (unasked.code, "--yes" in unasked.stderr) == (2, True)
    client.images.remove(on_new_base)
    client.images.remove(base)


def test_a_base_that_cannot_be_pulled_is_an_error(project):
    result = project.build(project.software("app"), "--base-image", "127.0.0.1:9/absent:1")

    result.assert_status("error")
    assert "could not pull 127.0.0.1:9/absent:1" in result.cause["message"]
    assert "--bootstrap" in result.cause["advice"]


def test_an_apptainer_image_belongs_to_the_caller(cluster_project):
    rig = cluster_project.rig
    name = rig.image()["reference"].replace("/", "_").replace(":", "_")

    foreign = testbed.run(
        "find", rig.cache / "images" / name, "!", "-uid", rig.uid, "-o", "!", "-gid", rig.gid
    )

    assert foreign == ""


@pytest.mark.slow
def test_a_sif_is_packed_run_and_pruned(cluster_project):
    rig, cache = cluster_project.rig, cluster_project.folder / "cache"
    options = ["--cache-dir", cache, "--apptainer-format", "sif"]

    cluster_project.build(cluster_project.software("app"), *options).assert_status("success")

    [sif] = cache.glob("images/*debian-12*/content")
    with sif.open("rb") as file:
        start = file.read(1 << 20)
    assert b"SIF_MAGIC" in start[:64]
    assert start[start.index(b"hsqs") + 98] == 4  # gzip's level, which follows the superblock of squashfs
    assert rig.ebrig("image", "prune", "--all", "--yes", "--cache-dir", cache).code == 0
    assert list(cache.glob("images/*/content")) == []


def test_an_image_is_saved_loaded_into_another_cache_and_pruned_there(cluster_project):
    project, base = (
        cluster_project,
        ["--os", "debian-12", "--base-image", testbed.root_filesystem("debian-12")],
    )
    elsewhere = ["--cache-dir", project.folder / "elsewhere", "--json"]
    project.rig.give(project.folder)
    assert Rig("docker").ebrig("image", "save", *base, "-o", project.folder / "saved").code == 0

    assert project.ebrig("image", "load", "saved", *elsewhere).code == 0

    [listed] = project.ebrig("image", "list", *elsewhere).json
    assert project.ebrig("image", "prune", "--all", "--yes", *elsewhere).json["removed"] == [
        listed["reference"]
    ]
    assert project.ebrig("image", "list", *elsewhere).json == []
