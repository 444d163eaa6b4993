"""What a lock says of an image, and what its pins do to a recipe."""

import subprocess
from datetime import UTC, datetime
from types import SimpleNamespace

import pytest

from ebrig.builds.actions.factory import image_identity
from ebrig.core.container import Image
from ebrig.core.lock import LockedImage, Pins
from ebrig.core.request import BuildRequest, Options
from ebrig.images import inventory
from ebrig.images.base import named_base
from ebrig.images.catalog import Catalogue
from ebrig.images.locking import locked
from ebrig.images.pinned import PinnedDerived, with_pins
from ebrig.images.recipe import Recipe
from ebrig.images.source import ReadyImage
from ebrig.jobs.job import Job

DIGEST = "sha256:" + "a" * 64
DEBIAN = "docker.io/library/debian"
SNAPSHOT = "http://127.0.0.1:9/archive/debian/20200101T000000Z"
LOCK = LockedImage(made_from="catalogue", base=f"{DEBIAN}:12", base_digest=DIGEST, packages={"gcc": "4:12"})


def recipe(lock=None, system="debian-12", **options):
    options = Options(**options)
    return with_pins(Recipe(Catalogue().get(system), "x86_64", options), options, Pins(image=lock))


def image(**labels):
    named = {getattr(inventory, name.upper()): value for name, value in labels.items()}
    return Image("localhost/ebrig/a:1", "sha256:1", named, datetime.now(UTC), 0)


@pytest.mark.parametrize(
    ("base", "described"),
    [
        (f"{DEBIAN}:12", ("catalogue", f"{DEBIAN}:12")),
        ("--bootstrap", ("bootstrap", "--bootstrap")),
        ("/home/me/root.tar", ("base_image", "root.tar")),
        ("docker-archive:/home/me/saved.tar", ("base_image", "saved.tar")),
    ],
)
def test_a_lock_names_the_base_that_the_image_really_has_without_its_folder(base, described):
    lock = locked(recipe(), image(base=base, base_digest=DIGEST), {"b": "1", "a": "2"})

    assert (lock.made_from, lock.base, lock.base_digest) == (*described, DIGEST)
    assert list(lock.packages) == ["a", "b"]


@pytest.mark.parametrize("system", ["debian-12", "centos-7", "rocky-9", "opensuse-leap-15"])
def test_only_names_and_versions_reach_the_recipe(system):
    odd = {"a;reboot": "1", "b": "1 $(reboot)", "-reboot": "1", "c": "1\nRUN reboot", "d": "{{ reboot }}"}
    source = recipe(LOCK.replace(packages=odd | {"g++": "1.0~rc+b1"}), system)

    for text in map(source.render, ["docker", "apptainer"]):
        assert ("g++=1.0~rc+b1" in text, "reboot" in text) == (True, False)
    on_one_line = source.scripts[1].replace(" \\\n", "\n").replace("\n", " ")
    assert subprocess.run(["sh", "-n", "-c", on_one_line]).returncode == 0


@pytest.mark.parametrize(
    ("changes", "options", "base"),
    [
        ({}, {}, f"{DEBIAN}@{DIGEST}"),
        ({"base": "other.example/debian:12"}, {}, f"{DEBIAN}:12"),
        ({"base_digest": f"{DIGEST}\nRUN reboot"}, {}, f"{DEBIAN}:12"),
        ({}, {"base_image": f"{DEBIAN}:bookworm"}, f"{DEBIAN}:bookworm"),
    ],
)
def test_a_lock_chooses_only_among_the_states_of_the_catalogues_base(changes, options, base):
    assert [each.reference for each in recipe(LOCK.replace(**changes), **options).bases] == [base]


def test_an_image_on_another_base_does_not_serve():
    assert recipe(LOCK).admits(image(base_digest=DIGEST).labels)
    assert recipe(LOCK).admits(image().labels)
    assert not recipe(LOCK).admits(image(base_digest="sha256:b").labels)
    assert not recipe(LOCK, base_image="mine:1").admits(image(base_reference=f"{DEBIAN}:12").labels)


def test_pins_leave_a_ready_image_alone():
    source = ReadyImage(named_base("mine:1"), "x86_64")

    assert with_pins(source, Options(), Pins(image=LOCK)) is source


def test_only_the_locked_packages_give_the_original_identity():
    original, built = recipe(), image(base_content="same")
    pinned = recipe(LOCK.replace(recipe_sha256=original.digest()), mirror=[SNAPSHOT])

    assert image_identity(pinned, built, LOCK.packages) == image_identity(original, built, LOCK.packages)
    assert image_identity(pinned, built, {"gcc": "5"}) != image_identity(original, built, {"gcc": "5"})


def test_a_derived_image_needs_only_its_own_share_of_the_locked_packages():
    engine, added = SimpleNamespace(file_of=lambda _: None), {"a": "1", "b": "1", "gcc": "5"}
    derived = PinnedDerived(recipe(LOCK), image(), engine, [["a"]], LOCK.packages, added)

    assert derived.is_met_by(LOCK.packages | {"a": "1"})
    for more in ({}, {"a": "2"}, {"a": "1", "c": "1"}):
        assert not derived.is_met_by(LOCK.packages | more)


def test_a_pinned_image_supersedes_no_ordinary_one():
    images = [image(os="a", pins="1"), image(os="a"), older := image(os="a", pins="1")]

    assert inventory.superseded(images) == [older]


def test_a_job_has_the_pins_of_its_request():
    job = Job(name="a", request=BuildRequest(easyconfigs=(), pins=(pins := Pins(image=LOCK))))

    assert Job.model_validate_json(job.model_dump_json()).request.pins == pins


def test_a_snapshot_brings_its_security_archive_and_its_own_bootstrapped_base():
    source = recipe(mirror=[SNAPSHOT], bootstrap=True)

    assert "/archive/debian-security/20200101T000000Z" in source.render("docker")
    assert source.bases[0].reference != recipe(bootstrap=True).bases[0].reference


def test_a_mirror_may_be_the_folder_of_a_minor_release_in_a_vault():
    text = recipe(system="almalinux-9", mirror=["http://127.0.0.1:9/vault/9.3/"]).render("docker")

    assert "baseurl=http://127.0.0.1:9/vault/9.3/BaseOS/x86_64/os/" in text
    assert "9.3/RPM-GPG-KEY" not in text
