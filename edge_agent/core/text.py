"""Files as people save them, to text."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from charset_normalizer import CharsetMatch


def decode_text(data: bytes) -> str:
    return data.decode() if _is_ascii(data) else str(_best_match(data) or "")


def encoding_of(start: bytes) -> str | None:
    """For a file too large to decode at once. None if its start is not text."""
    if _is_ascii(start):
        return "utf_8"
    match = _best_match(start)
    return None if match is None else match.encoding


def _is_ascii(data: bytes) -> bool:
    return data.isascii() and b"\0" not in data  # UTF-16 has zeros.


def _best_match(data: bytes) -> "CharsetMatch | None":
    from charset_normalizer import from_bytes  # It takes 2.6 MiB, and most devices never need it.

    # The first encoding that fits wins. Left to judge what looks odd, the library prefers "Â°C" to "°C".
    encodings = ["utf_8", "utf_16", "cp1252"]
    return from_bytes(data, cp_isolation=encodings, threshold=float("inf"), steps=1, chunk_size=1).best()
