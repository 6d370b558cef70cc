"""What goes down to devices, under zstd."""

import sys
from io import BytesIO

from edge_agent.core.errors import BadMessage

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
