"""The coordinator's side of one masked sum.

Each `take_` method checks one device's reply and raises BadMessage, changing nothing, if it is unfit.
"""

from collections.abc import Sequence
from itertools import islice

from edge_agent.core.errors import BadMessage, BadSum
from edge_agent.core.identity.keys import KEY_BYTES, AgreementKey, verify
from edge_agent.core.masking import shamir
from edge_agent.core.masking.exchange import (
    Confirmation,
    Confirmations,
    Context,
    Entry,
    Relay,
    Release,
    Roster,
    Shares,
    Survivors,
    Upload,
    commit_to,
    pair_mask,
    roster_digest,
    verify_advert,
)
from edge_agent.core.masking.ring import Ring, RunningSum, Vector, apply_mask
from edge_agent.core.masking.threshold import threshold

_SEALED_SHARE_BYTES = 2 * shamir.SHARE_BYTES + 16
_TRIAL_KEY = AgreementKey(bytes(KEY_BYTES))


def check_entry(entry: Entry, context: Context, others: Sequence[Entry]) -> None:
    """Keeps out of the roster whatever would make the other devices refuse it."""
    verify_advert(entry, context)
    keys = {entry.advert.channel_key, entry.advert.mask_key}
    if len(keys) < 2 or any(keys & {other.advert.channel_key, other.advert.mask_key} for other in others):
        raise BadMessage("a key that is already in the roster")
    for key in keys:
        _TRIAL_KEY.agree(key)


class Aggregator:
    def __init__(self, context: Context, roster: Roster, rings: Sequence[Ring]) -> None:
        self.threshold = threshold(len(roster.entries), context.dropout)
        self._entries = {entry.device: entry for entry in roster.entries}
        self._roster = roster_digest(context, roster)
        self._sum = RunningSum(rings)
        self._shares: dict[str, Shares] = {}
        self._uploaded: set[str] = set()
        self._confirmations: dict[str, bytes] = {}
        self._releases: dict[str, Release] = {}

    def take_shares(self, device: str, shares: Shares) -> None:
        sealed = shares.by_recipient
        if sealed.keys() != self._entries.keys() - {device} or {*map(len, sealed.values())} != {
            _SEALED_SHARE_BYTES
        }:
            raise BadMessage("shares that don't match the roster")
        self._shares[device] = shares

    def relay(self, device: str) -> Relay:
        return Relay(
            {peer: shares.by_recipient[device] for peer, shares in self._shares.items() if peer != device}
        )

    def take_upload(self, device: str, upload: Upload) -> None:
        if device in self._uploaded:
            raise BadMessage("a second upload")
        self._sum.add(upload.rings)
        self._uploaded.add(device)

    def survivors(self) -> Survivors:
        return Survivors(sorted(self._uploaded))

    def take_confirmation(self, device: str, confirmation: Confirmation) -> None:
        statement = (self._roster, device, self.survivors().devices)
        verify(self._entries[device].identity, confirmation.signature, "survivors", *statement)
        self._confirmations[device] = confirmation.signature

    def confirmations(self) -> Confirmations:
        return Confirmations(dict(islice(self._confirmations.items(), self.threshold)))

    def take_release(self, device: str, release: Release) -> None:
        if any(len(share) != shamir.SHARE_BYTES for share in release.shares.values()):
            raise BadMessage("shares of the wrong size")
        self._releases[device] = release

    def unmask(self) -> Vector:
        """The sum of the survivors' vectors."""
        total = self._sum.total
        for device in self._shares:
            secret, advert = self._rebuild(device), self._entries[device].advert
            if device in self._uploaded and commit_to(secret) == advert.seed_commitment:
                apply_mask(total, secret, sign=-1)
            elif device not in self._uploaded and (key := AgreementKey(secret)).public == advert.mask_key:
                # Adding the masks that the dropout would have added cancels its peers' halves.
                for survivor in self._uploaded:
                    seed, sign = pair_mask(key, device, self._entries[survivor], self._roster)
                    apply_mask(total, seed, sign=sign)
            else:
                raise BadSum("the devices' shares don't rebuild what was advertised")
        return total

    def _rebuild(self, device: str) -> bytes:
        shares = (
            (place, self._releases[holder].shares[device])
            for place, holder in enumerate(self._entries)
            if holder in self._releases and device in self._releases[holder].shares
        )
        return shamir.combine(dict(islice(shares, self.threshold)))
