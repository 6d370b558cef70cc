"""What a device and the coordinator say to each other inside a session."""

from dataclasses import dataclass, field

from edge_agent.core.errors import Reason
from edge_agent.core.masking.exchange import (
    Advert,
    Complaint,
    Confirmation,
    Confirmations,
    Proof,
    Relay,
    Release,
    Roster,
    Shares,
    Survivors,
    Upload,
)
from edge_agent.core.masking.graph import Assumptions
from edge_agent.core.privacy.noise import Noise
from edge_agent.core.protocol.blobs import Blob, Fetch, Piece
from edge_agent.core.protocol.directions import Directions
from edge_agent.core.protocol.handshake import Signed
from edge_agent.core.protocol.offers import ModelStatus, Offer
from edge_agent.core.protocol.publication import WORTH_SHARING_BYTES, Publication
from edge_agent.core.protocol.work import Work
from edge_agent.core.randomness import digest
from edge_agent.core.records import pack, tag_union
from edge_agent.core.settings import require


@dataclass(frozen=True)
class CheckIn:
    """Sent when a session opens and whenever any of it changes."""

    version: str
    platform: str
    blockers: tuple[str, ...] = ()
    """The names of the conditions that keep the device from working."""
    can_train: bool = True
    boot: bytes = b""
    """Drawn at each start of the agent. With `starts`, it shows up two devices with one identity."""
    starts: int = 0
    directions: bytes = b""
    """The fingerprint of the brokers that the device knows."""
    min_cohort: int = 3
    models: dict[str, ModelStatus] = field(default_factory=dict)

    def __post_init__(self) -> None:
        require(
            0 <= self.starts < 2**62 and max(len(self.boot), len(self.directions)) <= 32, "an oversized field"
        )
        texts = (self.version, self.platform, *self.blockers, *self.models)
        require(not any("\0" in text for text in texts), "text that PostgreSQL can't store")


@dataclass(frozen=True)
class Goodbye:
    pass


@dataclass(frozen=True)
class Terms(Signed):
    """Invites a device to a round. Every device of the round gets the same terms."""

    purpose = "terms"
    protocol: int
    task: str
    name: str
    round: int
    epoch: int
    """Rises each time the coordinator starts."""
    ticket: int
    """Rises with each attempt at any round within an epoch."""
    max_devices: int
    masking: bool
    assumed: Assumptions
    work: Work
    noise: Noise | None = None
    key: bytes = b""
    """Opens the round's publications, if it has any."""

    @property
    def own_noise(self) -> bool:
        """Central noise is only the coordinator's word, so a device protects itself as if there were none."""
        return self.noise is not None and not self.noise.central

    def publications(self, *, skips_crypto: bool) -> dict[Blob, Publication]:
        return {
            blob: Publication(blob, key=self.key, task=self.task, slot=slot, skips_crypto=skips_crypto)
            for slot, blob in enumerate(self.work.blobs)
            if self.key and blob.size * self.max_devices >= WORTH_SHARING_BYTES
        }

    def digest(self) -> bytes:
        return digest(pack(self))


@dataclass(frozen=True)
class Ready:
    """The work is done, and the device can join a sum."""

    advert: Advert | None


@dataclass(frozen=True)
class NextSum:
    """Asks for Ready again, with fresh keys: for the round's next sum, or after too many dropouts."""


@dataclass(frozen=True)
class Collect:
    """Asks for an upload with no masks."""

    layout: bytes
    cohort: int


@dataclass(frozen=True)
class Decline:
    reason: Reason


@dataclass(frozen=True)
class Dismiss:
    pass


Request = Terms | Roster | Proof | Relay | Survivors | Confirmations | Collect | NextSum | Dismiss
Reply = Ready | Shares | Upload | Complaint | Confirmation | Release | Decline
tag_union(Request)
tag_union(Reply)


@dataclass(frozen=True)
class RoundRequest:
    ticket: int
    body: Request


@dataclass(frozen=True)
class RoundReply:
    ticket: int
    body: Reply


Message = CheckIn | Directions | Goodbye | Offer | Fetch | Piece | RoundRequest | RoundReply
tag_union(Message)
