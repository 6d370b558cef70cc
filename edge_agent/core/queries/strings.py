"""A block's strings, spelled one way and hashed alike on every device."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import blake2s

import numpy as np

from edge_agent.core.queries.kind import Integers, Matches


@dataclass(frozen=True)
class Strings:
    """Each different cell of each group, in UTF-8, with the rows that hold it."""

    texts: Sequence[bytes]
    groups: Integers
    rows: Integers


def count_strings(block: Matches) -> Strings:
    found = [
        (_spelled(text), group, rows)
        for group in np.unique(block.groups).tolist()
        for cell, rows in Counter(block.cells[0][block.groups == group].tolist()).items()
        if (text := cell.strip())
    ]
    texts, groups, counts = zip(*found, strict=True) if found else ((), (), ())
    return Strings(texts, np.array(groups, np.int64), np.array(counts, np.int64))


def _spelled(text: str) -> bytes:
    """Letter case is kept. An accent is the same however it was composed, and 4.0 is the same as 4."""
    if text.endswith((".0", ",0")) and text[:-2].removeprefix("-").isdecimal():
        text = text[:-2]
    return unicodedata.normalize("NFC", text).encode(errors="replace")


def hash_strings(texts: Sequence[bytes], seed: bytes) -> Integers:
    """56 bits each."""
    digests = b"".join([blake2s(seed + text).digest() for text in texts])
    return np.asarray(np.frombuffer(digests, "<u8")[::4] >> np.uint64(8), np.int64)
