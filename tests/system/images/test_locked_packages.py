"""Images with the package versions of a lock, from repositories on the loopback interface."""

import http.server
import io
import json
import re
import shutil
import uuid
from contextlib import ExitStack, suppress
from pathlib import Path

import docker
import pytest

from ebrig.core.lock import LockedImage
from ebrig.core.log import Log
from ebrig.core.masking import Secrets
from ebrig.core.process import Watchdog
from ebrig.core.progress import Progress
from ebrig.core.request import Options
from ebrig.images import commands, rootfs
from ebrig.images.catalog import Catalogue
from ebrig.images.locking import locked
from ebrig.images.pinned import PinnedRecipe
from ebrig.images.recipe import Recipe
from tests.support import remotes, testbed
from tests.support.projects import archive
from tests.system.images import test_recipe_tools
from tests.system.images.test_recipe_tools import install  # noqa: F401

SNAPSHOT = "archive/debian/20200101T000000Z"
# Each package's version, and what it depends on.
OLD = [("tiny", "1:1~a", "tiny-lib (= 1:1~a)"), ("tiny-lib", "1:1~a", ""), ("in-base", "1", "")]
OLD += [("asked", "1", "asked-lib (= 1)"), ("asked-lib", "1", "")]
NEW = [("tiny", "1:2", "tiny-lib (= 1:2), novel"), ("tiny-lib", "1:2", ""), ("in-base", "2", "")]
NEW += [("novel", "2", ""), ("stray", "2", "stray-lib"), ("stray-lib", "2", "")]
NEW += [("asked", "2", "asked-lib (= 2), novel"), ("asked-lib", "2", "")]
OURS = {name for name, _, _ in NEW}


class Site:
    """A system of its own, whose base has all that the recipe installs, and one archive."""

    def __init__(self, project, web):
        self.project, self.web, self.name = project, web, f"site-{uuid.uuid4().hex[:8]}"
        self.client, self.base = docker.DockerClient(testbed.DOCKER_HOST), f"localhost/{self.name}:1"
        project.write("ebrig.toml", f'[systems.{self.name}]\nextends = "debian-12"\npackages = ["tiny"]\n')
        shutil.copy(Path(__file__).with_name("with_pins.py"), project.folder)

    def publish(self, packages, place="debian", release=""):
        archive = self.project.folder / "www" / place
        shutil.rmtree(archive, ignore_errors=True)
        (index := archive / "dists/bookworm/main/binary-amd64").mkdir(parents=True)
        entries = []
        for name, version, depends in packages:
            control = (
                f"Package: {name}\nVersion: {version}\nArchitecture: all\nMaintainer: -\nDescription: -\n"
            )
            control += f"Depends: {depends}\n" * bool(depends)
            tree = self.project.write("deb/DEBIAN/control", control).parents[1]
            deb = archive / f"{len(entries)}.deb"
            testbed.run("dpkg-deb", "--build", tree, deb)
            entries.append(
                f"{control}Filename: {deb.name}\nSize: {deb.stat().st_size}\nSHA256: {_sum(deb)}\n"
            )
        (listing := index / "Packages").write_text("\n".join(entries))
        release += (
            "Suite: bookworm\nDate: Wed, 01 Jan 2020 00:00:00 UTC\nComponents: main\nArchitectures: amd64\n"
        )
        release += f"SHA256:\n {_sum(listing)} {listing.stat().st_size} main/binary-amd64/Packages\n"
        (archive / "dists/bookworm/Release").write_text(release)

    def snapshot(self):
        self.publish(OLD, SNAPSHOT, "Valid-Until: Wed, 08 Jan 2020 00:00:00 UTC\n")
        return [f"{self.web.url}/{SNAPSHOT}"]

    def make_base(self, *packages):
        source = f"deb [trusted=yes] {self.web.url}/debian bookworm main"
        text = f"FROM {self.project.rig.image()['reference']}\nRUN echo '{source}' > /etc/apt/sources.list"
        text += f" && apt-get update && apt-get install --yes {' '.join(packages)}"
        self.client.images.build(
            fileobj=io.BytesIO(text.encode()), tag=self.base, network_mode="host", rm=True
        )

    def run(self, *easyconfigs, lock=None, os_packages=None, **options):
        options = {"os": self.name, "base_image": self.base, "offline": True} | options
        pins = {"image": lock, "os_packages": os_packages or {}}
        task = json.dumps({"easyconfigs": easyconfigs, "pins": pins, "options": options})
        rig = self.project.rig
        rig.give(self.project.folder)
        result = rig.run(rig.program.with_name("python"), "with_pins.py", task, cwd=self.project.folder)
        assert result.code == 0, result
        return result.json

    def prune(self, *more):
        return self.project.ebrig("image", "prune", "--os", self.name, "--json", *more).json["removed"]

    def forget_images(self):
        self.prune("--all", "--yes")


def _sum(path):
    return testbed.run("sha256sum", path).split()[0]


def _ours(packages):
    return {name: version for name, version in packages.items() if name in OURS}


def _keys(result):
    return [
        (build["status"], build["cache_key"])
        for build in result["report"]["builds"]
        if not build["requested"]
    ]


@pytest.fixture
def site(project, web):
    yield (site := Site(project, web))
    site.forget_images()
    with suppress(docker.errors.APIError):
        site.client.images.remove(site.base)


@pytest.mark.slow
def test_a_snapshot_mends_an_inexact_image_and_ordinary_builds_keep_theirs(site):
    site.publish(NEW)
    site.make_base("in-base", "stray")
    current = site.run()
    others = {name: version for name, version in current["lock"]["packages"].items() if name not in OURS}
    lock = current["lock"] | {"packages": others | {name: version for name, version, _ in OLD[:3]}}

    inexact = site.run(lock=lock)
    assert _ours(inexact["lock"]["packages"]) == {
        "tiny": "1:2",
        "tiny-lib": "1:2",
        "in-base": "2",
        "novel": "2",
    }
    assert site.run(lock=lock) == inexact

    exact = site.run(lock=lock, mirror=site.snapshot())
    assert exact["lock"] == lock
    assert site.run(lock=lock) == exact
    assert site.run() == site.run(lock=current["lock"]) == current
    assert site.prune() == [inexact["reference"]]


@pytest.mark.slow
def test_a_version_that_is_gone_costs_no_other_package_its_own(site):
    site.publish(NEW)
    site.make_base("in-base")
    current = site.run()["lock"]
    site.publish(NEW + OLD)
    wanted = {"tiny": "1:1~a", "tiny-lib": "1:0", "in-base": "1", "asked": "1", "asked-lib": "1", "gone": "1"}

    packages = site.run(lock=current | {"packages": current["packages"] | wanted})["lock"]["packages"]

    assert {"in-base": "1", "asked": "1", "asked-lib": "1"}.items() <= packages.items()
    assert ("tiny" in packages, "gone" in packages) == (True, False)


@pytest.mark.slow
def test_the_original_keys_come_from_the_engine_a_remote_cache_or_a_snapshot(site):
    project = site.project
    project.easyconfig("lib", osdependencies=["asked"])
    app = project.easyconfig("app", dependencies=[("lib", "1.0")])
    (project.folder / "remote").mkdir()
    remote = {"remote_cache": [str(project.folder / "remote")], "trust": ["any"]}
    site.publish(OLD)
    site.make_base("in-base")
    first = site.run(app, push=True, **remote)
    pins = {"lock": first["lock"], "os_packages": {"asked": "1", "asked-lib": "1"}}
    [(_, key)] = _keys(first)
    site.forget_images()
    site.publish(NEW)
    newer = site.run(app, push=True, own_image=True, **remote)
    assert _keys(newer) != [("built", key)]

    pulled = site.run(app, push=True, **pins, **remote)
    assert (pulled["digest"], _keys(pulled)) == (first["digest"], [("cached", key)])
    assert _keys(site.run(app, **pins)) == [("cached", key)]

    site.client.images.remove(pulled["report"]["image"]["derived"])
    derived_again = site.run(app, mirror=site.snapshot(), **pins)
    assert (derived_again["digest"], _keys(derived_again)) == (first["digest"], [("cached", key)])

    site.forget_images()
    built = site.run(app, mirror=site.snapshot(), push=True, own_image=True, **pins, **remote)
    assert (built["digest"] != first["digest"], built["lock"]) == (True, first["lock"])
    assert _keys(built) == [("cached", key)]
    assert site.run(**remote)["digest"] == newer["digest"]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["rocky-9", "centos-7", "opensuse-leap-15"])
@pytest.mark.parametrize("gone", [{}, {"xz": "0.1-1"}])
def test_rpm_systems_go_back_to_the_locked_versions(install, monkeypatch, web, name, gone):  # noqa: F811
    """The ordinary recipe runs first, with a second repository, so that there is something to undo."""
    newest, older = {"rocky-9": ("9.7", "8.10"), "centos-7": ("7.9", "7.7")}.get(name, ("45", "9.7"))
    versions = {
        "gcc": f"{newest}-1",
        "make": f"{older}-1",
        "tar": f"0:{older}-1",
        "bzip2": f"{older}-1",
    } | gone
    repository = f"printf '[old]\\nname=old\\nbaseurl={web.url}/pool/{older}\\ngpgcheck=0\\n'"
    add_it = f"{repository} | tee /etc/zypp/repos.d/old.repo > /etc/yum.repos.d/old.repo;\n"

    def recipe(name, arch, **options):
        system, options = Catalogue().get(name), Options(**options)
        plain = Recipe(system, arch, options)
        lock = LockedImage(made_from="catalogue", base=system.base_image, packages=versions)
        pinned = PinnedRecipe(plain, options, lock).scripts[1].replace("lines() {", add_it + "lines() {")
        plain.scripts[1] += "rpm --erase bzip2;\n" + pinned
        return plain

    monkeypatch.setattr(test_recipe_tools, "recipe", recipe)
    code, output, installed = install(name, "x86_64")

    installed.pop("gpg-pubkey", None)
    expected = {"gcc": newest, "make": older, "tar": older, "bzip2": older}
    assert code == 0, output
    assert (expected | {"xz": newest}).items() <= installed.items() if gone else installed == expected, output


@pytest.mark.slow
def test_a_bootstrapped_base_takes_a_snapshot_and_keeps_it_to_itself(site):
    """The snapshot is the host's own mirror, at an address like a snapshot's."""
    mirror, asked = rootfs.host_mirror("debian"), []

    class Snapshot(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            self.send_response(302)
            self.send_header(
                "Location", mirror + re.sub(r"^/archive/debian(-security)?/\w+", r"\1", self.path)
            )
            self.send_header("Content-Length", "0")
            self.end_headers()

    site.project.write("ebrig.toml", f'[systems.{site.name}]\nextends = "debian-12"\n')
    lock = site.run(os="debian-12", base_image=str(testbed.root_filesystem("debian-12")))["lock"]
    with remotes.serving(Snapshot) as address:
        built = site.run(lock=lock, base_image=None, bootstrap=True, mirror=[f"http://{address}/{SNAPSHOT}"])

    assert built["lock"] == lock | {"made_from": "bootstrap", "base": "--bootstrap", "base_digest": None}
    assert any("debian-security/20200101T000000Z/dists/bookworm-security/" in path for path in asked)
    base = site.client.images.get(built["reference"]).labels["ebrig.base-reference"]
    assert base.startswith("localhost/ebrig/bootstrap:bookworm-x86_64-")


@pytest.mark.parametrize("engine", ["docker", "podman"])
def test_the_catalogues_base_is_pulled_by_its_digest_or_else_by_its_tag(folder, monkeypatch, engine):
    name, client = f"site-{uuid.uuid4().hex[:8]}", docker.DockerClient(testbed.DOCKER_HOST)
    options = Options(engine=engine, cache_dir=folder / "cache")

    def push(text):
        client.api.import_image_from_data(archive({"file": name + text}), repository, "1")
        pushed = client.images.push(repository, "1")
        client.images.remove(f"{repository}:1")
        return re.findall(r"sha256:[0-9a-f]{64}", pushed)[-1]

    def lock_of(lock=None):
        plain = Recipe(system, "x86_64", options)
        source = PinnedRecipe(plain, options, lock) if lock else plain
        for each in filter(None, [source, source.fallback]):
            each.scripts = []  # the base has no shell
        with Log(folder / "log", Secrets()) as log:
            image = commands.ensure(held, source, options, log, Progress(), Watchdog())
        cleaning.callback(held.remove, image)
        return locked(plain, image, {"gcc": "1"}).base_digest, image.labels["ebrig.base-content"]

    with remotes.registry(folder / "registry") as address, ExitStack() as cleaning:
        (folder / "registries").write_text(f'[[registry]]\nlocation = "{address}"\ninsecure = true\n')
        (folder / "storage").write_text(
            f'[storage]\ndriver = "vfs"\ngraphroot = "{folder}/podman"\nrunroot = "{folder}/run"\n'
        )
        monkeypatch.setenv("CONTAINERS_REGISTRIES_CONF", str(folder / "registries"))
        monkeypatch.setenv("CONTAINERS_STORAGE_CONF", str(folder / "storage"))
        monkeypatch.setenv("DOCKER_HOST", testbed.DOCKER_HOST)
        held, repository = commands.connect(options), f"{address}/base"
        system = Catalogue().get("debian-12").model_copy(update={"id": name, "base_image": f"{repository}:1"})
        old, new = push("old"), push("new")
        lock = LockedImage(made_from="catalogue", base=system.base_image, base_digest=old)

        assert lock_of(lock)[0] == old
        assert (current := lock_of())[0] == new
        assert lock_of(lock.replace(base_digest="sha256:" + "0" * 64)) == current
        assert lock_of(lock.replace(base_digest=new)) == current


@pytest.mark.slow
def test_slurm_jobs_take_the_held_image_though_its_recipe_is_another(cluster_project, start_slurm, web):
    start_slurm()
    site, app = Site(cluster_project, web), cluster_project.easyconfig("app")
    options = {"os": "debian-12", "base_image": str(testbed.root_filesystem("debian-12"))}
    first = site.run(**options)

    again = site.run(app, lock=first["lock"], mirror=[f"{web.url}/{SNAPSHOT}"], executor="slurm", **options)

    assert (again["report"]["status"], again["digest"], web.requests) == ("success", first["digest"], [])
    assert any(Path(again["report"]["run"]["directory"], "logs/slurm").iterdir())
