"""Files as people save them, to text."""

from charset_normalizer import from_bytes


def decode_text(data: bytes) -> str:
    return str(from_bytes(data, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1.0).best() or "")
