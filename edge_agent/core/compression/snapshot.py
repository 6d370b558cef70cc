"""A model as devices hold it: integer codes, which every processor turns into the same floats.

A tensor's codes count steps of a power of two, or are the bits of its float32 values. A device that holds an
earlier snapshot gets only the difference of codes, which is mostly zeros.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from hashlib import sha256
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edge_agent.core.errors import BadMessage
from edge_agent.core.plan import Weights
from edge_agent.core.records import pack, unpack

EXACT = -1000
"""In place of an exponent, it marks float32 bits."""
_WIDEST_EXPONENT = 100

Codes = NDArray[np.int32]


@dataclass(frozen=True)
class _Packed:
    exponents: list[int]
    planes: list[list[bytes]]
    """For each tensor, its lowest bytes and then any higher ones. Like bytes compress best."""


@dataclass(frozen=True, eq=False)
class Snapshot:
    exponents: list[int]
    codes: list[Codes]

    @classmethod
    def of(cls, weights: Weights, exponents: Sequence[int]) -> "Snapshot":
        """A tensor is kept exactly where its steps would be too fine for float32."""
        chosen, codes = [], []
        for tensor, exponent in zip(weights.values(), exponents, strict=True):
            flat = tensor.ravel()
            exact = abs(exponent) > _WIDEST_EXPONENT or max(flat.max(), -flat.min()) >= math.ldexp(
                1, exponent + 20
            )
            chosen.append(EXACT if exact else exponent)
            codes.append(
                flat.view(np.int32) if exact else np.rint(flat * np.float32(2.0**-exponent)).astype(np.int32)
            )
        return cls(chosen, codes)

    @classmethod
    def from_bytes(cls, data: bytes, base: "Snapshot | None" = None) -> "Snapshot":
        packed = unpack(data, _Packed)
        try:
            codes = []
            for index, (exponent, planes) in enumerate(zip(packed.exponents, packed.planes, strict=True)):
                words = _join(planes)
                if exponent != EXACT:
                    if abs(exponent) > _WIDEST_EXPONENT:
                        raise BadMessage("a model with an impossible step")
                    words = (words >> 1) ^ -(words & 1)
                    if base and (guess := base.guess(index, exponent)) is not None:
                        words += guess
                codes.append(words)
        except (ValueError, IndexError) as error:
            raise BadMessage("a model that doesn't fit the one held") from error
        return cls(packed.exponents, codes)

    def to_bytes(self, base: "Snapshot | None" = None) -> bytes:
        planes = []
        for index, (exponent, words) in enumerate(zip(self.exponents, self.codes, strict=True)):
            if exponent != EXACT:
                if base and (guess := base.guess(index, exponent)) is not None:
                    words = words - guess
                words = (words << 1) ^ (words >> 31)  # Small of either sign becomes small and positive.
            planes.append(_split(words))
        return pack(_Packed(self.exponents, planes))

    def guess(self, index: int, exponent: int) -> Codes | None:
        """A tensor's codes, in steps of another size."""
        finer = self.exponents[index] - exponent
        if self.exponents[index] == EXACT or abs(finer) > 8:
            return None
        if not finer:
            return self.codes[index]
        return self.codes[index] << finer if finer > 0 else self.codes[index] >> -finer

    @cached_property
    def digest(self) -> bytes:
        hasher = sha256(repr(self.exponents).encode())
        for codes in self.codes:
            hasher.update(codes.data)
        return hasher.digest()

    def models(self, shapes: Mapping[str, tuple[int, ...]], count: int = 1) -> list[Weights]:
        """It holds this many of those shapes, one after another."""
        if [codes.size for codes in self.codes] != [math.prod(shape) for shape in shapes.values()] * count:
            raise BadMessage("weights that don't fit the plan")
        tensors = (
            codes.view(np.float32)
            if exponent == EXACT
            else np.multiply(codes, 2.0**exponent, dtype=np.float32)
            for exponent, codes in zip(self.exponents, self.codes, strict=True)
        )
        return [{name: next(tensors).reshape(shape) for name, shape in shapes.items()} for _ in range(count)]

    def to_arrays(self) -> list[NDArray[Any]]:
        return [np.frombuffer(self.digest, np.uint8), np.array(self.exponents), *self.codes]

    @classmethod
    def from_arrays(cls, arrays: Sequence[NDArray[Any]]) -> "Snapshot":
        digest, exponents, *codes = arrays
        snapshot = cls(exponents.tolist(), codes)
        vars(snapshot)["digest"] = digest.tobytes()
        return snapshot


def _split(words: Codes) -> list[bytes]:
    width = max(1, -(-int(words.view(np.uint32).max()).bit_length() // 8))
    return [(words >> 8 * plane if plane else words).astype(np.uint8).tobytes() for plane in range(width)]


def _join(planes: list[bytes]) -> Codes:
    words = np.frombuffer(planes[-1], np.uint8).astype(np.int32)
    for plane in planes[-2::-1]:
        words <<= 8
        words |= np.frombuffer(plane, np.uint8)
    return words
