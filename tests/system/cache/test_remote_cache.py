import uuid

import pytest

from tests.support import remotes, testbed
from tests.support.processes import wait_until
from tests.support.projects import Project
from tests.support.rigs import Rig


def origins(result):
    return {build["easyconfig"]: build["origin"] for build in result.report["builds"]}


def messages(result, kind):
    return [finding["message"] for finding in result.report["findings"] if finding["kind"] == kind]


def test_a_new_host_takes_the_image_and_the_entries_from_a_registry(project):
    """Each build of a site's recipe gives other keys, so only the very image of the first host can hit."""
    project.write("Dockerfile", f"FROM {project.rig.image()['reference']}\nENV SITE={uuid.uuid4().hex}\n")
    project.software("lib", install='ln "$PREFIX/done" "$PREFIX/twin"')
    project.software("app", build='cat "$EBROOTLIB/twin"; exit 1', dependencies=[("lib", "1.0")])
    remotes.key_pair(project.folder / "key")
    with remotes.registry(project.folder / ".registry", "password") as address:
        project.write("login/config.json", remotes.login(address))
        url, login = f"oci://{address}/site/cache", {"DOCKER_CONFIG": str(project.folder / "login")}
        shared, given = ["--recipe=Dockerfile", "--remote-cache", url], {"system": None, "env": login}

        first = project.build("app-1.0.eb", *shared, "--push", "--sign-key=key", **given).assert_status(
            "failed"
        )
        testbed.run("docker", "--host", testbed.DOCKER_HOST, "rmi", first.report["image"]["reference"])
        other = project.on_a_new_host()
        plan = other.plan("app-1.0.eb", *shared, "--trust=key.pub", **given)
        second = other.reproduce(
            first.directory / "report.md", "app-1.0.eb", *shared, "--trust=key.pub", **given
        )
        testbed.run("docker", "--host", testbed.DOCKER_HOST, "rmi", second.report["image"]["reference"])

    lib = plan.json["builds"][0]
    assert (lib["cached"], lib["origin"], lib["download_bytes"] > 0) == (True, url, True), plan
    assert "Pulling the image" in plan.stderr and "Building the" not in plan.stderr
    assert origins(second) == {"lib-1.0.eb": url, "app-1.0.eb": None}, second
    assert second.build("lib")["cache_key"] == first.build("lib")["cache_key"]
    assert second.report["image"]["reference"] != first.report["image"]["reference"]
    assert second.json["verdict"] == "same-failure"
    assert "lib 1.0" in second.read("logs/app-1.0.log")
    assert other.ebrig("cache", "verify").code == 0

    # The report alone brings in no remote cache.
    advised = other.ebrig("reproduce", first.directory, "--dry-run", "--json").json
    assert "--remote-cache" not in advised["command"] and "--trust" not in advised["command"]
    assert [url in each["advice"] for each in advised["known"] if each["kind"] == "remote-cache"] == [True]


def test_a_damaged_entry_costs_a_build_and_licensed_software_stays_at_home(project):
    project.easyconfig("lib")
    project.easyconfig("vendor", license_server="licences.example")
    remotes.key_pair(project.folder / "key")
    given = ["lib-1.0.eb", "vendor-1.0.eb", "--reuse", "--image", project.rig.image()["reference"]]
    pushing = ["--remote-cache=remote", "--sign-key=key"]

    first = project.build(*given, *pushing, "--push", system=None).assert_status("success")
    assert messages(first, "licence") == ["vendor may not be free to redistribute, and was not pushed."]
    assert not list(project.folder.glob("remote/statements/vendor*"))
    for path in project.folder.glob("remote/archives/*"):
        path.write_bytes(path.read_bytes()[::-1])  # of the same size, or a push would notice
    named = project.ebrig("cache", "push", first.directory, *pushing, "--push-licensed=vendor", "--json").json
    assert [len(named["pushed"]), len(named["already_there"])] == [1, 1]

    second = project.on_a_new_host().build(*given, *pushing, "--push", system=None).assert_status("success")
    assert second.statuses == {"lib-1.0.eb": "built", "vendor-1.0.eb": "cached"}
    assert messages(second, "remote-cache")[0].endswith("its archive is damaged.")

    # The second host has replaced what was damaged. A push that fails changes no verdict.
    blocked = ["--remote-cache=./key.pub/below", *pushing, "--push"]
    third = project.on_a_new_host().build(*given, *blocked, system=None).assert_status("success")
    assert set(origins(third).values()) == {str(project.folder / "remote")}
    assert messages(third, "push-failed")


@pytest.mark.slow
@pytest.mark.parametrize("builder", ["docker", "apptainer"])
def test_apptainer_on_a_new_host_takes_any_engines_images_and_entries(folder, builder):
    project = Project(folder, Rig(builder))
    project.software("lib", osdependencies=["bc"], build="echo 1 | bc")
    app = project.software("app", dependencies=[("lib", "1.0")], build="echo 1 | bc")
    remote = ["--remote-cache=remote", "--trust=any"]
    project.build(app, *remote, "--push").assert_status("success")
    other = project.on_a_new_host(Rig("apptainer"))
    (other.rig.cache / "images").unlink()

    result = other.build(app, *remote).assert_status("success")

    assert origins(result)["lib-1.0.eb"] == str(folder / "remote")
    assert "Building the" not in result.stderr


def test_what_is_built_on_an_entry_that_only_trust_any_let_through_is_never_signed(project):
    project.software("lib")
    app = project.software("app", dependencies=[("lib", "1.0")])
    other = project.software("other")
    remotes.key_pair(project.folder / "key")
    given = ["--remote-cache=remote", "--trust=any", "--push", "--image", project.rig.image()["reference"]]
    project.build("lib-1.0.eb", *given, system=None).assert_status("success")

    result = project.on_a_new_host().build(app, other, *given, "--sign-key=key", system=None)

    result.assert_status("success")
    [refusal] = messages(result, "push-failed")
    assert "app-1.0.eb" in refusal and "a dependency was pulled under --trust any" in refusal
    assert {path.name.partition("-")[0] for path in project.folder.glob("remote/statements/*-1.0-*")} == {
        "lib",
        "other",
    }


@pytest.mark.slow
def test_podman_on_a_new_host_pulls_no_image_in_which_it_builds_nothing(project):
    project.software("lib", osdependencies=["bc"], build="echo 1 | bc")
    given = ["lib-1.0.eb", project.easyconfig("other"), "--reuse", "--remote-cache=remote", "--trust=any"]
    first = project.build(*given, "--push").assert_status("success")

    second = project.on_a_new_host(Rig("podman-rootless")).build(*given).assert_status("success")

    assert set(origins(second).values()) == {str(project.folder / "remote")}
    assert second.stderr.count("Pulling the image") <= 1 and "Building the" not in second.stderr
    assert second.report["image"]["packages"] == first.report["image"]["packages"]


@pytest.mark.slow
def test_a_job_that_is_killed_has_pushed_what_it_finished_and_a_matrix_reuses_that(project):
    project.easyconfig("lib")
    app = project.software("app", build="sleep 600", dependencies=[("lib", "1.0")])
    given = ["--remote-cache=remote", "--trust=any", "--image", project.rig.image()["reference"]]

    with project.building(app, app, *given, "--push", step="build", system=None) as process:
        wait_until(lambda: list(project.folder.glob("remote/statements/lib-*")))
        process.kill()
    merged = (
        project.on_a_new_host().ebrig("matrix", "lib-1.0.eb", "--reuse", "--offline", *given, "--json").json
    )

    [cell] = merged["cells"]
    assert (cell["status"], [build["status"] for build in cell["builds"]]) == ("success", ["cached"])
