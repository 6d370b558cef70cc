"""Hashes in place of the two elliptic curves, which would take most of a seed's time.

A signature still holds for one key and one statement alone, and two keys still agree with each other alone.
"""

from hashlib import sha256, sha512
from unittest.mock import patch

from cryptography.exceptions import InvalidSignature

from edge_agent.core.identity import keys
from edge_agent.core.masking import aggregator


class _Key:
    def __init__(self, public):
        self._public = public

    from_public_bytes = classmethod(lambda cls, public: cls(public))
    from_private_bytes = classmethod(lambda cls, secret: cls(sha256(secret).digest()))

    def public_key(self):
        return self

    def public_bytes_raw(self):
        return self._public

    def exchange(self, peer):
        return sha256(b"".join(sorted((self._public, peer.public_bytes_raw())))).digest()

    def verify(self, signature, statement):
        if signature != sha512(self._public + statement).digest():
            raise InvalidSignature


def _sign(key, purpose, *parts):
    return sha512(key.public + keys._statement(purpose, parts)).digest()


def cheap_curves():
    return [
        patch.multiple(keys, Ed25519PublicKey=_Key, X25519PrivateKey=_Key, X25519PublicKey=_Key),
        patch.object(keys.SigningKey, "sign", _sign),
        patch.object(aggregator._TRIAL_KEY, "_key", _Key(bytes(32))),
    ]
