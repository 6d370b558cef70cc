"""Released models: what the coordinator offers, and what a device reports."""

import re
import unicodedata
from dataclasses import dataclass

from edge_agent.core.errors import Reason
from edge_agent.core.interface import Interface
from edge_agent.core.protocol.blobs import Blob
from edge_agent.core.protocol.handshake import Signed
from edge_agent.core.settings import require

DOWNLOAD_CONDITIONS = frozenset({"network", "data_cap", "readings"})
"""A release downloads on battery or in use, but not while one of these fails."""


def require_name(name: str) -> None:
    """A model's name becomes a file's on every device, so nothing in it may mean something in a path."""
    unmarked = name[:1] + "".join(each for each in name[1:] if unicodedata.category(each) not in ("Mn", "Mc"))
    require(
        re.fullmatch(r"\w[\w .-]{0,63}", unmarked) is not None and len(name.encode()) <= 200,
        f"A name must be 1 to 64 letters, digits, spaces, dots or dashes, and start with a letter or digit. "
        f"{name!r:.80} isn't.",
    )


@dataclass(frozen=True)
class Edition:
    version: int
    blob: Blob
    interface: Interface


@dataclass(frozen=True)
class Offer(Signed):
    """The edition of a model that a device should have; none, after a first release is rolled back.

    A device takes only a rising `sequence`, so going back to an older edition needs a newly signed offer.
    """

    purpose = "offer"
    name: str
    sequence: int
    edition: Edition | None

    def __post_init__(self) -> None:
        require_name(self.name)


@dataclass(frozen=True)
class ModelStatus:
    sequence: int = 0
    """Of the last offer that the device carried out."""
    version: int = 0
    """0 if none is installed."""
    failed_sequence: int = 0
    problem: Reason | None = None

    def __post_init__(self) -> None:
        numbers = (self.sequence, self.version, self.failed_sequence)
        require(all(0 <= number < 2**62 for number in numbers), "an impossible number")
