"""A bundle's signature. It is of the manifest, which has the hashes of all else."""

import hashlib
from typing import TYPE_CHECKING

from ebrig.cache.remote.statement import SignedStatement, Statement
from ebrig.core.errors import UsageError
from ebrig.core.request import RemoteOptions

if TYPE_CHECKING:
    from ebrig.cache.remote.signing import Keyring

SIGNATURE = "manifest.sig"
_CONTEXT = b"ebrig bundle\0"


def keyring_of(options: RemoteOptions) -> "Keyring":
    from ebrig.cache.remote.signing import Keyring  # cryptography is slow to load

    return Keyring(options, _CONTEXT)


def signature_of(manifest: bytes, keyring: "Keyring") -> bytes:
    statement = Statement(name="bundle", sha256=hashlib.sha256(manifest).hexdigest(), bytes=len(manifest))
    return keyring.sign(statement).model_dump_json().encode()


def check_signature(signature: bytes | None, manifest: bytes, keyring: "Keyring", name: str) -> None:
    try:
        signed = (
            SignedStatement.model_validate_json(signature) if signature else SignedStatement(statement="")
        )
        objection = keyring.objection_to(signed)
        if signed.signature and not objection:
            signed_digest = Statement.model_validate_json(signed.statement).sha256
            if signed_digest != hashlib.sha256(manifest).hexdigest():
                objection = "it was changed after it was signed"
    except ValueError:
        objection = "its signature is damaged"
    if objection:
        remedy = "Nothing was written. Get a bundle that was exported with --sign-key, and --trust that key."
        raise UsageError(f"{name} is not trusted: {objection}.", remedy)
