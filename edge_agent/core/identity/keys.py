"""Ed25519 signatures over labelled statements, and X25519 key agreement."""

from hashlib import sha256

import msgpack
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey

from edge_agent.core.errors import BadMessage

KEY_BYTES = 32


def key_id(public_key: bytes) -> str:
    """The name of a device, an invitation or a fleet."""
    return sha256(public_key).hexdigest()[:16]


class SigningKey:
    def __init__(self, secret: bytes) -> None:
        self.secret = secret
        self.private_key = Ed25519PrivateKey.from_private_bytes(secret)
        self.public = self.private_key.public_key().public_bytes_raw()
        self.id = key_id(self.public)

    def sign(self, purpose: str, *parts: object) -> bytes:
        """The purpose keeps a signature from being passed off as one of another kind."""
        return self.private_key.sign(_statement(purpose, parts))


def verify(public_key: bytes, signature: bytes, purpose: str, *parts: object) -> None:
    try:
        Ed25519PublicKey.from_public_bytes(public_key).verify(signature, _statement(purpose, parts))
    except (InvalidSignature, ValueError) as error:
        raise BadMessage(f"bad signature on {purpose}") from error


def _statement(purpose: str, parts: tuple[object, ...]) -> bytes:
    statement: bytes = msgpack.packb(("edgefed", purpose, *parts))
    return statement


class AgreementKey:
    def __init__(self, secret: bytes) -> None:
        self.secret = secret
        self._key = X25519PrivateKey.from_private_bytes(secret)
        self.public = self._key.public_key().public_bytes_raw()

    def agree(self, peer: bytes) -> bytes:
        try:
            return self._key.exchange(X25519PublicKey.from_public_bytes(peer))
        except ValueError as error:  # OpenSSL also refuses a key that gives an all-zero secret.
            raise BadMessage("a key that gives no shared secret") from error
