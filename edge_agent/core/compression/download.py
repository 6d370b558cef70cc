"""What goes down to devices, under zstd."""

import math
import sys
from io import BytesIO

import numpy as np

from edge_agent.core.errors import BadMessage
from edge_agent.core.plan import Weights

if sys.version_info >= (3, 14):
    import compression.zstd as zstd
else:
    import zstandard as zstd


def compress(data: bytes) -> bytes:
    return zstd.compress(data, 1)


def decompress(data: bytes, size: int) -> bytes:
    """Reads no more than the promised `size`, whatever the data would inflate to."""
    try:
        with zstd.open(BytesIO(data), "rb") as stream:
            inflated: bytes = stream.read(size + 1)
    except (zstd.ZstdError, EOFError) as error:
        raise BadMessage("a damaged download") from error
    if len(inflated) != size:
        raise BadMessage("a download of the wrong size")
    return inflated


def weights_to_bytes(weights: Weights) -> bytes:
    """The tensors end to end, with each float's top byte set apart: it is the one that compresses."""
    words = np.concatenate([tensor.ravel() for tensor in weights.values()]).astype("<f4", copy=False)
    halves = words.view("<u2")
    low, high = halves[0::2], halves[1::2]
    return b"".join([low.tobytes(), high.astype(np.uint8).tobytes(), (high >> 8).astype(np.uint8).tobytes()])


def weights_from_bytes(data: bytes, shapes: dict[str, tuple[int, ...]]) -> Weights:
    sizes = [math.prod(shape) for shape in shapes.values()]
    count = sum(sizes)
    if len(data) != 4 * count:
        raise BadMessage("weights that don't fit the plan")
    words = np.frombuffer(data, np.uint8, count, offset=3 * count).astype("<u4")
    words <<= 8
    words |= np.frombuffer(data, np.uint8, count, offset=2 * count)
    words <<= 16
    words |= np.frombuffer(data, "<u2", count)
    tensors = np.split(words.view("<f4"), np.cumsum(sizes)[:-1])
    return {
        name: tensor.reshape(shape) for (name, shape), tensor in zip(shapes.items(), tensors, strict=True)
    }
