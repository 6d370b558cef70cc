"""Vectors of integers modulo a power of two, and the masks that hide them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from edge_agent.core.errors import BadMessage
from edge_agent.core.randomness import keystream

Integers = NDArray[np.integer[Any]]
Vector = list[Integers]
"""One array for each ring width in use."""

_ZEROS = memoryview(bytes(1 << 17))
_STREAMS_AT_ONCE = 128  # Each holds a cipher, and a large cohort's dropouts leave a great many.


@dataclass(frozen=True)
class Ring:
    """`size` integers modulo 2**bits. They sit in the next wider machine word, whose overflow is harmless."""

    bits: int
    size: int

    def __post_init__(self) -> None:
        if not 1 <= self.bits <= 64:
            raise BadMessage("an impossible ring")

    @property
    def word_bytes(self) -> int:
        return next(width for width in (1, 2, 4, 8) if 8 * width >= self.bits)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(f"<u{self.word_bytes}")

    @property
    def packed_bytes(self) -> int:
        return self.bits // 8 * self.size + self.bits % 8 * -(-self.size // 8)

    def zeros(self) -> Integers:
        return np.zeros(self.size, self.dtype)

    def pack(self, values: Integers) -> bytes:
        """The whole bytes of each value, then one plane for each bit that is left."""
        whole, spare = divmod(self.bits, 8)
        octets = values.view(np.uint8).reshape(self.size, self.word_bytes)
        planes = [np.packbits(octets[:, whole] & (1 << bit)).tobytes() for bit in range(spare)]
        return b"".join([_as_one(octets[:, :whole]).tobytes(), *planes])

    def unpack(self, data: bytes) -> Integers:
        if len(data) != self.packed_bytes:
            raise BadMessage("an upload of the wrong size")
        if self.bits == 8 * self.word_bytes:
            return np.frombuffer(data, self.dtype)
        whole, spare = divmod(self.bits, 8)
        head, tail = np.split(np.frombuffer(data, np.uint8), [whole * self.size])
        octets = np.zeros((self.size, self.word_bytes), np.uint8)
        _as_one(octets[:, :whole])[:] = _as_one(head.reshape(self.size, whole))
        for bit, plane in enumerate(tail.reshape(spare, -(-self.size // 8))):
            octets[:, whole] |= np.unpackbits(plane, count=self.size) * np.uint8(1 << bit)
        return octets.view(self.dtype).ravel()

    def centre(self, values: Integers) -> Integers:
        """The residues nearest to zero, as signed integers."""
        signed: Integers = values.view(f"<i{self.word_bytes}")
        unused = 8 * self.word_bytes - self.bits
        return (signed << unused) >> unused if unused else signed


def _as_one(octets: NDArray[np.uint8]) -> NDArray[Any]:
    """Each row as one item, which numpy copies twice as fast."""
    return octets.view(f"V{octets.shape[1]}") if octets.shape[1] > 1 else octets


class Mask(NamedTuple):
    seed: bytes
    sign: int


Masker = Callable[[Vector, Sequence[Mask]], None]
"""`apply_masks`, or something that does the same elsewhere."""


def apply_masks(vector: Vector, masks: Sequence[Mask]) -> None:
    """Adds or subtracts, in place, each seed's mask."""
    for first in range(0, len(masks), _STREAMS_AT_ONCE):
        _apply_together(vector, masks[first : first + _STREAMS_AT_ONCE])


def _apply_together(vector: Vector, masks: Sequence[Mask]) -> None:
    """A piece takes them all while it is in cache."""
    streams = [(keystream(seed), np.add if sign > 0 else np.subtract) for seed, sign in masks]
    for values in vector:
        step = len(_ZEROS) // values.itemsize
        for start in range(0, len(values), step):
            piece = values[start : start + step]
            zeros, buffer = _ZEROS[: piece.nbytes], bytearray(piece.nbytes)
            mask = np.frombuffer(buffer, piece.dtype)
            for stream, combine in streams:
                stream.update_into(zeros, buffer)
                combine(piece, mask, out=piece)


def pack_vector(rings: Sequence[Ring], vector: Vector) -> list[bytes]:
    return [ring.pack(values) for ring, values in zip(rings, vector, strict=True)]


def unpack_vector(rings: Sequence[Ring], packed: Sequence[bytes]) -> Vector:
    if len(packed) != len(rings):
        raise BadMessage("an upload of the wrong size")
    return [ring.unpack(data) for ring, data in zip(rings, packed, strict=True)]


class RunningSum:
    """Adds uploads as they come, so that none is kept."""

    def __init__(self, rings: Sequence[Ring]) -> None:
        self._rings = rings
        self.total: Vector = [ring.zeros() for ring in rings]

    def add(self, packed: Sequence[bytes]) -> None:
        for total, values in zip(self.total, unpack_vector(self._rings, packed), strict=True):
            total += values
