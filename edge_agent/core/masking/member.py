"""A device's side of one masked sum. Its secrets live in memory alone, and each step runs once."""

from contextlib import suppress
from dataclasses import replace

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import ChaCha20Poly1305

from edge_agent.core.errors import BadMessage, Reason, SitOut
from edge_agent.core.identity.certificates import verify_certificate
from edge_agent.core.identity.keys import KEY_BYTES, AgreementKey, SigningKey, verify
from edge_agent.core.masking import shamir
from edge_agent.core.masking.exchange import (
    SALT_BYTES,
    Advert,
    Complaint,
    Confirmation,
    Confirmations,
    Context,
    Entry,
    Relay,
    Release,
    Roster,
    Shares,
    Survivors,
    advert_statement,
    cohort_digest,
    commit_to,
    pair_mask,
    roster_digest,
    tag_of,
    verify_advert,
)
from edge_agent.core.masking.graph import MAX_NEIGHBOURS, graph_for
from edge_agent.core.masking.ring import Mask, Vector, apply_masks
from edge_agent.core.policy import Policy
from edge_agent.core.randomness import SEED_BYTES, Entropy, derive_key

_NONCE = bytes(12)  # Each key seals one message.


class Member:
    """Raises BadMessage or SitOut at a request that could expose a device; the sum is then over for it."""

    def __init__(self, identity: SigningKey, context: Context, policy: Policy, entropy: Entropy) -> None:
        self._identity, self._context, self._policy, self._entropy = identity, context, policy, entropy
        self._me = identity.id
        self._channel_key = AgreementKey(entropy(KEY_BYTES))
        self._mask_key = AgreementKey(entropy(KEY_BYTES))
        self._seed = entropy(SEED_BYTES)
        self._channels: dict[str, bytes] = {}
        self._steps = iter(("share", "mask", "confirm", "release"))
        keys = (self._channel_key.public, self._mask_key.public, commit_to(self._seed))
        self.advert = Advert(*keys, identity.sign("advert", *advert_statement(context, self._me, *keys)))

    def share(self, roster: Roster) -> Shares:
        self._step("share")
        self._entries = self._checked(roster.entries)
        self._place(roster)
        self._roster = roster_digest(self._context, roster)
        self._channels = {
            peer: self._channel_key.agree(entry.advert.channel_key)
            for peer, entry in self._entries.items()
            if peer != self._me
        }
        holders = list(self._entries if self._graph.complete else self._channels)
        seed_shares, key_shares = (
            shamir.split(secret, holders=len(holders), threshold=self._graph.threshold, entropy=self._entropy)
            for secret in (self._seed, self._mask_key.secret)
        )
        pairs = dict(zip(holders, map(bytes.__add__, seed_shares, key_shares), strict=True))
        self._held = {self._me: pairs.pop(self._me)} if self._graph.complete else {}
        salt = self._entropy(SALT_BYTES)
        return Shares(
            {peer: self._cipher(self._me, peer).encrypt(_NONCE, pairs[peer], None) for peer in pairs},
            salt,
            b"".join(tag_of(share, salt) for share in seed_shares + key_shares),
        )

    def prove(self, relay: Relay) -> Complaint:
        return Complaint([dealer for dealer, pair in self._open(relay).items() if not pair])

    def mask(self, relay: Relay, vector: Vector) -> Complaint | None:
        """Masks `vector` in place. After a complaint it isn't masked, and mustn't be sent."""
        self._step("mask")
        self._held |= self._open(relay)
        if unreadable := [dealer for dealer, pair in self._held.items() if not pair]:
            self._steps = iter(())
            return Complaint(unreadable)
        _require_enough(len(self._held), self._graph.threshold, "shared their keys")
        self._masked_with = {self._me, *relay.by_sender}
        apply_masks(vector, [Mask(self._seed, 1), *map(self._pair_mask, relay.by_sender)])
        return None

    def confirm(self, survivors: Survivors) -> Confirmation:
        self._step("confirm")
        size, bitmap = self._graph.size, survivors.bitmap
        fits = len(bitmap) == -(-size // 8) and int.from_bytes(bitmap, "little") >> size == 0
        _refuse_unless(fits, "a survivor list of another cohort")
        self._bitmap = bitmap
        self._survivors = [peer for peer, position in self._positions.items() if position in survivors]
        _refuse_unless(self._me in self._survivors, "a survivor list without this device")
        _refuse_unless(self._masked_with.issuperset(self._survivors), "survivors that it didn't mask with")
        _require_enough(
            len(survivors), max(self._graph.fewest_survivors, self._policy.min_cohort), "survived"
        )
        return Confirmation(self._identity.sign("survivors", self._roster, self._positions[self._me], bitmap))

    def release(self, confirmations: Confirmations) -> Release:
        """One kind of share for each peer, never both: together they would unmask its upload."""
        self._step("release")
        needed = self._graph.threshold - self._graph.complete  # There, its own confirmation counts.
        signers = [peer for peer in self._survivors if peer in confirmations.signatures and peer != self._me]
        _refuse_unless(len(signers) >= needed, "too few confirmations of the survivor list")
        for peer in signers[:needed]:
            statement = (self._roster, self._positions[peer], self._bitmap)
            verify(self._entries[peer].identity, confirmations.signatures[peer], "survivors", *statement)
        seed, key = slice(shamir.SHARE_BYTES), slice(shamir.SHARE_BYTES, None)
        survivors = set(self._survivors)
        shares = {peer: pair[seed if peer in survivors else key] for peer, pair in self._held.items()}
        return Release(shares, self._loose_seeds() if self._graph.complete else {})

    def _loose_seeds(self) -> dict[str, bytes]:
        dropouts = sorted(self._masked_with.difference(self._survivors))
        return {self._me: self._seed} | {peer: self._pair_mask(peer).seed for peer in dropouts}

    def _pair_mask(self, peer: str) -> Mask:
        return pair_mask(self._mask_key, self._me, self._entries[peer], self._roster)

    def _open(self, relay: Relay) -> dict[str, bytes]:
        """Each dealer's pair of shares, which is empty if it doesn't decrypt."""
        _refuse_unless(relay.by_sender.keys() <= self._channels.keys(), "shares from outside the roster")
        pairs = dict.fromkeys(relay.by_sender, b"")
        for dealer, sealed in relay.by_sender.items():
            with suppress(InvalidTag):
                pairs[dealer] = self._cipher(dealer, self._me).decrypt(_NONCE, sealed, None)
        return pairs

    def _step(self, name: str) -> None:
        if next(self._steps, None) != name:
            self._steps = iter(())
            raise BadMessage(f"a request to {name} out of turn")

    def _checked(self, roster: list[Entry]) -> dict[str, Entry]:
        _refuse_unless(len(roster) <= MAX_NEIGHBOURS + 1, "an oversized roster")
        entries = {entry.device: entry for entry in roster}
        keys = {key for entry in roster for key in (entry.advert.channel_key, entry.advert.mask_key)}
        _refuse_unless(len(entries) == len(roster), "a roster that names a device twice")
        _refuse_unless(len(keys) == 2 * len(roster), "a roster that holds a key twice")
        own = entries.get(self._me)
        _refuse_unless(own is not None and own.advert == self.advert, "a roster without this device's keys")
        for entry in roster:
            if entry is not own:
                verify_certificate(entry.certificate, self._context.trust)
                verify_advert(entry, self._context)
        return entries

    def _place(self, roster: Roster) -> None:
        assumed = self._context.assumed
        graph = graph_for(roster.size, assumed)
        by_policy = graph_for(
            roster.size, replace(assumed, colluders=max(assumed.colluders, self._policy.colluders))
        )
        if not graph or graph != by_policy or roster.size < self._policy.min_cohort:
            raise SitOut(Reason.COHORT_TOO_SMALL, f"A cohort of {roster.size} isn't safe under the policy.")
        self._graph = graph
        self._positions = {
            peer: (roster.first + index) % graph.size for index, peer in enumerate(self._entries)
        }
        in_place = list(self._positions.values()) == graph.around(self._positions[self._me])
        _refuse_unless(in_place, "a roster with the wrong neighbours")
        _refuse_unless(
            not graph.complete or roster.cohort == cohort_digest(roster.entries),
            "a roster with a false digest",
        )

    def _cipher(self, sender: str, recipient: str) -> ChaCha20Poly1305:
        secret = self._channels[recipient if sender == self._me else sender]
        return ChaCha20Poly1305(derive_key(secret, "shares", self._roster, sender, recipient))


def _refuse_unless(condition: bool, request: str) -> None:
    if not condition:
        raise BadMessage(request)


def _require_enough(count: int, needed: int, did: str) -> None:
    if count < needed:
        raise SitOut(Reason.COHORT_TOO_SMALL, f"Only {count} devices {did}, too few to hide among.")
