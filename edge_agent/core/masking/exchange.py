"""The messages of one masked sum, in order, and what both roles derive from them.

device:       Advert            Shares           Upload              Confirmation                 Release
coordinator:           Roster            Relay            Survivors                 Confirmations

Where an upload can't be made twice, a Proof and its Complaint come before the Relay.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from hashlib import blake2s

from edge_agent.core.identity.certificates import Certificate, Trust
from edge_agent.core.identity.keys import AgreementKey, verify
from edge_agent.core.masking.graph import Assumptions
from edge_agent.core.masking.ring import Mask
from edge_agent.core.randomness import derive_key, digest

SALT_BYTES, TAG_BYTES = 8, 2


@dataclass(frozen=True)
class Context:
    """What a sum belongs to. Every signature and mask is bound to it."""

    trust: Trust
    terms: bytes
    """A digest of the round's terms: protocol version, fleet, task, round, plan and model."""
    number: int
    """Counts the key exchanges within the round."""
    assumed: Assumptions


@dataclass(frozen=True)
class Advert:
    channel_key: bytes
    mask_key: bytes
    seed_commitment: bytes
    signature: bytes


@dataclass(frozen=True)
class Entry:
    certificate: Certificate
    advert: Advert

    @property
    def device(self) -> str:
        return self.certificate.application.device

    @property
    def identity(self) -> bytes:
        return self.certificate.application.identity


@dataclass(frozen=True)
class Roster:
    entries: list[Entry]
    """The recipient and its neighbours, in order."""
    layout: bytes
    """The packed layout of the vector to sum."""
    size: int
    cohort: bytes
    """A digest of all the entries. On the complete graph, a device checks it."""
    first: int = 0
    """The position of the first entry."""


@dataclass(frozen=True)
class Shares:
    by_recipient: dict[str, bytes]
    salt: bytes
    tags: bytes
    """Of the seed's shares and then the key's. They show a false one up, as no holder is told the salt."""


@dataclass(frozen=True)
class Relay:
    by_sender: dict[str, bytes]


@dataclass(frozen=True)
class Proof:
    """A relay to try out, before anything is at stake."""

    relay: Relay


@dataclass(frozen=True)
class Upload:
    rings: list[bytes]


@dataclass(frozen=True)
class Complaint:
    """Whose shares don't decrypt. After a relay, it replaces an upload that might never be unmasked."""

    dealers: list[str]


@dataclass(frozen=True)
class Survivors:
    bitmap: bytes
    """A bit for each position."""

    @classmethod
    def of(cls, positions: Iterable[int], size: int) -> "Survivors":
        return cls(sum(1 << position for position in positions).to_bytes(-(-size // 8), "little"))

    def __contains__(self, position: int) -> bool:
        return bool(self.bitmap[position // 8] >> position % 8 & 1)

    def __len__(self) -> int:
        return int.from_bytes(self.bitmap, "little").bit_count()


@dataclass(frozen=True)
class Confirmation:
    signature: bytes
    """It covers the device's position too. Otherwise a small ring could pass for a large one, whose devices
    each add less noise."""


@dataclass(frozen=True)
class Confirmations:
    signatures: dict[str, bytes]


@dataclass(frozen=True)
class Release:
    """For each survivor a share of its self-mask seed, and for each dropout a share of its mask key."""

    shares: dict[str, bytes]
    seeds: dict[str, bytes]
    """Of its own masks that won't cancel: its self-mask, and the one that it has with each dropout.

    They are about to be rebuilt anyway, and with them it doesn't matter what shares were dealt. They are
    given only on the complete graph, where no other list of survivors can have been confirmed.
    """


def advert_statement(context: Context, device: str, *keys: bytes) -> tuple[object, ...]:
    return (context.terms, context.number, device, *keys)


def verify_advert(entry: Entry, context: Context) -> None:
    advert = entry.advert
    keys = (advert.channel_key, advert.mask_key, advert.seed_commitment)
    verify(entry.identity, advert.signature, "advert", *advert_statement(context, entry.device, *keys))


def commit_to(seed: bytes) -> bytes:
    return digest("self mask", seed)


def tag_of(share: bytes, salt: bytes) -> bytes:
    return blake2s(share, salt=salt, digest_size=TAG_BYTES).digest()


def cohort_digest(entries: Iterable[Entry]) -> bytes:
    return digest(*((entry.identity, *vars(entry.advert).values()) for entry in entries))


def roster_digest(context: Context, roster: Roster) -> bytes:
    """Devices that were told different things derive different masks, which then don't cancel."""
    return digest(context.terms, context.number, roster.size, roster.cohort, roster.layout)


def pair_mask(own: AgreementKey, device: str, peer: Entry, roster: bytes) -> Mask:
    """The seed that `device` and `peer` share, and the sign with which `device` applies its mask."""
    seed = derive_key(own.agree(peer.advert.mask_key), "pair mask", roster, *sorted((device, peer.device)))
    return Mask(seed, pair_sign(device, peer.device))


def pair_sign(device: str, peer: str) -> int:
    return 1 if device < peer else -1
