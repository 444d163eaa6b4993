"""Signing keys, and Debian's docker-registry on loopback with each kind of login."""

import base64
import datetime
import http.server
import json
import threading
import time
from contextlib import ExitStack, contextmanager
from urllib.parse import parse_qs, urlsplit

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ed25519, padding, rsa

import loopback_registry

USER, PASSWORD = "builder", "a password"
_HASHED = "$2b$04$abcdefghijklmnopqrstuuQCzP7jzWZS/E3GL4oF3LWbHm3pfKHH."
_BASIC = base64.b64encode(f"{USER}:{PASSWORD}".encode()).decode()


def key_pair(path, key=None):
    """The private file, and beside it the public one."""
    key, openssh = key or ed25519.Ed25519PrivateKey.generate(), serialization.PrivateFormat.OpenSSH
    path.write_bytes(key.private_bytes(serialization.Encoding.PEM, openssh, serialization.NoEncryption()))
    public = key.public_key().public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
    path.with_suffix(".pub").write_bytes(public + b" a comment\n")
    return path, path.with_suffix(".pub")


def login(host):
    """What docker login writes."""
    return json.dumps({"auths": {host: {"auth": _BASIC}}})


@contextmanager
def serving(handler, tls=None):
    """Yields the address of a loopback server."""
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        server.socket = tls.wrap_socket(server.socket, server_side=True) if tls else server.socket
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


@contextmanager
def registry(folder, kind="open"):
    """Yields its address. `kind` is open, password, or token as with GitLab."""
    folder.mkdir()
    settings = {}
    with ExitStack() as stack:
        if kind == "password":
            (folder / "users").write_text(f"{USER}:{_HASHED}\n")
            settings["auth"] = {"htpasswd": {"realm": "test", "path": str(folder / "users")}}
        elif kind == "token":
            address = stack.enter_context(serving(_token_service(certificate := folder / "issuer.pem")))
            names = {"service": "test", "issuer": "test", "rootcertbundle": str(certificate)}
            settings["auth"] = {"token": {"realm": f"http://{address}/token", **names}}
        yield stack.enter_context(loopback_registry.running(folder, **settings))


def _token_service(certificate_file):
    """Anyone may pull, and the user may push."""
    key, name = rsa.generate_private_key(65537, 2048), x509.Name.from_rfc4514_string("CN=test")
    now, day = datetime.datetime.now(datetime.UTC), datetime.timedelta(days=1)
    certificate = x509.CertificateBuilder(name, name, key.public_key(), 1, now - day, now + day).sign(
        key, hashes.SHA256()
    )
    certificate_file.write_bytes(certificate.public_bytes(serialization.Encoding.PEM))
    chain = [base64.b64encode(certificate.public_bytes(serialization.Encoding.DER)).decode()]

    def encoded(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            _, repository, wanted = parse_qs(urlsplit(self.path).query)["scope"][0].split(":")
            actions = wanted.split(",") if self.headers["Authorization"] == f"Basic {_BASIC}" else ["pull"]
            access = [{"type": "repository", "name": repository, "actions": actions}]
            claims = {"iss": "test", "aud": "test", "exp": int(time.time()) + 600, "access": access}
            parts = [{"typ": "JWT", "alg": "RS256", "x5c": chain}, claims]
            text = b".".join(encoded(json.dumps(part).encode()) for part in parts)
            token = text + b"." + encoded(key.sign(text, padding.PKCS1v15(), hashes.SHA256()))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"token": token.decode()}).encode())

        def log_message(self, *_):
            pass

    return Handler
