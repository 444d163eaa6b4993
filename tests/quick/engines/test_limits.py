"""What the test bed lacks: an old Apptainer, a Docker daemon with NFS, and Podman with crun."""

import os
from datetime import UTC, datetime

import pytest
from docker.errors import APIError

from ebrig.core.container import ContainerSpec, GpuRequest, Image, ImageSpec
from ebrig.core.errors import HostError
from ebrig.core.host import machine
from ebrig.core.process import Watch
from ebrig.engines import podman
from ebrig.engines.apptainer import Apptainer
from ebrig.engines.docker import Docker
from ebrig.engines.identity import User


@pytest.fixture
def apptainer(here, monkeypatch):
    def saying(program, version):
        (here / program).write_text(f'#!/bin/sh\necho "$@" >> {here}/calls\necho {version}\n')
        (here / program).chmod(0o755)
        monkeypatch.setenv("PATH", str(here))
        return Apptainer(here / "images", "sandbox")

    return saying


def test_an_apptainer_that_cannot_pull_for_another_architecture_is_not_asked_to(here, apptainer):
    arch = "ppc64le" if machine.architecture() != "ppc64le" else "x86_64"
    spec = ImageSpec("localhost/a:1", "Bootstrap: docker\nFrom: localhost/b\n", here, arch, {})
    engine = apptainer("apptainer", "apptainer version 1.3.6")

    with pytest.raises(HostError, match=r"needs Apptainer 1\.4\.0 or later, and this is 1\.3\.6"):
        engine.build(spec, Watch(len, int))

    assert (here / "calls").read_text() == "--version\n"


def test_singularity_is_named_as_such_and_refused_if_too_old(apptainer):
    assert apptainer("singularity", "singularity-ce version 4.1.5").version == "singularity-ce 4.1.5"
    with pytest.raises(HostError, match="too old"):
        apptainer("singularity", "singularity version 3.8.7")


@pytest.mark.parametrize(
    ("ids", "visible"), [((), "all"), (("1",), "all"), (("MIG-a", "MIG-b"), "MIG-a,MIG-b")]
)
def test_apptainer_itself_is_told_which_gpus_to_ask_nvidias_tool_for(here, apptainer, ids, visible):
    engine, said = apptainer("apptainer", "apptainer version 1.4.0 $NVIDIA_VISIBLE_DEVICES"), bytearray()
    image = Image(str(here), "sha256:0", {}, datetime.now(UTC), 0)
    given = {"mounts": [], "workdir": "/", "network": "host", "scratch": here, "environment": {}}

    engine.run(
        ContainerSpec(image, ["true"], gpus=GpuRequest("nvidia", ids), **given), Watch(said.extend, int)
    )

    assert said.decode().split()[-1] == visible


def test_a_folder_that_dockers_daemon_cannot_mount_gets_the_remedy_for_nfs():
    refusal = APIError(
        "500", explanation="error while creating mount source path '/home/a': permission denied"
    )

    with pytest.raises(HostError) as error, Docker.__new__(Docker)._doing("run the container"):
        raise refusal

    assert "root_squash" in error.value.remedy


@pytest.mark.parametrize(("groups", "added"), [({100}, []), ({100, 200}, ["keep-groups"])])
def test_rootless_podman_keeps_the_users_other_groups(monkeypatch, groups, added):
    monkeypatch.setattr(os, "getuid", lambda: 1000)

    assert podman._groups(None, User(1000, 100, "user", frozenset(groups))) == added
