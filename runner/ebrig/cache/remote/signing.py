"""Signing statements with an OpenSSH key, and deciding whose signatures count."""

import base64
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec, padding, rsa

from ebrig.cache.remote.statement import SignedStatement, Statement
from ebrig.core.errors import UsageError
from ebrig.core.files.reading import read_text
from ebrig.core.request import TRUST_ANY, RemoteOptions

# So that nothing which this key signs elsewhere can pass for a statement.
_CONTEXT = b"ebrig remote cache\0"
# A line may begin with options or a name, as in authorized_keys and allowed_signers.
_PUBLIC_KEY = re.compile(r"(?<!\S)(?:ssh-ed25519|ssh-rsa|ecdsa-sha2-nistp\d+)\s+[A-Za-z0-9+/=]+")
_MAKE_ONE = "Make a key with: ssh-keygen -t ed25519 -N '' -f ebrig-key"


class Keyring:
    """Making one reads the keys, and raises UsageError for any that cannot be used."""

    def __init__(self, options: RemoteOptions, context: bytes = _CONTEXT) -> None:
        self._context = context
        self._private = _private_key(options.sign_key) if options.sign_key else None
        self._trusts_any = TRUST_ANY in options.trust
        listed = [each for path in options.trust if path != TRUST_ANY for each in _public_keys(Path(path))]
        self._revoked = {_as_text(key) for key, marker in listed if marker == "@revoked"}
        # An authority only signs other keys.
        keys = [key for key, marker in listed if not marker] + (
            [self._private.public_key()] if self._private else []
        )
        self._trusted = {_as_text(key): key for key in keys}
        self.signers: list[str | None] = [*self._trusted, *[None] * self._trusts_any]  # None does not sign

    def sign(self, statement: Statement) -> SignedStatement:
        text = statement.model_dump_json()
        if not self._private:
            return SignedStatement(statement=text)
        public = self._private.public_key()
        signature = self._private.sign(self._context + text.encode(), *_scheme(public))
        return SignedStatement(
            statement=text, public_key=_as_text(public), signature=base64.b64encode(signature).decode()
        )

    def objection_to(self, signed: SignedStatement) -> str | None:
        if signed.public_key in self._revoked:
            return "it is signed with a key that is revoked"
        return None if self._trusts_any else self.doubt_about(signed)

    def doubt_about(self, signed: SignedStatement) -> str | None:
        """As if --trust any were not given."""
        if not signed.signature:
            return "it is not signed"
        if not (key := self._trusted.get(signed.public_key or "")):
            return "it is signed with a key that you do not trust"
        try:
            key.verify(
                base64.b64decode(signed.signature), self._context + signed.statement.encode(), *_scheme(key)
            )
        except (InvalidSignature, ValueError):
            return "its signature is not valid"
        return None


def _scheme(public_key: Any) -> tuple[Any, ...]:
    if isinstance(public_key, rsa.RSAPublicKey):
        return padding.PKCS1v15(), hashes.SHA512()
    return (ec.ECDSA(hashes.SHA512()),) if isinstance(public_key, ec.EllipticCurvePublicKey) else ()


def _as_text(public_key: Any) -> str:
    return str(
        public_key.public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH).decode()
    )


def _private_key(path: Path) -> Any:
    text = read_text("signing key", path)
    try:
        key = serialization.load_ssh_private_key(text.encode(), None)
    except TypeError:
        remedy = f"Use a key without one, and keep it in a CI variable or a private file. {_MAKE_ONE}"
        raise UsageError(f"The signing key {path} has a passphrase.", remedy) from None
    except (ValueError, UnsupportedAlgorithm):
        key = None
    if not key or not _PUBLIC_KEY.match(_as_text(key.public_key())):
        remedy = "This is a public key. Give its private half." if _PUBLIC_KEY.search(text) else _MAKE_ONE
        raise UsageError(f"{path} is not an OpenSSH private key of type Ed25519, ECDSA or RSA.", remedy)
    return key


def _public_keys(path: Path) -> Iterator[tuple[Any, str | None]]:
    """Each with the word that makes it no signer's key, if its line has one."""
    text = read_text("--trust file", path)
    if "PRIVATE KEY" in text:
        raise UsageError(f"{path} is a private key.", "Give --trust its public half, which ends in .pub.")
    numbered = enumerate(map(str.strip, text.splitlines()), 1)
    lines = [(number, line) for number, line in numbered if line and not line.startswith(("#", "```"))]
    if not lines:
        raise UsageError(f"{path} holds no public key.", "Write one OpenSSH public key on each line.")
    for number, line in lines:
        try:
            found = _PUBLIC_KEY.search(line)
            key = serialization.load_ssh_public_key(" ".join(found[0].split() if found else []).encode())
            marker = re.search(r"@revoked|cert-authority", line[: found.start() if found else 0].lower())
            yield key, marker[0] if marker else None
        except (ValueError, UnsupportedAlgorithm):
            raise UsageError(
                f"Line {number} of {path} is not an OpenSSH public key of type Ed25519, ECDSA or RSA.",
                "Write each key on one line, as in its .pub file. Begin a comment with #.",
            ) from None
