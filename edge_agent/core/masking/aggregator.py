"""The coordinator's side of one masked sum.

Each `take_` method checks one device's reply and raises BadMessage, changing nothing, if it is unfit.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice
from struct import Struct

from edge_agent.core.errors import BadMessage, BadSum
from edge_agent.core.identity.keys import KEY_BYTES, AgreementKey, verify
from edge_agent.core.masking import shamir
from edge_agent.core.masking.disputes import Dispute
from edge_agent.core.masking.exchange import (
    SALT_BYTES,
    TAG_BYTES,
    Complaint,
    Confirmation,
    Confirmations,
    Context,
    Entry,
    Proof,
    Relay,
    Release,
    Roster,
    Shares,
    Survivors,
    Upload,
    cohort_digest,
    commit_to,
    pair_mask,
    pair_sign,
    roster_digest,
    tag_of,
    verify_advert,
)
from edge_agent.core.masking.graph import Graph
from edge_agent.core.masking.ring import Mask, Masker, Ring, RunningSum, Vector, apply_masks
from edge_agent.core.randomness import SEED_BYTES

_SEALED_SHARE_BYTES = 2 * shamir.SHARE_BYTES + 16
_TRIAL_KEY = AgreementKey(bytes(KEY_BYTES))


class Entries(dict[str, Entry]):
    """The adverts for one sum, less whatever would make the other devices refuse the roster."""

    def __init__(self, context: Context) -> None:
        super().__init__()
        self.context = context
        self._keys: set[bytes] = set()

    def take(self, entry: Entry) -> None:
        verify_advert(entry, self.context)
        keys = {entry.advert.channel_key, entry.advert.mask_key}
        if len(keys - self._keys) < 2:
            raise BadMessage("a key that is already in the roster")
        for key in keys:
            _TRIAL_KEY.agree(key)
        self._keys |= keys
        self[entry.device] = entry


class _Pigeonholes:
    """A share from each of its neighbours for each device. Objects would take thrice the room."""

    def __init__(self, devices: Sequence[str], share_bytes: int) -> None:
        self._devices, self._record = devices, Struct(f"<I{share_bytes}s")
        self._holes = {device: bytearray() for device in devices}

    def put(self, sender: int, shares: Mapping[str, bytes]) -> None:
        for device in shares.keys() & self._holes.keys():
            self._holes[device] += self._record.pack(sender, shares[device])

    def __getitem__(self, device: str) -> dict[str, bytes]:
        records = sorted(dict(self._record.iter_unpack(self._holes[device])).items())
        return {self._devices[sender]: share for sender, share in records}


class Aggregator:
    """`entries` must be in random order, since that decides who is whose neighbour."""

    def __init__(
        self, context: Context, graph: Graph, entries: Sequence[Entry], layout: bytes, rings: Sequence[Ring]
    ) -> None:
        self.disputes: list[Dispute] = []
        self._graph, self._entries, self._layout = graph, entries, layout
        self._positions = {entry.device: position for position, entry in enumerate(entries)}
        self.devices = list(self._positions)
        self._cohort = cohort_digest(entries)
        self._roster = roster_digest(context, self.roster(self.devices[0]))
        self._sum = RunningSum(rings)
        self._shares: dict[str, Shares] = {}
        self._sealed = _Pigeonholes(self.devices, _SEALED_SHARE_BYTES)
        self._uploaded: set[str] = set()
        self._confirmations: dict[str, bytes] = {}
        self._releasers: set[str] = set()
        self._seeds = _Pigeonholes(self.devices, SEED_BYTES)
        self._opened = _Pigeonholes(self.devices, shamir.SHARE_BYTES)

    def roster(self, device: str) -> Roster:
        around = self._graph.around(self._positions[device])
        return Roster(
            [self._entries[position] for position in around],
            self._layout,
            self._graph.size,
            self._cohort,
            around[0],
        )

    def take_shares(self, device: str, shares: Shares) -> None:
        sealed = shares.by_recipient
        sizes = {*map(len, sealed.values())}
        if sealed.keys() != {*self._neighbours(device)} or sizes != {_SEALED_SHARE_BYTES}:
            raise BadMessage("shares that don't match the roster")
        if (len(shares.salt), len(shares.tags)) != (SALT_BYTES, 2 * TAG_BYTES * len(self._graph.holders(0))):
            raise BadMessage("tags that don't match the shares")
        self._shares[device] = replace(shares, by_recipient={})
        self._sealed.put(self._positions[device], sealed)

    def relay(self, device: str) -> Relay:
        return Relay(self._sealed[device])

    def proof(self, device: str) -> Proof:
        return Proof(self.relay(device))

    def take_complaint(self, device: str, complaint: Complaint) -> None:
        if not self.relay(device).by_sender.keys() >= {*complaint.dealers}:
            raise BadMessage("a complaint about shares that it wasn't sent")
        self.disputes += [(dealer, device) for dealer in complaint.dealers]

    def take_upload(self, device: str, upload: Upload | Complaint) -> None:
        if device in self._uploaded:
            raise BadMessage("a second upload")
        if isinstance(upload, Upload):
            self._sum.add(upload.rings)
            self._uploaded.add(device)
        elif upload.dealers:
            self.take_complaint(device, upload)
        else:
            raise BadMessage("a complaint about no one")

    @cached_property
    def survivors(self) -> Survivors:
        """Read it only once uploads have closed."""
        return Survivors.of(map(self._positions.__getitem__, self._uploaded), self._graph.size)

    def survivors_for(self, device: str) -> Survivors:
        return self.survivors

    @property
    def uploaders(self) -> list[str]:
        return sorted(self._uploaded)

    def take_confirmation(self, device: str, confirmation: Confirmation) -> None:
        position = self._positions[device]
        statement = (self._roster, position, self.survivors.bitmap)
        verify(self._entries[position].identity, confirmation.signature, "survivors", *statement)
        self._confirmations[device] = confirmation.signature

    def confirmations(self, device: str) -> Confirmations:
        signers = islice(
            (peer for peer in self._neighbours(device) if peer in self._confirmations), self._graph.threshold
        )
        return Confirmations({peer: self._confirmations[peer] for peer in signers})

    def take_release(self, device: str, release: Release) -> None:
        for parts, size in ((release.shares, shamir.SHARE_BYTES), (release.seeds, SEED_BYTES)):
            if any(len(part) != size for part in parts.values()):
                raise BadMessage("shares of the wrong size")
        self._releasers.add(device)
        self._seeds.put(self._positions[device], release.seeds)
        self._opened.put(self._positions[device], release.shares)

    def unmask(self, masker: Masker = apply_masks) -> Vector:
        """The sum of the survivors' vectors."""
        masker(self._sum.total, list(self._corrections()))
        return self._sum.total

    def _corrections(self) -> Iterator[Mask]:
        """Seeds that were given outright come last, so that bad shares are found out even if unneeded."""
        secrets = {
            device: self._rebuild(device, self._released(device)) or self._rebuild_warily(device)
            for device in self._shares
        }
        for device, secret in secrets.items():
            if device in self._uploaded:
                yield Mask(
                    _required(secret or self._if_advertised(device, self._seeds[device].get(device, b""))), -1
                )
            else:
                yield from self._masks_of_dropout(device, secret)

    def _masks_of_dropout(self, device: str, secret: bytes | None) -> Iterator[Mask]:
        """Adding the masks that it would have added cancels its peers' halves."""
        key, given = secret and AgreementKey(secret), self._seeds[device]
        for survivor in self._uploaded.intersection(self._neighbours(device)):
            if key:
                yield pair_mask(key, device, self._entries[self._positions[survivor]], self._roster)
            else:
                yield Mask(_required(given.get(survivor)), pair_sign(device, survivor))

    def _if_advertised(self, device: str, secret: bytes) -> bytes | None:
        advert = self._entries[self._positions[device]].advert
        if device in self._uploaded:
            return secret if commit_to(secret) == advert.seed_commitment else None
        return secret if AgreementKey(secret).public == advert.mask_key else None

    def _neighbours(self, device: str) -> list[str]:
        own = self._positions[device]
        return [self.devices[position] for position in self._graph.around(own) if position != own]

    def _holders(self, device: str) -> list[str]:
        return [self.devices[position] for position in self._graph.holders(self._positions[device])]

    def _released(self, device: str) -> Iterator[tuple[int, bytes]]:
        """The shares of its secret, by their holders' places. One that was held back is empty."""
        opened = self._opened[device]
        for place, holder in enumerate(self._holders(device)):
            if holder in self._releasers:
                yield place, opened.get(holder, b"")

    def _rebuild(self, device: str, shares: Iterable[tuple[int, bytes]]) -> bytes | None:
        return self._if_advertised(device, shamir.combine(dict(islice(shares, self._graph.threshold))))

    def _rebuild_warily(self, device: str) -> bytes | None:
        """From the shares that match their tags. The others are disputed."""
        dealt, holders, true = self._shares[device], self._holders(device), {}
        for place, share in self._released(device):
            start = TAG_BYTES * (place if device in self._uploaded else len(holders) + place)
            if dealt.tags.startswith(tag_of(share, dealt.salt), start):
                true[place] = share
            else:
                self.disputes.append((device, holders[place]))
        secret = self._rebuild(device, true.items())
        if not secret and len(true) >= self._graph.threshold:
            self.disputes.append((device, device))
        return secret


def _required(seed: bytes | None) -> bytes:
    if not seed:
        raise BadSum("the devices' shares don't rebuild what was advertised")
    return seed
