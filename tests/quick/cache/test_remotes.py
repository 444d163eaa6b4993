import base64
import functools
import hashlib
import http.server
import ipaddress
import json
import os
import shutil
import socket
import ssl
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import Encoding, NoEncryption, PrivateFormat

from ebrig.cache.builds import BuildCache
from ebrig.cache.entry import Entry
from ebrig.cache.remote import entries, patience, registry, stores
from ebrig.cache.remote.faults import RemoteFault
from ebrig.cache.remote.remotes import RemoteCaches
from ebrig.core.process import Watchdog
from ebrig.core.request import Options
from tests.support.remotes import key_pair, serving
from tests.support.testbed import CHECKOUT


def remotes(*urls, **options):
    return RemoteCaches(Options(remote_cache=urls or ["remote"], **options), Watchdog())


def push(name="app+1", url="remote", **options):
    Path("content").write_text(name)
    remotes(url, push=True, **options).push([name], Path.cwd(), ["content"])


def pull(source, name="app+1"):
    """Its content, or the warning."""
    if not (offer := next(source.offers([name], name), None)):
        return " ".join(finding.message for finding in source.pull_faults.new_findings())
    Path("pulled").mkdir()
    source.pull(offer, Path("pulled").absolute())
    return Path("pulled/content").read_text()


@pytest.fixture
def keys(here):
    return key_pair(here / "key")


@pytest.mark.parametrize(
    "make",
    [
        lambda: None,
        lambda: ec.generate_private_key(ec.SECP256R1()),
        lambda: rsa.generate_private_key(65537, 2048),
    ],
)
def test_each_kind_of_key_signs(here, make):
    private, public = key_pair(here / "key", make())
    push(sign_key=private)

    assert pull(remotes(trust=public)) == "app+1"


def test_keys_are_read_as_people_save_them(keys):
    private, public = keys
    private.write_bytes(b"\xef\xbb\xbf" + private.read_bytes().strip().replace(b"\n", b"\r\n"))
    public.write_bytes(
        b'\xef\xbb\xbf# Our CI\r\n\r\nci@example.org namespaces="a" ' + public.read_bytes().strip()
    )
    push(sign_key=private)

    assert pull(remotes(trust=public)) == "app+1"


def test_only_what_a_trusted_key_signed_for_that_name_is_offered(here, keys):
    private, public = keys
    push("unsigned", trust="any")
    push("stranger", sign_key=key_pair(here / "stranger")[0])
    for name in ("sound", "altered"):
        push(name, sign_key=private)
    statements = here / "remote/statements"
    (statements / "renamed.json").write_bytes((statements / "sound.json").read_bytes())
    (statements / "cut.json").write_bytes((statements / "sound.json").read_bytes()[:50])
    signed = json.loads((statements / "altered.json").read_text())
    signed["statement"] = signed["statement"].replace('"bytes":', '"bytes":1')
    (statements / "altered.json").write_text(json.dumps(signed))

    reasons = {
        name: pull(remotes(trust=public), name).rpartition(": ")[2]
        for name in ("unsigned", "stranger", "altered", "renamed", "cut", "absent")
    }

    assert reasons == {
        "unsigned": "it is not signed.",
        "stranger": "it is signed with a key that you do not trust.",
        "altered": "its signature is not valid.",
        "renamed": "it was signed for another name.",
        "cut": "it is damaged, or a newer ebrig wrote it.",
        "absent": "",
    }
    assert pull(remotes(trust="any"), "stranger") == "stranger"


@pytest.mark.parametrize(
    ("marker", "reason"), [("@revoked *", "is revoked"), ("* cert-authority", "do not trust")]
)
def test_a_marked_key_is_no_signers(here, keys, marker, reason):
    push(sign_key=keys[0])
    (here / "marked").write_text(f"{marker} {keys[1].read_text()}")

    assert reason in pull(remotes(trust=[here / "marked", *[keys[1], "any"] * ("revoked" in marker)]))


def test_what_only_trust_any_let_through_is_never_signed(here, keys):
    source, cache = (
        remotes(CHECKOUT / "tests/fixtures/remote-cache-1", trust="any"),
        BuildCache(here / "cache"),
    )
    [offer] = source.offers([key := "base-1.0-abfc3967f0104bcf38ea75ec"], "it")
    entries.pull(source, cache, offer, lambda: True, lambda: None)

    with pytest.raises(RemoteFault, match="must not vouch"):
        entries.push(remotes(push=True, sign_key=keys[0]), cache.entry(key))
    assert entries.push(remotes(push=True, trust="any"), cache.entry(key))


def test_a_registry_gets_no_cookie_no_other_login_and_patience_when_it_asks_for_it(here, monkeypatch):
    seen = []
    (here / "netrc").write_text("machine 127.0.0.1 login git password other\n")

    class Registry(http.server.BaseHTTPRequestHandler):
        def answer(self):
            content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
            login = base64.b64decode(self.headers.get("Authorization", "").removeprefix("Basic "))
            code = 403 if "Cookie" in self.headers else 201 if login == b"gitlab-ci-token:new" else 401
            if code == 201 and self.command == "PUT":
                seen.append(content)
                code = 429 if len(seen) == 1 else code
            self.send_response(code)
            for name, value in {
                "Set-Cookie": "sid=1",
                "Location": "/v2/up",
                "WWW-Authenticate": "Basic",
            }.items():
                self.send_header(name, value)
            self.send_header("Retry-After", "0")
            self.end_headers()

        do_POST = do_PUT = answer

        def do_GET(self):
            self.send_error(404)

    with serving(Registry) as host:
        earlier = base64.b64encode(b"gitlab-ci-token:of an earlier job").decode()
        (here / "config.json").write_text(json.dumps({"auths": {host: {"auth": earlier}}}))
        given = {
            "NETRC": here / "netrc",
            "DOCKER_CONFIG": here,
            "CI_REGISTRY": host,
            "CI_REGISTRY_PASSWORD": "new",
        }
        for name, value in given.items():
            monkeypatch.setenv(name, str(value))
        push(url=f"oci://{host}/cache", trust="any")

    refused, archive, config, _ = seen
    assert refused == archive != b""
    assert datetime.now(UTC) - datetime.fromisoformat(json.loads(config)["created"]) < timedelta(minutes=5)


def test_a_push_outlasts_a_pause_and_a_piece_is_sent_again_from_its_own_start(here, monkeypatch):
    monkeypatch.setattr(stores, "_SECONDS_TO_CONNECT", 0.2)
    monkeypatch.setattr(patience, "GRACE_SECONDS", 0.2)
    monkeypatch.setattr(registry, "_PIECE_BYTES", 12_000_000)  # more than the sockets hold
    (here / "large").write_bytes(os.urandom(13_000_000))
    seen = []

    class Registry(http.server.BaseHTTPRequestHandler):
        def do_PUT(self):
            time.sleep(0 if seen else 1)
            content = self.rfile.read(int(self.headers["Content-Length"]))
            seen.append((len(content), self.path.endswith(hashlib.sha256(content).hexdigest())))
            self.send_response({2: 429, 3: 401}.get(len(seen), 201))
            self.end_headers()

        def do_POST(self):
            self.send_response(202)
            self.end_headers()

        def do_GET(self):
            self.send_error(404)

    with serving(Registry) as host:
        remotes(f"oci://{host}/cache", push=True, trust="any").push(["app"], here, ["large"])

    first, *second, _, _ = seen
    assert first == (12_000_000, True) and second == [(second[0][0], True)] * 3


def test_a_replaced_archive_is_not_unpacked(here, keys):
    push(sign_key=keys[0])
    [signed] = here.glob("remote/archives/*")
    push("other", "elsewhere", trust="any")
    next(here.glob("elsewhere/archives/*")).replace(signed)

    with pytest.raises(RemoteFault, match="damaged"):
        pull(remotes(trust=keys[1]))

    assert not list((here / "pulled").iterdir())


def test_a_web_server_serves_the_folder_after_a_remote_that_is_down(here, keys):
    push(sign_key=keys[0])
    with socket.create_server(("127.0.0.1", 0)) as closed:
        down = f"oci://127.0.0.1:{closed.getsockname()[1]}/cache"

    with serving(functools.partial(http.server.SimpleHTTPRequestHandler, directory=here)) as address:
        source = remotes(down, f"http://{address}/remote/", trust=keys[1])
        assert pull(source) == "app+1"

    [warning] = source.pull_faults.new_findings()
    assert warning.message == f"Could not pull app+1 from {down}: the connection to the server failed."


def test_https_needs_a_certificate_that_is_trusted(here, keys):
    push(sign_key=keys[0])
    key, name = ec.generate_private_key(ec.SECP256R1()), x509.Name.from_rfc4514_string("CN=test")
    now, day = datetime.now(UTC), timedelta(days=1)
    draft = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day)
    host = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1"))])
    public = draft.add_extension(host, False).sign(key, hashes.SHA256()).public_bytes(Encoding.PEM)
    (here / "ca.pem").write_bytes(public)
    (here / "server.pem").write_bytes(
        key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption()) + public
    )
    (tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)).load_cert_chain(here / "server.pem")

    with serving(functools.partial(http.server.SimpleHTTPRequestHandler, directory=here), tls) as address:
        url = f"https://{address}/remote"
        assert "certificate is not trusted" in pull(remotes(url, trust=keys[1]))
        assert pull(remotes(url, trust=keys[1], ca_certificate=here / "ca.pem")) == "app+1"


def test_a_server_that_trickles_is_waited_for_once(monkeypatch):
    monkeypatch.setattr(patience, "GRACE_SECONDS", 0.2)
    asked = []

    class Trickling(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            for letter in b"HTTP/1.0 404 Not Found\r\n\r\n":
                self.wfile.write(bytes([letter]))
                time.sleep(0.05)

    with serving(Trickling) as address:
        source = remotes(f"http://{address}", trust="any")
        assert not [offer for name in "abc" for offer in source.offers([name], name)]

    [warning] = source.pull_faults.new_findings()
    assert (len(asked), warning.evidence) == (1, ["a", "b", "c"])
    assert warning.message.endswith("too slow, or does not answer.")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--remote-cache remote", "A remote cache needs --trust"),
        ("--push --sign-key key", "no remote cache to push to"),
        ("--remote-cache remote --trust key.pub --push", "Pushing needs a key"),
        ("--remote-cache https://cache.example --sign-key key --push", "cannot push to the web server"),
        ("--remote-cache http://cache.example --trust any", "allowed only on loopback"),
        ("--remote-cache oci://me:secret@registry.example/cache --trust any", "must not hold a password"),
        ("--remote-cache oci://registry.example/cache:latest --trust any", "with no tag"),
        ("--remote-cache registry.example/cache --trust any", "Write oci://registry.example/cache or ./"),
        ("--remote-cache remote --trust key", "is a private key"),
        ("--remote-cache remote --sign-key key.pub", "This is a public key"),
        ("--remote-cache remote --trust key.pb", "Did you mean 'key.pub'?"),
        ("--remote-cache remote --trust app.eb", "Line 1 of"),
    ],
)
def test_bad_settings_start_nothing(ebrig, here, keys, options, message):
    (here / "app.eb").write_text("name = 'app'\n")

    printed = ebrig("build", "app.eb", "--os", "debian-12", *options.split())

    assert (printed.code, message in printed.err, "secret" in printed.err) == (2, True, False), printed
    assert not (here / "ebrig-runs").exists()


def test_a_remote_cache_of_format_version_1_still_gives_its_entry(here):
    folder = CHECKOUT / "tests/fixtures/remote-cache-1"
    [statement] = folder.glob("statements/*.json")
    source = remotes(folder, trust=folder / "builder.pub")
    [offer] = source.offers([statement.stem], "it")

    source.pull(offer, here)

    assert Entry(here).check() == []


def test_a_colleagues_push_leaves_the_sites_entry(here):
    keys = {name: key_pair(here / name) for name in ("site", "colleague")}
    for name, (private, _) in keys.items():
        Path("content").write_text(name)
        remotes(push=True, sign_key=private).push(["app+1"], here, ["content"])
    Path("content").write_text("nobody")
    remotes(push=True, trust=["any"]).push(["app+1"], here, ["content"])

    for name, (_, public) in keys.items():
        source = remotes(trust=[str(public)])
        assert (pull(source), list(source.pull_faults.new_findings())) == (name, [])
        shutil.rmtree("pulled")
    both = remotes(trust=[str(public) for _, public in keys.values()])
    both.note_unusable(next(both.offers(["app+1"], "app")))
    assert pull(both) == "colleague"


def test_the_newest_image_of_any_trusted_signer_is_current(here):
    keys = [key_pair(here / name) for name in ("old", "new")]
    for number, (private, _) in enumerate(keys):
        image = {
            "name": "os",
            "id": str(number) * 32,
            "reference": f"localhost/ebrig/os:{'0' * 12}",
            "labels": {},
        }
        remotes(push=True, sign_key=private).push(["os"], here, [], image=image)

    def current(*pairs):
        return next(
            remotes(trust=[str(public) for _, public in pairs]).offers(["os"], "")
        ).statement.image.id[0]

    assert (current(keys[0]), current(*keys)) == ("0", "1")


def test_an_entry_whose_archive_is_gone_is_not_there(here):
    push(trust=["any"])
    assert remotes(push=True, trust=["any"]).pushed("app+1")

    shutil.rmtree("remote/archives")

    assert not remotes(push=True, trust=["any"]).pushed("app+1")
