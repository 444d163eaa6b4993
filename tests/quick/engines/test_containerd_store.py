"""Against a mock of Docker 29's daemon, whose store keeps all platforms of an image under one name."""

import http.server
import io
import json
import re
import tarfile
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest

from ebrig.core.log import Log
from ebrig.core.masking import Secrets
from ebrig.core.process import Watch
from ebrig.core.progress import Progress
from ebrig.engines import oci
from ebrig.engines.docker import Docker
from ebrig.images import site_recipe
from ebrig.images.base import named_base
from ebrig.images.builder import ImageBuilder
from ebrig.images.source import ReadyImage
from tests.support.remotes import serving

REPOSITORY = "localhost:5000/base"
DIGESTS = {"amd64": "sha256:" + "a" * 64, "arm64": "sha256:" + "b" * 64}
INDEX = "sha256:" + "c" * 64


class Daemon(http.server.BaseHTTPRequestHandler):
    """`held` has the architectures that were pulled under each name."""

    def do_GET(self):
        url = urlsplit(self.path)
        name = unquote(url.path).partition("/images/")[2].removesuffix("/json")
        if not name or name == "json":
            return self.answer([] if name else {"Version": "29.0.0", "ApiVersion": "1.52", "Arch": "amd64"})
        if name not in self.held:
            return self.answer({"message": "No such image"}, 404)
        arch, is_index = self.preferred(name), name == f"{REPOSITORY}:1"
        manifests = [
            {
                "ID": digest,
                "Descriptor": {"platform": {"os": "linux", "architecture": each}} if is_index else {},
            }
            for each, digest in DIGESTS.items()
            if is_index or each == arch
        ]
        details = {"Architecture": arch, "Config": {}, "Created": "2026-01-01T00:00:00Z", "Size": 1}
        details |= {"Manifests": manifests} if "manifests" in url.query else {}
        return self.answer({"Id": INDEX if is_index else DIGESTS[arch], **details})

    def do_POST(self):
        query = dict(parse_qsl(urlsplit(self.path).query))
        arch = query["platform"].removeprefix("linux/")
        if "fromImage" in query:
            name = query["fromImage"] + ("@" if ":" in query["tag"] else ":") + query["tag"]
            self.held.setdefault(name, set()).add(arch)
        else:
            with tarfile.open(
                fileobj=io.BytesIO(self.rfile.read(int(self.headers["Content-Length"])))
            ) as tar:
                base = re.search(r"FROM (\S+)", tar.extractfile(oci.RECIPE_FILE).read().decode())[1]
                base = base.replace("$TAG", "1")
            self.held[query["t"]] = {self.preferred(base)}  # RUN starts with no platform
        self.answer({})

    def preferred(self, name):
        return "amd64" if "amd64" in self.held[name] else min(self.held[name])

    def answer(self, document, code=200):
        content = json.dumps(document).encode()
        chunks = b"%x\r\n%s\r\n0\r\n\r\n" % (len(content), content)
        self.wfile.write(
            b"HTTP/1.1 %d -\r\nTransfer-Encoding: chunked\r\nConnection: close\r\n\r\n" % code + chunks
        )


@pytest.mark.parametrize("is_ready", [False, True])
@pytest.mark.parametrize("order", [["x86_64", "aarch64"], ["aarch64", "x86_64"]])
def test_each_architecture_gets_its_own_base_and_keeps_it(here, monkeypatch, order, is_ready):
    (here / "Dockerfile").write_text(f"ARG TAG=1\nFROM {REPOSITORY}:$TAG AS first\nFROM first\nRUN true\n")

    def image_for(arch):
        ready = ReadyImage(named_base(f"{REPOSITORY}:1"), arch)
        source = ready if is_ready else site_recipe.read(here / "Dockerfile", arch)
        log = Log(here / "log", Secrets())
        return ImageBuilder(Docker(), source, here, False, {}, Progress(), log, Watch(len, int)).ensure()

    with serving(type("Empty", (Daemon,), {"held": {}})) as address:
        monkeypatch.setenv("DOCKER_HOST", f"tcp://{address}")
        first = [image_for(arch) for arch in order]

        assert [image.arch for image in first] == order
        assert [image_for(arch) for arch in order] == first
