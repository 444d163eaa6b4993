"""CPU targets, and other architectures under qemu."""

import json
import socket
import subprocess
import time
from pathlib import Path

import pytest
from filelock import FileLock

from ebrig.core.host import cpu, emulation
from ebrig.images import rootfs
from tests.support import testbed
from tests.support.projects import Project
from tests.support.rigs import Rig

ELF_MACHINES = {"aarch64": 183, "ppc64le": 21}
DPKG_NAMES = {"aarch64": "arm64", "ppc64le": "ppc64el"}


@pytest.mark.parametrize(
    ("release", "given"),
    [("4.9.4", "nehalem"), ("5.4.1", "nehalem"), ("5.4.1", "Intel:xHost;GCC:march=nehalem -mtune=nehalem")],
)
def test_a_cpu_target_reaches_the_compiler(project, release, given):
    install = '$CC $CFLAGS -dM -E - < /dev/null > "$PREFIX/macros"'
    project.software("GCCcore", "12.9.0", moduleclass="compiler")
    app = project.software("app", toolchain={"name": "GCCcore", "version": "12.9.0"}, install=install)

    result = project.build(app, f"--optarch={given}", "--easybuild", release).assert_status("success")

    assert "__nehalem__" in result.installed("app", "macros")
    assert " -march=nehalem -mtune=nehalem" in result.build("app")["compiler_flags"]
    assert result.report["findings"] == []


def test_a_target_that_this_cpu_cannot_run_is_warned_of(project):
    target = next(name for name in ("mic_knl", "bulldozer") if cpu.lacks_for(name))

    result = project.build(project.software("app"), "--optarch", target).assert_status("success")

    assert result.cause["kind"] == "cpu-flags"
    assert f"Warning: This CPU cannot run code for {target}" in result.stderr


@pytest.fixture
def qemu():
    """Registers the handlers for one test, as the message tells users to, and leaves the host as it was."""
    with FileLock(testbed.TESTBED / "qemu.lock"):
        was_mounted = (emulation.HANDLERS / "register").exists()
        added = [arch for arch in ELF_MACHINES if not (emulation.HANDLERS / f"qemu-{arch}").exists()]
        for arch in added:
            testbed.run("sh", "-ec", emulation.command_to_enable(arch).replace("sudo ", ""))
        yield
        for arch in added:
            (emulation.HANDLERS / f"qemu-{arch}").write_text("-1")
        if not was_mounted:
            testbed.run("umount", emulation.HANDLERS)


@pytest.fixture
def registry(folder):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        address = probe.getsockname()
    name = "{}:{}".format(*address)
    config = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": f"{folder}/registry"}},
        "http": {"addr": name},
    }
    (folder / "registry.yml").write_text(json.dumps(config))
    with subprocess.Popen(
        ["docker-registry", "serve", folder / "registry.yml"],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
    ) as server:
        for _ in range(100):
            with socket.socket() as probe:
                if not probe.connect_ex(address):
                    break
            time.sleep(0.1)
        yield name
        server.terminate()


def example(project):
    for path in (testbed.CHECKOUT / "examples/hello").iterdir():
        project.write(path.name, path.read_bytes())
    return "hello-1.0.eb"


@pytest.mark.slow
@pytest.mark.parametrize("arch", ELF_MACHINES)
def test_the_example_builds_under_emulation(project, qemu, arch):
    base = testbed.root_filesystem("debian-12", DPKG_NAMES[arch])

    result = project.build(example(project), "--arch", arch, "--base-image", base).assert_status("success")

    header = Path(result.directory, "trees/hello-1.0/software/hello/1.0/bin/hello").read_bytes()
    assert int.from_bytes(header[18:20], "little") == ELF_MACHINES[arch]
    system = result.report["system"]
    assert (system["arch"], system["emulated"], system["cpu_model"][:4]) == (arch, True, "QEMU")
    assert result.report["easybuild"]["optarch"] == "GENERIC"
    assert "emulated with qemu" in result.read("comment.md")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["docker", "podman-rootless", "apptainer"])
def test_a_base_is_pulled_for_the_platform_asked_for(folder, qemu, registry, name):
    project, pusher, reference = Project(folder, Rig(name)), Rig("podman-root"), f"{registry}/debian:12"
    roots = {
        "x86_64": testbed.root_filesystem("debian-12"),
        "aarch64": testbed.root_filesystem("debian-12", "arm64"),
    }
    listing = f"localhost/list-{name}"
    pusher.run("podman", "manifest", "rm", listing)
    assert pusher.run("podman", "manifest", "create", listing).code == 0
    for arch, root in roots.items():
        rootfs.wrap_as_image(root, f"localhost/part:{arch}", arch, folder / "part.tar")
        assert pusher.run("podman", "load", "--input", folder / "part.tar").code == 0
        assert (
            pusher.run("podman", "manifest", "add", listing, f"containers-storage:localhost/part:{arch}").code
            == 0
        )
    pushed = pusher.run(
        "podman", "manifest", "push", "--all", "--tls-verify=false", listing, f"docker://{reference}"
    )
    assert pushed.code == 0, pushed
    trust = project.write(
        "home/.config/containers/registries.conf", f'[[registry]]\nlocation = "{registry}"\ninsecure = true\n'
    )
    environment = {"CONTAINERS_REGISTRIES_CONF": str(trust), "APPTAINER_NO_HTTPS": "1"}
    project.write("Dockerfile", f'FROM {reference}\nRUN echo "ebrig: this is $(uname -m)"; exit 1\n')
    project.rig.give(folder)

    for arch in ("aarch64", "x86_64", "aarch64"):
        result = project.rig.ebrig(
            "image", "build", "--recipe", "Dockerfile", "--arch", arch, cwd=folder, env=environment
        )
        assert f"The image was not built: this is {arch}." in result.stderr, result
