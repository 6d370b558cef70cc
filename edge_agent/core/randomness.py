"""Random bytes: secret ones from an `Entropy`, and streams that two parties derive alike from a seed.

Streams are ChaCha20, which is fast without AES instructions and, unlike numpy's generators, never changes.
"""

from collections.abc import Callable
from hashlib import sha256
from typing import TYPE_CHECKING

import msgpack
from cryptography.hazmat.primitives.ciphers import Cipher, CipherContext
from cryptography.hazmat.primitives.ciphers.algorithms import ChaCha20
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Entropy = Callable[[int], bytes]
"""Returns that many unpredictable bytes: `os.urandom`, except in a seeded simulation."""

SEED_BYTES = 32


def digest(*parts: object) -> bytes:
    return sha256(msgpack.packb(parts)).digest()


def derive_key(secret: bytes, *context: object) -> bytes:
    return HKDF(SHA256(), SEED_BYTES, salt=None, info=digest(*context)).derive(secret)


def keystream(seed: bytes) -> CipherContext:
    return Cipher(ChaCha20(seed, bytes(16)), mode=None).encryptor()


def seeded(seed: bytes) -> Entropy:
    stream = keystream(seed)
    return lambda count: stream.update(bytes(count))


def random_signs(entropy: Entropy, count: int) -> "NDArray[np.int8]":
    import numpy as np  # Keys and certificates use this module too, in commands that need no numpy.

    bits = np.unpackbits(np.frombuffer(entropy(-(-count // 8)), np.uint8), count=count).view(np.int8)
    return -bits | np.int8(1)


def random_integer(entropy: Entropy) -> int:
    return int.from_bytes(entropy(8))


def jittered(seconds: float, entropy: Entropy) -> float:
    """Between half and all of `seconds`, so that devices that lost contact together return apart."""
    return seconds * (0.5 + random_integer(entropy) / 2**65)


def spread_over(seconds: float, entropy: Entropy) -> float:
    """From half a second to `seconds`, evenly."""
    return 0.5 + (seconds - 0.5) * random_integer(entropy) / 2**64
