"""What would stop a build is known before any has started."""

import os
import re

import pytest

from tests.support.cases import CASES, needs_cases


def blockers(result):
    return {each["easyconfig"]: each for each in result.json["findings"] if each["easyconfig"]}


def test_every_blocker_is_named_at_once_and_stops_only_what_needs_it(project, each_release):
    by_hand = {"sources": ["licensed.tar"], "download_instructions": "Register with the vendor."}
    asking = "from easybuild.easyblocks.generic.bundle import Bundle\nclass EB_eula(Bundle):\n"
    project.write("eula.py", asking + "    def configure_step(self):\n        self.check_accepted_eula()\n")
    project.software("lib", patches=["absent.patch"])
    expected = {
        "lib-1.0.eb": "the patch absent.patch is missing",
        project.software("manual", **by_hand): "needs a manual download",
        project.software("remote", sources=["far.tar"], source_urls=["http://127.0.0.1:9"]): "--offline",
        project.easyconfig("eula", easyblock="EB_eula"): "(EULA)",
    }
    app, fine = project.software("app", dependencies=[("lib", "1.0")]), project.software("fine")
    arguments = [
        app,
        *list(expected)[1:],
        fine,
        "--easybuild",
        each_release,
        "--",
        "--include-easyblocks=eula.py",
    ]

    planned, built = project.plan(*arguments), project.build(*arguments).assert_status("failed")

    assert (planned.code, len(planned.json["builds"]), set(blockers(planned))) == (1, 6, set(expected))
    assert all(text in blockers(planned)[name]["message"] for name, text in expected.items())
    assert "Register with the vendor." in blockers(planned)["manual-1.0.eb"]["evidence"]
    assert built.statuses == dict.fromkeys(expected, "failed") | {app: "skipped", fine: "built"}
    assert "eula-1.0.eb" not in blockers(project.plan(*arguments, "--accept-eula-for=eula"))


def test_an_easyconfig_of_another_release_names_one_that_has_it(project):
    result = project.plan("PyTorch-1.9.0-foss-2020b.eb")

    assert result.code == 1
    assert "--easybuild 5.1.0 or 4.9.4" in result.json["findings"][0]["advice"]


def test_mkl_is_a_blocker_on_power(project):
    if os.path.exists("/proc/sys/fs/binfmt_misc/qemu-ppc64le"):
        pytest.skip("This host emulates POWER, so the plan would need an image of it.")
    project.software("imkl", "2099")
    app = project.software("app", dependencies=[("imkl", "2099")])

    assert project.plan(app).code == 0
    result = project.plan(app, "--arch", "ppc64le")

    assert (result.code, blockers(result)["imkl-2099.eb"]["kind"]) == (1, "architecture")


@pytest.mark.slow
def test_gcccore_15_is_a_blocker_where_the_systems_gcc_is_too_old(project):
    """A script stands in for the GCC of CentOS 7."""
    image = project.rig.image()["reference"]
    old_gcc = "printf '#!/bin/sh\\necho 4.8.5\\n' > /usr/local/bin/gcc; chmod +x /usr/local/bin/gcc"
    recipe = project.write("old/Dockerfile", f"FROM {image}\nRUN {old_gcc}\n")
    compilers = [project.software("GCCcore", version) for version in ("14.9.0", "15.9.0")]

    result = project.plan(*compilers, "--recipe", recipe, "--network=host", system=None)

    assert {name: each["kind"] for name, each in blockers(result).items()} == {
        compilers[1]: "toolchain-too-old"
    }


def test_cuda_with_no_gpu_is_only_a_warning(project):
    project.software("CUDA", "12.9.9")

    # Another test may have put its stand-in for a GPU on this host.
    result = project.plan(project.software("app", dependencies=[("CUDA", "12.9.9")]), "--gpus=none")

    assert (result.code, [each["kind"] for each in result.json["findings"]]) == (0, ["no-gpu"])


@pytest.mark.parametrize("name", ["project", pytest.param("cluster_project", marks=pytest.mark.slow)])
def test_os_dependencies_go_into_a_derived_image_for_those_that_need_them(request, name):
    project = request.getfixturevalue(name)
    project.software("plain", test="! test -e /usr/include/utlist.h")
    project.software("lib", osdependencies=[("uthash-devel", "uthash-dev")], test="ls /usr/include/utlist.h")
    project.software("sibling", osdependencies=["libstb-dev"], test="! test -e /usr/include/utlist.h")
    needs = [("plain", "1.0"), ("lib", "1.0")]
    app = project.software(
        "app", dependencies=needs, test="ls /usr/include/utlist.h; ! test -e /usr/include/stb"
    )
    project.build("plain-1.0.eb").assert_status("success")

    result = project.build(app, "sibling-1.0.eb").assert_status("success")
    alone = project.plan(app).json

    assert list(result.statuses.values()) == ["cached", "built", "built", "built"]
    assert {"uthash-dev", "libstb-dev"} <= result.report["image"]["packages"].keys()
    assert len({build["derived_image"] for build in result.report["builds"]}) == 3
    assert [build["cached"] for build in alone["builds"]] == [True, True, False]


def test_pytorch_is_planned_whole_or_its_real_obstacle_is_named(project):
    name = "PyTorch-1.10.0-fosscuda-2020b.eb"
    shipped = project.plan(name, "--easybuild", "4.9.4")
    [path] = project.rig.cache.glob(f"easybuild/4.9.4/easyconfigs/easybuild/easyconfigs/p/PyTorch/{name}")
    newer = project.plan(project.write(name, path.read_text()))

    assert len(shipped.json["builds"]) > 100
    assert {finding["kind"] for finding in blockers(shipped).values()} == {"download"}
    assert "fosscuda-2020b.eb" in newer.json["findings"][0]["message"]
    assert "--easybuild 5.1.0 or 4.9.4" in newer.json["findings"][0]["advice"]


@pytest.mark.slow
def test_a_large_plan_fits_one_screen_with_one_remedy_for_each_kind_of_blocker(project):
    name = "PyTorch-2.9.1-foss-2025a-CUDA-12.8.0.eb"
    project.rig.environment["EBRIG_GPUS"] = "none"  # not another test's stand-in

    brief, whole = project.build(name, verb="plan"), project.build(name, "-v", verb="plan")
    remedied = project.plan(
        name, "--", "--accept-eula-for=CUDA", "--accept-eula-for=cuDNN", "--cuda-compute-capabilities=9.0"
    )

    assert (brief.code, len((brief.stderr + brief.stdout).splitlines()) <= 80) == (1, True), brief
    for remedy in ("--accept-eula-for=CUDA,cuDNN", "--cuda-compute-capabilities=", "-- --fetch"):
        assert brief.stdout.count(remedy) == 1, brief
    assert "Put it beside" not in whole.stdout
    assert "https://www.netlib.org/lapack/timing/large.tgz" in whole.stdout
    assert all(build["easyconfig"] in whole.stdout for build in remedied.json["builds"])
    assert {finding["kind"] for finding in remedied.json["findings"] if finding["easyconfig"]} == {"download"}


@pytest.mark.slow
def test_a_plan_gives_time_and_disk_where_earlier_builds_tell(project):
    base = project.software("base", install='head -c 2000000 /dev/zero > "$PREFIX/data"')
    seconds = project.build(base).assert_status("success").build("base")["seconds"]
    options = [project.software("app", dependencies=[("base", "1.0")]), "--env", "NEW=1"]

    shown, known = project.build(*options, verb="plan"), project.plan(*options).json["builds"]

    assert re.search(
        r"Earlier builds of 1 of these 2 took \d+s in total, and installed 2.\d MB", shown.stdout
    )
    assert [build["earlier_seconds"] for build in known] == [seconds, None]


@needs_cases
def test_a_sites_pytorch_plans_as_109_easyconfigs(project):
    path = CASES / "easyconfigs/PyTorch-1.10.0-fosscuda-2020b.eb"

    result = project.plan(project.write(path.name, path.read_text()), "--easybuild", "4.9.4")

    assert len(result.json["builds"]) == 109


def test_a_hook_that_crashes_on_the_modules_tool_is_no_fault_of_the_image(project):
    project.write("hooks.py", "def pre_run_shell_cmd_hook(*args, **kwargs):\n    raise ValueError('mine')\n")

    planned = project.plan(project.software("app"), "--", "--hooks=hooks.py")

    assert (planned.code, planned.json["findings"][0]["kind"]) == (1, "easyblock-crash"), planned
