"""GPU passthrough through each real engine. A script stands in for the driver's nvidia-smi."""

import json
import shutil
from pathlib import Path

import pytest
from filelock import FileLock

from tests.support import testbed

STAND_IN = testbed.TESTBED / "gpu"
CDI_SPEC = Path("/var/run/cdi/ebrig-test.json")
NVIDIA_SMI = """#!/bin/sh
[ ! -e /tmp/gpu-lost ] || { echo "Failed to initialize NVML: Unknown Error"; exit 255; }
for number in 0 1; do
    # Docker and Podman pass through only the chosen GPUs.
    chosen=${NVIDIA_VISIBLE_DEVICES:-all}
    case "$chosen" in all | *$number*) ;; *) continue ;; esac
    case "$1 $number" in
        *driver_version*0) echo "Tesla V100-SXM2-32GB, 470.82.01" ;;
        *driver_version*1) echo "NVIDIA A100-SXM4-40GB, 470.82.01" ;;
        *uuid*) echo "GPU-abc$number" ;;
        *) echo 'Field "compute_cap" is not a valid field to query.'; exit 2 ;;
    esac
done
"""


@pytest.fixture
def no_gpus():
    """The stand-ins are seen by the whole host, so these tests take turns."""
    with FileLock(testbed.TESTBED / "gpu.lock"):
        yield
        shutil.rmtree(STAND_IN, ignore_errors=True)
        CDI_SPEC.unlink(missing_ok=True)


@pytest.fixture
def two_gpus(no_gpus):
    STAND_IN.mkdir(exist_ok=True)
    (STAND_IN / "nvidia-smi").write_text(NVIDIA_SMI)
    (STAND_IN / "nvidia-smi").chmod(0o755)
    tool = {
        "hostPath": f"{STAND_IN}/nvidia-smi",
        "containerPath": "/usr/bin/nvidia-smi",
        "options": ["ro", "bind"],
    }
    devices = [
        {"name": name, "containerEdits": {"env": [f"NVIDIA_VISIBLE_DEVICES={name}"]}}
        for name in ("0", "1", "all")
    ]
    spec = {
        "cdiVersion": "0.5.0",
        "kind": "nvidia.com/gpu",
        "devices": devices,
        "containerEdits": {"mounts": [tool]},
    }
    CDI_SPEC.parent.mkdir(exist_ok=True)
    CDI_SPEC.write_text(json.dumps(spec))


def with_driver(project):
    return {"PATH": f"{project.rig.environment['PATH']}:{STAND_IN}"}


def test_a_gpu_that_is_not_seen_is_an_error_before_any_build(any_project, no_gpus):
    result = any_project.build(any_project.software("app"), "--gpus", "all").assert_status("error")

    assert (result.cause["kind"], result.statuses) == ("gpu", {"app-1.0.eb": "skipped"})
    remedy = {
        "docker": "nvidia-ctk runtime configure",
        "podman": "nvidia-ctk cdi generate",
        "apptainer": "nvidia-smi",
    }
    assert remedy[any_project.rig.engine] in result.cause["advice"]


def test_the_gpu_that_a_scheduler_allotted_is_passed_through(any_project, two_gpus):
    look = 'df -m --output=size /dev/shm | tail -n 1 > "$PREFIX/shm"\n'
    look += 'nvidia-smi --query-gpu=uuid > "$PREFIX/gpus"'
    app = any_project.software(
        "app", install=look, postinstallcmds=["echo %(cuda_compute_capabilities)s > %(installdir)s/cc"]
    )

    result = any_project.build(
        app, "--gpus", "all", env=with_driver(any_project) | {"CUDA_VISIBLE_DEVICES": "1"}
    )

    [gpu] = result.assert_status("success").report["system"]["gpus"]
    assert list(gpu.values()) == [1, "NVIDIA", "NVIDIA A100-SXM4-40GB", "470.82.01", "8.0"]
    assert ", 1 x NVIDIA NVIDIA A100-SXM4-40GB, 470.82.01, Python 3" in result.read("comment.md")
    assert "GPU-abc1" in result.installed("app", "gpus")
    assert result.installed("app", "cc") == "8.0\n"
    assert int(result.installed("app", "shm")) > 1000


@pytest.mark.slow
def test_capabilities_come_from_the_user_the_easyconfig_or_the_gpus(project, two_gpus, release):
    show = {"postinstallcmds": ["echo %(cuda_compute_capabilities)s > %(installdir)s/cc"]}
    # EasyBuild 5 insists on this tool.
    project.software(
        "CUDA", "12.1.1", install='mkdir "$PREFIX/bin"; install build.sh "$PREFIX/bin/cuobjdump"'
    )
    plain = project.software("plain", dependencies=[("CUDA", "12.1.1")], **show)
    own = project.software(
        "own", dependencies=[("CUDA", "12.1.1")], cuda_compute_capabilities=["7.0"], **show
    )

    default = project.build(plain, own, "--gpus", "all", "--easybuild", release).assert_status("success")
    told = project.build(
        own, "--gpus", "0", "--easybuild", release, "--", "--cuda-compute-capabilities=6.0,7.0"
    )

    assert [default.installed(name, "cc") for name in ("plain", "own")] == ["7.0,8.0\n", "7.0\n"]
    assert told.assert_status("success").installed("own", "cc") == "6.0,7.0\n"
    warnings = [
        "CUDA 12.1.1 needs driver 525 or later, and this host has 470.82.01.",
        "The GPU has compute capability 8.0, but the code is compiled for 7.0.",
    ]
    assert [finding["message"] for finding in default.report["findings"]] == warnings
    assert default.stderr.index(warnings[1]) < default.stderr.index("started")


def test_a_build_that_loses_its_gpu_does_not_pass(project, two_gpus):
    result = project.build(project.software("app", test="touch /tmp/gpu-lost"), "--gpus", "all")

    assert (result.assert_status("error").cause["kind"], result.report["succeeded"]) == ("gpu", 0)


def test_check_gpu_is_not_fooled_by_the_stand_in(project, two_gpus):
    checkout = testbed.copy_of_checkout(project.folder / "ebrig")
    project.rig.give(project.folder)
    options = ["--os", "debian-12", "--base-image", testbed.root_filesystem("debian-12")]
    path = {"PATH": f"{project.rig.program.parent}:{project.rig.environment['PATH']}"}

    result = project.rig.run(checkout / "scripts/check-gpu", *options, env=path)

    assert result.code == 1, result
    assert "failed in the sanitycheck step" in result.stdout
    assert "libcuda.so.1: cannot open shared object file" in result.stdout


def test_doctor_finds_the_engine_and_the_gpus_quickly(any_project, two_gpus):
    rig = any_project.rig
    rig.image()

    result = rig.ebrig("doctor", "--json", env=with_driver(any_project))

    checks = {check["name"]: check for check in json.loads(result.stdout)["checks"]}
    assert (result.code, checks[rig.engine]["status"], checks["user namespaces"]["status"]) == (
        0,
        "ok",
        "ok",
    ), checks
    assert "1 x NVIDIA A100-SXM4-40GB, 470.82.01" in checks["GPUs"]["detail"]
    assert all(check["remedy"] for check in checks.values() if check["status"] == "problem")


def with_cuda(project, version="12.1.1", **parameters):
    project.software("CUDA", version, install='mkdir "$PREFIX/bin"; install build.sh "$PREFIX/bin/cuobjdump"')
    look = '(nvidia-smi --query-gpu=uuid || true) > "$PREFIX/gpus"'
    return project.software("app", dependencies=[("CUDA", version)], install=look, **parameters)


def test_by_default_only_software_for_gpus_gets_them(project, two_gpus):
    app = with_cuda(project)
    plain = project.software("plain", install='(nvidia-smi --query-gpu=uuid || true) > "$PREFIX/gpus"')

    result = project.build(app, plain, env=with_driver(project)).assert_status("success")

    assert (result.installed("app", "gpus"), result.installed("plain", "gpus")) == (
        "GPU-abc0\nGPU-abc1\n",
        "",
    )
    assert "no GPU" not in result.read("comment.md")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("words", "variables"),
    [(["--gpus=none"], {}), ([], {"SLURM_JOB_ID": "7"}), ([], {"CUDA_VISIBLE_DEVICES": "NoDevFiles"})],
)
def test_without_a_gpu_the_comment_says_so(project, two_gpus, words, variables):
    result = project.build(with_cuda(project), *words, env=with_driver(project) | variables)

    assert result.assert_status("success").installed("app", "gpus") == ""
    assert "Note: Software for GPUs is built with no GPU" in result.read("comment.md")


@pytest.mark.slow
def test_a_gpu_that_the_engine_cannot_pass_on_is_named_in_the_comment(project, no_gpus):
    project.write("driver/nvidia-smi", NVIDIA_SMI).chmod(0o755)
    path = {"PATH": f"{project.rig.environment['PATH']}:{project.folder}/driver"}

    result = project.build(with_cuda(project), env=path).assert_status("success")

    assert "was given all GPUs, but it sees none" in result.read("comment.md")


def test_a_capability_that_cuda_has_dropped_is_a_blocker(project):
    app = with_cuda(project, "13.0.0")

    refused, accepted = (
        project.plan(app, "--", f"--cuda-compute-capabilities={each}") for each in ("7.0,8.0", "8.0")
    )

    assert (refused.code, accepted.code) == (1, 0)
    assert refused.json["findings"][0]["message"] == (
        "app-1.0.eb cannot be built: CUDA 13.0.0 has dropped compute capability 7.0."
    )
