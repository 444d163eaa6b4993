import os

import pytest
import requests

from ebrig.cache.remote import registry
from ebrig.cache.remote.faults import RemoteFault
from ebrig.cache.remote.remotes import RemoteCaches
from ebrig.core.process import Watchdog
from ebrig.core.request import Options
from tests.support import remotes

NAME = "Gtk+-" + "long" * 40 + "-0123456789abcdef01234567"


@pytest.fixture
def connect(folder, monkeypatch):
    for name in ("HOME", "DOCKER_CONFIG", "XDG_RUNTIME_DIR", "XDG_CONFIG_HOME"):
        monkeypatch.setenv(name, str(folder))
    (folder / "content").write_text("text")
    given = {"sign_key": remotes.key_pair(folder / "key")[0], "push": True, "cache_dir": folder / "cache"}
    return lambda address: RemoteCaches(
        Options(remote_cache=f"oci://{address}/site/cache", **given), Watchdog()
    )


def pulled(source, folder):
    [offer] = source.offers([NAME, "absent"], "it")
    (folder / "pulled").mkdir()
    source.pull(offer, folder / "pulled")
    return (folder / "pulled/content").read_text()


def test_an_entry_is_an_ordinary_image_in_an_open_registry(folder, connect):
    with remotes.registry(folder / "registry") as address:
        connect(address).push([NAME], folder, ["content"])

        assert pulled(connect(address), folder) == "text"
        repository = f"http://{address}/v2/site/cache"
        [tag] = requests.get(f"{repository}/tags/list").json()["tags"]
        kind = "application/vnd.oci.image.manifest.v1+json"
        manifest = requests.get(f"{repository}/manifests/{tag}", headers={"Accept": kind}).json()

    assert "artifactType" not in manifest
    assert [part["mediaType"] for part in [manifest["config"], *manifest["layers"]]] == [
        "application/vnd.oci.image.config.v1+json",
        "application/vnd.oci.image.layer.v1.tar+zstd",
    ]


def test_a_large_entry_goes_up_in_pieces_and_counts_only_with_all_of_them(folder, connect, monkeypatch):
    monkeypatch.setattr(registry, "_PIECE_BYTES", 100_000)
    (folder / "content").write_text(text := os.urandom(250_000).hex())

    with remotes.registry(folder / "registry") as address:
        connect(address).push([NAME], folder, ["content"])

        assert pulled(connect(address), folder) == text
        statement = connect(address).pushed(NAME)
        blobs = [next(folder.glob(f"registry/**/blobs/**/{each}/data")) for each in statement.pieces]
        assert [blob.stat().st_size for blob in blobs] == [100_000, 100_000, statement.bytes - 200_000]
        blobs[1].unlink()
        assert connect(address).pushed(NAME) is None


@pytest.mark.parametrize(
    ("kind", "login"), [("password", "docker"), ("token", "gitlab"), ("token", "podman")]
)
def test_a_registry_takes_the_login_that_is_there(folder, connect, monkeypatch, kind, login):
    with remotes.registry(folder / "registry", kind) as address:
        with pytest.raises(RemoteFault, match="refuses access"):
            connect(address).push([NAME], folder, ["content"])
        if login == "gitlab":
            for name, value in {"": address, "_USER": remotes.USER, "_PASSWORD": remotes.PASSWORD}.items():
                monkeypatch.setenv(f"CI_REGISTRY{name}", value)
        else:
            (folder / "containers").mkdir()
            (folder / ("config.json" if login == "docker" else "containers/auth.json")).write_text(
                remotes.login(address)
            )

        source = connect(address)
        assert source.pushed(NAME) is None  # which leaves it with a token that allows only pulling
        source.push([NAME], folder, ["content"])

        assert pulled(connect(address), folder) == "text"
