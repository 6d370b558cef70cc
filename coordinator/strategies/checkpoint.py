"""All that the server carries from one round to the next."""

from dataclasses import dataclass, field

import numpy as np

from edge_agent.core.plan import Tensor, Weights
from edge_agent.core.records import pack_versioned, unpack_versioned

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Checkpoint:
    models: list[Weights]
    """What devices receive: one for each slot of the local rule."""
    memory: dict[str, Weights] = field(default_factory=dict)
    """The server step's arrays, by what they are about."""
    main: int = 0
    """The slot of the model to save."""

    @property
    def weights(self) -> Weights:
        return self.models[self.main]

    @property
    def finite(self) -> bool:
        groups = (*self.models, *self.memory.values())
        return all(np.isfinite(tensor).all() for group in groups for tensor in group.values())

    def to_bytes(self) -> bytes:
        memory = {name: _pack(arrays) for name, arrays in self.memory.items()}
        return pack_versioned(
            _Round([_pack(model) for model in self.models], memory, self.main), FORMAT_VERSION
        )

    @classmethod
    def from_bytes(cls, data: bytes) -> "Checkpoint":
        stored = unpack_versioned(data, _Round, FORMAT_VERSION)
        memory = {name: _unpack(arrays) for name, arrays in stored.memory.items()}
        return cls([_unpack(model) for model in stored.models], memory, stored.main)


@dataclass(frozen=True)
class _Round:
    models: list[dict[str, Tensor]]
    memory: dict[str, dict[str, Tensor]]
    main: int


def _pack(arrays: Weights) -> dict[str, Tensor]:
    return {name: Tensor.of(array) for name, array in arrays.items()}


def _unpack(tensors: dict[str, Tensor]) -> Weights:
    return {name: tensor.array() for name, tensor in tensors.items()}
