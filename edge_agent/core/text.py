"""Files as people save them, to text."""

from charset_normalizer import CharsetMatch, from_bytes


def decode_text(data: bytes) -> str:
    return str(_best_match(data) or "")


def encoding_of(start: bytes) -> str | None:
    """For a file too large to decode at once. None if its start is not text."""
    match = _best_match(start)
    return None if match is None else match.encoding


def _best_match(data: bytes) -> CharsetMatch | None:
    return from_bytes(data, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0).best()
