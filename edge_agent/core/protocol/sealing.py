"""The cipher of sessions and publications, and what stands in for it in a simulation that skips crypto."""

from typing import Any

from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

_TAG = bytes(16)


class Unsealed:
    """It hides and proves nothing, and takes the same room."""

    def encrypt(self, nonce: bytes, data: bytes, associated_data: None) -> bytes:
        return data + _TAG

    def decrypt(self, nonce: bytes, data: memoryview, associated_data: None) -> Any:
        return data[: -len(_TAG)]


def cipher_for(key: bytes, *, skips_crypto: bool) -> ChaCha20Poly1305 | Unsealed:
    return Unsealed() if skips_crypto else ChaCha20Poly1305(key)
