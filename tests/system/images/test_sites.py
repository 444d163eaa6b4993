"""What a site brings: images, recipes, mirrors, a proxy, a CA, and users with no subuid entry."""

import base64
import contextlib
import http.server
import json
import ssl
import threading
import urllib.error
import urllib.request

import docker
import pytest

from ebrig.images import rootfs
from tests.support import testbed
from tests.support.projects import Project, archive
from tests.support.rigs import Rig

DOCKERFILE = """\
ARG BASE={base}
FROM $BASE
ARG WORD=argument
ENV SITE="our site" PATH=/opt/site/bin:$PATH
WORKDIR /opt/site
RUN mkdir bin && cd bin && \\
    # a comment in the middle
    sh -c 'echo "$SITE $WORD"' > ../built
COPY tools/ bin/
copy note.txt .
RUN ["sh", "-c", "pwd >> built"]
USER 4321
CMD ["false"]
"""


def test_a_ready_image_runs_as_it_is(any_project):
    rig = any_project.rig
    image = rig.image()
    name = image["reference"].replace("/", "_").replace(":", "_")
    given = rig.cache / "images" / name / "content" if rig.engine == "apptainer" else image["reference"]

    result = any_project.build(any_project.software("app"), "--image", given, system=None)

    report = result.assert_status("success").report
    assert (report["image"]["os"], report["image"]["base"]) == (None, str(given))
    assert (report["system"]["os_version"], report["system"]["modules_tool"]) == ("12", "Lmod 8.6.19")
    assert "Building" not in result.stderr


def test_what_a_ready_image_lacks_is_named(project):
    app = project.software("app")

    bare = project.build(app, "--image", testbed.root_filesystem("debian-12"), system=None)
    no_27 = project.build(app, "--python", "2.7", "--easybuild", "4.9.4")

    assert bare.assert_status("error").cause["message"] == "The image has no Python."
    assert no_27.assert_status("error").cause["message"] == "The image has no Python 2.7."


def test_easybuild_4_runs_on_python_2(project):
    project.software("base")
    app = project.software(
        "app", dependencies=[("base", "1.0")], build="printf 'caf\\303\\251 \\377\\n'; false"
    )

    result = project.build(app, "--python", "2.7", "--easybuild", "4.9.4", "--env", "A=é", system="debian-11")

    assert result.assert_status("failed").report["system"]["python"] == "2.7.18"
    assert (result.statuses["base-1.0.eb"], result.build("app")["failed_step"]) == ("built", "build")
    assert result.build("app")["failed_command"]["text"].startswith("make")


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    ["docker", *(pytest.param(each, marks=pytest.mark.slow) for each in ("podman-rootless", "apptainer"))],
)
def test_a_sites_dockerfile_means_the_same_under_each_engine(folder, name):
    project = Project(folder, Rig(name))
    image = project.rig.image()["reference"]
    if name == "apptainer":
        # In place of a registry.
        testbed.run(
            "docker",
            "-H",
            testbed.DOCKER_HOST,
            "save",
            "-o",
            folder / "base.tar",
            Rig("docker").image()["reference"],
        )
        image = f"docker-archive:{folder}/base.tar"
    project.write("site/Dockerfile", DOCKERFILE.format(base=image))
    project.write(
        "site/tools/greet", '#!/bin/sh\necho "$SITE"; cat /opt/site/built /opt/site/note.txt'
    ).chmod(0o755)
    note = project.write("site/note.txt", "first\n")
    app = project.software("app", install='greet > "$PREFIX/greeting"')

    result = project.build(app, "--recipe", "site/Dockerfile", system=None).assert_status("success")

    assert result.installed("app", "greeting") == "our site\nour site argument\n/opt/site\nfirst\n"
    build = ["image", "build", "--recipe", folder / "site/Dockerfile"]
    project.write("site/unrelated", "not copied")
    assert project.rig.ebrig(*build).stdout.strip() == result.report["image"]["reference"]
    if name == "docker":
        note.write_text("second\n")
        assert project.rig.ebrig(*build).stdout.strip() not in ("", result.report["image"]["reference"])
    remove_images(project.rig, result.report["image"]["reference"].partition(":")[0])


def remove_images(rig, repository):
    """Those of one test; the shared ones stay."""
    listed = [image["reference"] for image in json.loads(rig.ebrig("image", "list", "--json").stdout)]
    for reference in (reference for reference in listed if reference.startswith(repository)):
        if rig.engine == "apptainer":
            testbed.run("rm", "-r", rig.cache / "images" / reference.replace("/", "_").replace(":", "_"))
        else:
            assert rig.run(rig.engine, "rmi", reference).code == 0


def small_base(folder):
    """In place of a registry."""
    rootfs.wrap_as_image(
        testbed.root_filesystem("debian-12"), "localhost/base:1", "x86_64", folder / "base.tar"
    )
    return folder / "base.tar"


@pytest.mark.slow
def test_a_failed_command_in_a_converted_dockerfile_fails_the_image(cluster_project):
    base = small_base(cluster_project.folder)
    cluster_project.write("Dockerfile", f"FROM docker-archive:{base}\nRUN false && true\nRUN true\n")

    result = cluster_project.build(cluster_project.software("app"), "--recipe", "Dockerfile", system=None)

    assert "Apptainer could not build the image" in result.assert_status("error").cause["message"]
    commands = [line for line in result.cause["evidence"] if line.startswith("+ ")]
    assert commands[-1] == "+ /bin/sh -c false && true"


@contextlib.contextmanager
def serving(answer, certificate=None):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            status, body = answer(self.path, self.headers)
            self.send_response(status)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def from_the_package_mirror(path):
    try:
        return 200, urllib.request.urlopen(rootfs.host_mirror("debian") + path).read()
    except urllib.error.HTTPError as error:
        return error.code, b""


def site_system(project, **settings):
    """A site's own entry, on top of a finished image so that there is little left to install."""
    lines = [f"{name} = {json.dumps(value)}" for name, value in settings.items()]
    name = f"site-{project.folder.name.lower().strip('_')}x"
    head = [
        f'[systems."{name}"]',
        'extends = "debian-12"',
        f'base_image = "{project.rig.image()["reference"]}"',
    ]
    project.write("ebrig.toml", "\n".join([*head, *lines]))
    return name


@pytest.mark.slow
def test_a_sites_entry_with_its_packages_mirror_and_ca(project):
    pem, asked = project.folder / "site.pem", []
    subject = ["-subj", "/CN=127.0.0.1", "-addext", "subjectAltName=IP:127.0.0.1"]
    testbed.run(
        "openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", pem, "-out", pem, *subject
    )

    def answer(path, _headers):
        asked.append(path)
        return from_the_package_mirror(path.removeprefix("/ours"))

    with serving(answer, pem) as address:
        site = {"packages": ["bc"], "mirror": f"https://{address}/ours"}
        fetch = f"python3 -c \"import urllib.request as r; r.urlopen('https://{address}/ours/dists/bookworm/Release')\""
        app = project.software("app", build=fetch, install='echo 6*7 | bc > "$PREFIX/answer"')
        untrusting = project.build(app, "--os", site_system(project, **site), system=None)
        name = site_system(project, **site, ca_certificate="site.pem")
        result = project.build(app, "--os", name, system=None, online=True)

    assert "--ca-certificate" in untrusting.assert_status("error").cause["advice"]
    assert result.assert_status("success").installed("app", "answer") == "42\n"
    assert any("/bc_" in path for path in asked)
    assert "PRIVATE" not in project.rig.ebrig("render", "--os", name, cwd=project.folder).stdout
    assert name in project.rig.ebrig("os", cwd=project.folder).stdout
    assert project.rig.ebrig("image", "prune", "--all", "--yes", "--os", name, cwd=project.folder).code == 0


@pytest.mark.slow
def test_a_proxy_serves_the_image_and_downloads_and_its_password_is_kept_nowhere(project):
    asked = []

    def answer(address, headers):
        if headers["Proxy-Authorization"] != "Basic " + base64.b64encode(b"me:pr0xy-pass").decode():
            return 407, b""
        asked.append(address)
        if address.endswith("/app.tar"):
            return 200, archive({"file": str(project.folder)})
        return from_the_package_mirror(address.removeprefix(rootfs.host_mirror("debian")))

    checks = {"files": ["file"], "dirs": []}
    source = {
        "sources": ["app.tar"],
        "source_urls": ["http://127.0.0.1:9/"],
        "description": str(project.folder),
    }
    app = project.easyconfig("app", easyblock="Tarball", sanity_check_paths=checks, **source)
    project.build(project.software("warm")).assert_status("success")
    with serving(answer) as address:
        name = site_system(project, proxy=f"http://me:pr0xy-pass@{address}")
        result = project.build(
            app, "--os", name, system=None, online=True, env={"no_proxy": "", "NO_PROXY": ""}
        )

    image = docker.DockerClient(testbed.DOCKER_HOST).images.get(
        result.assert_status("success").report["image"]["digest"]
    )
    assert any(address.endswith("InRelease") for address in asked)
    assert "http://127.0.0.1:9/app.tar" in asked
    assert "pr0xy-pass" not in json.dumps([image.attrs, image.history()])
    assert not any(
        b"pr0xy-pass" in path.read_bytes() for path in result.directory.rglob("*") if path.is_file()
    )
    project.rig.ebrig("image", "prune", "--all", "--yes", "--os", name, cwd=project.folder)


@pytest.fixture
def plain_project(folder):
    """A user of Apptainer with no subuid entry, and with an empty cache but for EasyBuild."""
    rig = Rig("apptainer-no-subuid")
    warm = Project(folder, Rig("docker"))
    assert warm.build(warm.software("warm"), "--out", folder / "warm").code == 0
    rig.environment |= {
        "EBRIG_CACHE_DIR": str(folder / "cache"),
        "EBRIG_EASYBUILD": str(warm.rig.cache / "easybuild/5.4.1"),
    }
    return Project(folder, rig)


@pytest.mark.slow
def test_a_user_with_no_subuid_entry_is_told_to_bring_an_image_and_can(plain_project, project):
    folder, app = project.folder, project.software("app")
    project.rig.give(folder)
    base = ["--os", "debian-12", "--base-image", testbed.root_filesystem("debian-12")]
    assert project.rig.ebrig("image", "save", *base, "-o", "my image.tar", cwd=folder).code == 0
    header = f"Bootstrap: docker-archive\nFrom: {small_base(folder)}\n"
    project.write("own.def", f"{header}%post\n    touch /a; chown 5 /a\n")

    refused = plain_project.build(app, "--recipe", "own.def", system=None)
    loaded = plain_project.rig.ebrig("image", "load", "my image.tar", cwd=folder)
    result = plain_project.build(app, "--os", "debian-12", system=None)

    assert "ebrig image save" in refused.assert_status("error").cause["advice"]
    assert result.assert_status("success").report["image"]["reference"] == loaded.stdout.strip()


@pytest.mark.slow
def test_a_user_with_no_subuid_entry_builds_debian(plain_project):
    result = plain_project.build(plain_project.software("app"), system="debian-11")

    assert result.assert_status("success").report["system"]["os_version"] == "11"


@pytest.mark.slow
@pytest.mark.parametrize("engine", ["apptainer", "podman-root"])
def test_an_image_saved_by_another_engine_is_loaded(folder, plain_project, engine):
    rig = Rig(engine)
    rig.give(folder)
    base = ["--os", "debian-12", "--base-image", testbed.root_filesystem("debian-12")]
    assert rig.ebrig("image", "save", *base, "-o", folder / "saved").code == 0
    app = plain_project.software("app")
    plain_project.rig.give(folder)

    assert plain_project.rig.ebrig("image", "load", folder / "saved").code == 0

    plain_project.build(app, "--os", "debian-12", system=None).assert_status("success")
    if engine == "apptainer":
        plain_project.build(app, "--image", folder / "saved", system=None).assert_status("success")
