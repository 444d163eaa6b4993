import json
import time

import pytest

from agent import gpus as agent_gpus
from ebrig.core.errors import HostError, UsageError
from ebrig.core.host import cpu, emulation, gpus, machine
from ebrig.core.report import Gpu
from ebrig.easybuild import optarch
from ebrig.reports.diagnosis import cuda

ARM_HANDLER = (
    "{}\ninterpreter /usr/bin/qemu\nflags: {}\noffset 0\nmagic 7f454c460201010000000000000000000200b700\n"
)


@pytest.mark.parametrize(
    ("given", "arch", "in_4", "in_5"),
    [
        ("cascadelake", "x86_64", "march=cascadelake -mtune=cascadelake", None),
        ("zen2", "x86_64", "march=znver2 -mtune=znver2", None),
        ("power9le", "ppc64le", "mcpu=power9 -mtune=power9", None),
        ("power9", "ppc64le", "mcpu=power9 -mtune=power9", None),
        ("znver2", "x86_64", "march=znver2 -mtune=znver2", None),
        ("x86-64-v3", "x86_64", "march=x86-64-v3 -mtune=generic", None),
        ("generic", "aarch64", "GENERIC", "GENERIC"),
        ("xHost", "x86_64", "xHost", None),
        ("Intel:-xHost;GCC:GENERIC", "x86_64", "Intel:xHost;GCC:GENERIC", "Intel:-xHost;GCC:GENERIC"),
    ],
)
def test_what_each_easybuild_is_told_of_the_cpu(given, arch, in_4, in_5):
    flags = optarch.flags_for(given, arch)

    assert [optarch.for_release(flags, version) for version in ("4.9.4", "5.4.1")] == [
        in_4,
        in_5 or f"-{in_4}",
    ]


@pytest.mark.parametrize(
    ("flags", "arch", "target"),
    [
        ("-O2 -march=znver2", "x86_64", "zen2"),
        ("march=x86-64-v4", "x86_64", "x86_64_v4"),
        ("-mcpu=power10", "ppc64le", "power10le"),
        ("-march=native", "x86_64", None),
    ],
)
def test_the_target_that_flags_name(flags, arch, target):
    assert cpu.target_of(flags, arch) == target


def test_what_a_cpu_lacks():
    assert "avx512f" in cpu.lacks_for("cascadelake", emulated="zen2")
    assert cpu.lacks_for("nehalem", emulated="haswell") == []
    assert cpu.lacks_for("power10le", emulated="power9le") == ["POWER10 instructions"]


@pytest.mark.parametrize(
    ("handler", "fault"),
    [
        (None, "no qemu handler"),
        (("disabled", "F"), "no qemu handler"),
        (("enabled", "OC"), "F flag"),
        (("enabled", "POCF"), None),
    ],
)
def test_a_missing_handler_is_named_with_the_command_that_registers_it(here, monkeypatch, handler, fault):
    monkeypatch.setattr(emulation, "HANDLERS", here)
    monkeypatch.setattr(machine, "architecture", lambda: "x86_64")
    (here / "status").write_text("enabled\n")
    if handler:
        (here / "any-name").write_text(ARM_HANDLER.format(*handler))

    with pytest.raises(HostError, match=r"no qemu handler.*Run: sudo"):
        emulation.check("ppc64le")
    if fault:
        with pytest.raises(HostError, match=fault):
            emulation.check("aarch64")
    else:
        emulation.check("aarch64")


def test_gpus_stay_within_what_the_scheduler_allotted(monkeypatch):
    monkeypatch.setattr(gpus, "vendor", lambda: "nvidia")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "2,3")

    assert (gpus.request("all").ids, gpus.request("3").ids) == (("2", "3"), ("3",))
    with pytest.raises(UsageError, match="not within CUDA_VISIBLE_DEVICES=2,3"):
        gpus.request("0")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "NoDevFiles")
    with pytest.raises(HostError, match="allows no GPU"):
        gpus.request("all")


@pytest.mark.parametrize(
    ("model", "capability"),
    [("NVIDIA A10", "8.6"), ("NVIDIA A100-PCIE-40GB", "8.0"), ("Tesla T4", "7.5"), ("NVIDIA T400", None)],
)
def test_a_capability_by_model(model, capability):
    assert cuda.capability_of(model) == capability


@pytest.mark.parametrize(
    ("release", "driver", "own", "compiled", "expected"),
    [
        ("11.4.1", "470.82.01", "8.6", "7.0,8.0", []),
        ("11.4.1", "440.64.00", "7.0", "7.0", ["needs driver 450.80"]),
        ("12.4.0", "535.104.05", "8.0", "8.0", ["came with driver 550.54"]),
        ("13.0.0", "580.95", "7.0", "7.0", ["has dropped compute capability 7.0"]),
        ("12.6.0", "580.95", "10.0", "9.0a", ["too old for compute capability 10.0", "compiled for 9.0a"]),
    ],
)
def test_what_does_not_fit_a_gpu(release, driver, own, compiled, expected):
    gpu = Gpu(count=1, vendor="NVIDIA", model="any", driver=driver, compute_capability=own)

    messages = [finding.message for finding in cuda.misfits(release, [gpu], compiled.split(","))]

    assert all(part in message for part, message in zip(expected, messages, strict=True))


def test_the_agent_sees_only_amd_gpus_that_it_can_open(here, monkeypatch):
    monkeypatch.delenv("ROCR_VISIBLE_DEVICES", raising=False)
    files = {
        "sys/class/kfd/kfd/topology/nodes/0/properties": "simd_count 0\ndrm_render_minor 0",
        "sys/class/kfd/kfd/topology/nodes/1/properties": "simd_count 416\ndrm_render_minor 128",
        "sys/class/kfd/kfd/topology/nodes/2/properties": "simd_count 416\ndrm_render_minor 129",
        "sys/class/drm/renderD128/device/product_name": "AMD Instinct MI210\n",
        "sys/module/amdgpu/version": "6.8.5\n",
        "dev/kfd": "",
        "dev/dri/renderD128": "",
    }
    for name, text in files.items():
        (here / name).parent.mkdir(parents=True, exist_ok=True)
        (here / name).write_text(text)

    assert [(gpu["model"], gpu["driver"]) for gpu in agent_gpus.visible("amd", str(here))] == [
        ("AMD Instinct MI210", "6.8.5")
    ]
    monkeypatch.setenv("ROCR_VISIBLE_DEVICES", "1")
    assert agent_gpus.visible("amd", str(here)) == []


def test_doctor_does_not_wait_for_an_engine_that_hangs(ebrig, here):
    podman = here.parent / "bin/podman"
    podman.parent.mkdir()
    podman.write_text("#!/bin/sh\nexec /bin/sleep 4\n")
    podman.chmod(0o755)
    started = time.monotonic()

    printed = ebrig("doctor", "--json")

    assert time.monotonic() - started < 3
    result = json.loads(printed.out)
    checks = {check["name"]: check for check in result["checks"]}
    assert (printed.code, result["can_build"]) == (3, False)
    assert [checks[name]["status"] for name in ("docker", "podman", "apptainer")] == [
        "absent",
        "problem",
        "absent",
    ]
    assert "systemctl start docker" in checks["docker"]["remedy"]
