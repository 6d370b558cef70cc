"""The messages of one masked sum, in order, and what both roles derive from them.

device:       Advert            Shares           Upload              Confirmation                 Release
coordinator:           Roster            Relay            Survivors                 Confirmations
"""

from dataclasses import dataclass

from edge_agent.core.identity.certificates import Certificate, Trust
from edge_agent.core.identity.keys import AgreementKey, verify
from edge_agent.core.randomness import derive_key, digest


@dataclass(frozen=True)
class Context:
    """What a sum belongs to. Every signature and mask is bound to it."""

    trust: Trust
    terms: bytes
    """A digest of the round's terms: protocol version, fleet, task, round, plan and model."""
    number: int
    """Counts the key exchanges within the round."""
    dropout: float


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
    layout: bytes
    """The packed layout of the vector to sum."""


@dataclass(frozen=True)
class Shares:
    by_recipient: dict[str, bytes]


@dataclass(frozen=True)
class Relay:
    by_sender: dict[str, bytes]


@dataclass(frozen=True)
class Upload:
    rings: list[bytes]


@dataclass(frozen=True)
class Survivors:
    devices: list[str]


@dataclass(frozen=True)
class Confirmation:
    signature: bytes


@dataclass(frozen=True)
class Confirmations:
    signatures: dict[str, bytes]


@dataclass(frozen=True)
class Release:
    """For each survivor a share of its self-mask seed, and for each dropout a share of its mask key."""

    shares: dict[str, bytes]


def advert_statement(context: Context, device: str, *keys: bytes) -> tuple[object, ...]:
    return (context.terms, context.number, device, *keys)


def verify_advert(entry: Entry, context: Context) -> None:
    advert = entry.advert
    keys = (advert.channel_key, advert.mask_key, advert.seed_commitment)
    verify(entry.identity, advert.signature, "advert", *advert_statement(context, entry.device, *keys))


def commit_to(seed: bytes) -> bytes:
    return digest("self mask", seed)


def roster_digest(context: Context, roster: Roster) -> bytes:
    """Devices that were told different things derive different masks, which then don't cancel."""
    entries = [(entry.identity, *vars(entry.advert).values()) for entry in roster.entries]
    return digest(context.terms, context.number, entries, roster.layout)


def pair_mask(own: AgreementKey, device: str, peer: Entry, roster: bytes) -> tuple[bytes, int]:
    """The seed that `device` and `peer` share, and the sign with which `device` applies its mask."""
    seed = derive_key(own.agree(peer.advert.mask_key), "pair mask", roster, *sorted((device, peer.device)))
    return seed, 1 if device < peer.device else -1
