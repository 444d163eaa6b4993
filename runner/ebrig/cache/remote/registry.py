"""A remote cache in an OCI registry. Each name is a tag, and its manifest is that of an ordinary image."""

import hashlib
import io
import json
import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any
from urllib.parse import urljoin

import docker.auth
import docker.errors
import oras.auth
import oras.utils
import requests
from pydantic import BaseModel

from ebrig.cache.remote.archive import Archive
from ebrig.cache.remote.stores import Pieces, Session, Store, body, small_body
from ebrig.core.request import RemoteOptions, is_loopback
from ebrig.core.text import timestamp

# GitLab's registry refuses any other media types.
_MANIFEST = "application/vnd.oci.image.manifest.v1+json"
_CONFIG = "application/vnd.oci.image.config.v1+json"
_LAYER = "application/vnd.oci.image.layer.v1.tar+zstd"
_STATEMENT = "org.ebrig.statement"
_LONGEST_TAG = 128
# GitHub's ends an upload after 10 minutes, or at 10 GB. Registries also limit the number of layers.
_PIECE_BYTES, _MOST_PIECES = 256 << 20, 100
_DOCKER_HUB = "registry-1.docker.io"


class _Manifest(BaseModel):
    annotations: dict[str, str] = {}


class RegistryStore(Store):
    def __init__(self, url: str, options: RemoteOptions) -> None:
        super().__init__(url, options)
        self._host, _, repository = url.removeprefix("oci://").partition("/")
        host = _DOCKER_HUB if self._host == "docker.io" else self._host
        self._base = f"{'http' if is_loopback(url) else 'https'}://{host}/v2/{repository}/"
        self._session = Session(self._base, options)
        self._authorization: dict[str, str] = {}

    def statement(self, name: str) -> bytes | None:
        manifest = small_body(self._send("GET", f"manifests/{_tag(name)}", {"Accept": _MANIFEST}))
        if manifest is None:
            return None
        return _Manifest.model_validate_json(manifest).annotations.get(_STATEMENT, "").encode()

    def archive(self, sha256: str) -> Iterator[bytes]:
        return body(self._send("GET", f"blobs/sha256:{sha256}"))

    def has_archive(self, sha256: str, size: int) -> bool:
        return small_body(self._send("HEAD", f"blobs/sha256:{sha256}")) is not None

    def piece_bytes(self, size: int) -> int:
        return max(_PIECE_BYTES, math.ceil(size / _MOST_PIECES))

    def add_archive(self, sha256: str, content: IO[bytes]) -> None:
        _check(started := self._send("POST", "blobs/uploads/"))
        place = urljoin(started.url, started.headers.get("Location", ""))
        place = oras.utils.append_url_params(place, {"digest": f"sha256:{sha256}"})
        _check(self._send("PUT", place, {"Content-Type": "application/octet-stream"}, content))

    def add_statement(self, name: str, statement: str, archive: Archive, pieces: Pieces) -> None:
        # A piece cannot be decompressed by itself.
        contents = [sha256 for sha256, _ in pieces] if pieces[1:] else [archive.tar_sha256]
        layers = {"type": "layers", "diff_ids": [f"sha256:{each}" for each in contents]}
        created = timestamp(datetime.now(UTC))  # without it, GitLab's cleanup keeps a tag for ever
        config = json.dumps(
            {"architecture": "unknown", "os": "unknown", "created": created, "rootfs": layers}
        ).encode()
        self.add_archive(config_sha256 := hashlib.sha256(config).hexdigest(), io.BytesIO(config))
        manifest = {
            "schemaVersion": 2,
            "mediaType": _MANIFEST,
            "config": {"mediaType": _CONFIG, "digest": f"sha256:{config_sha256}", "size": len(config)},
            "layers": [
                {"mediaType": _LAYER, "digest": f"sha256:{sha256}", "size": len(span)}
                for sha256, span in pieces
            ],
            "annotations": {_STATEMENT: statement},
        }
        content = io.BytesIO(json.dumps(manifest).encode())
        _check(self._send("PUT", f"manifests/{_tag(name)}", {"Content-Type": _MANIFEST}, content))

    def _send(
        self, method: str, path: str, headers: dict[str, str] | None = None, content: IO[bytes] | None = None
    ) -> requests.Response:
        """Not through oras's client, which holds an upload in memory and retries a fault for minutes."""
        url = urljoin(self._base, path)
        is_registry = url.startswith(urljoin(self._base, "/"))
        start = content.tell() if content else 0

        def send() -> requests.Response:
            if content:
                content.seek(start)
            given = (headers or {}) | (self._authorization if is_registry else {})
            return self._session.request(method, url, headers=given, data=content)

        if (response := send()).status_code == 401 and is_registry:
            response.close()
            self._authorization = self._answer_to(response)
            response = send()
        return response

    def _answer_to(self, challenge: requests.Response) -> dict[str, str]:
        scheme = challenge.headers.get("WWW-Authenticate", "").lower()
        wants_token = scheme.startswith("bearer") and 'realm="' in scheme
        backend = oras.auth.get_auth_backend("token" if wants_token else "basic", self._session)
        if credentials := _credentials(self._host):
            backend.set_basic_auth(*credentials)
        return dict(backend.authenticate_request(challenge, {})[0]) if credentials or wants_token else {}


def _check(response: requests.Response) -> None:
    if small_body(response) is None:
        response.raise_for_status()


def _tag(name: str) -> str:
    """The end of a name is its hash."""
    return re.sub(r"[^\w.-]", "_", name)[-_LONGEST_TAG:].lstrip(".-")


def _credentials(host: str) -> tuple[str, str] | None:
    of_this_job = None
    if os.environ.get("CI_REGISTRY") == host and (password := os.environ.get("CI_REGISTRY_PASSWORD")):
        of_this_job = os.environ.get("CI_REGISTRY_USER", "gitlab-ci-token"), password
    for config in _login_files():
        with suppress(docker.errors.DockerException, ValueError, AttributeError, TypeError):
            found = docker.auth.load_config(config_dict=json.loads(config)).resolve_authconfig(host) or {}
            found = {name.lower(): value for name, value in found.items()}
            # A job's token dies with it, and a shell runner keeps the login of an earlier job.
            is_of_another_job = of_this_job and found.get("username") == of_this_job[0]
            if found.get("username") and found.get("password") and not is_of_another_job:
                return found["username"], found["password"]
    return of_this_job


def _login_files() -> Iterator[Any]:
    """What docker login, podman login, apptainer registry login and GitLab leave. All have one format."""
    home, variable = Path.home(), os.environ.get
    for path in (
        Path(variable("DOCKER_CONFIG") or home / ".docker", "config.json"),
        Path(variable("REGISTRY_AUTH_FILE") or f"{variable('XDG_RUNTIME_DIR')}/containers/auth.json"),
        Path(variable("XDG_CONFIG_HOME") or home / ".config", "containers/auth.json"),
        Path(variable("APPTAINER_CONFIGDIR") or home / ".apptainer", "docker-config.json"),
    ):
        with suppress(OSError):
            yield path.read_bytes()
    yield variable("DOCKER_AUTH_CONFIG", "")
