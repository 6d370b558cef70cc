"""The phases that every kind of round shares: have the work done, then sum its results."""

from collections.abc import Callable, Iterable, Sequence
from types import UnionType
from typing import Any, TypeVar

from coordinator.fleet.peer import Peer
from coordinator.fleet.signatory import Signatory
from coordinator.rounds.round import Ask, Round, Script, TooFew
from edge_agent.core.compression.exact import WideRange
from edge_agent.core.compression.layout import Codec, Layout, PlainSum, Total
from edge_agent.core.errors import BadMessage, BadSum
from edge_agent.core.masking.aggregator import Aggregator, Entries
from edge_agent.core.masking.exchange import Complaint, Confirmation, Context, Entry, Release, Shares, Upload
from edge_agent.core.masking.graph import Graph, graph_for
from edge_agent.core.masking.ring import Vector
from edge_agent.core.protocol.messages import Collect, NextSum, Ready, Request, Terms
from edge_agent.core.records import pack
from edge_agent.core.segments import EXAMPLES, SCORES

Reading = TypeVar("Reading")

KEYS_BYTES = 128 * 1024
"""Allowed for a device's keys and shares on their way."""


def examples_in(total: Total) -> int:
    examples = float(total.decode(EXAMPLES)[0])
    if not (examples.is_integer() and total.devices <= examples < 2**53):
        raise BadSum("the example count is impossible")
    return int(examples)


class Sums:
    def __init__(
        self,
        round_: Round,
        terms: Terms,
        signatory: Signatory,
        before_upload: Callable[[Iterable[str]], None],
    ) -> None:
        self.terms = terms
        self.cohort_size = 0
        """How many devices began the latest sum."""
        self.contributors: list[str] = []
        """Whose vectors the latest sum holds."""
        self._round, self._cohort = round_, round_.cohort
        self._trust, self._before_upload = signatory.trust, before_upload
        self.revealed = False
        """Whether devices may have let a sum be read."""
        self._quorum = self._cohort.min_devices
        self._masking = terms.masking and not signatory.skips_crypto
        self._terms_digest = terms.digest()
        self._exchanges = 0
        self._entries: Entries | None = None
        """The keys for the next sum. Each set is used once."""

    @property
    def devices(self) -> int:
        return len(self._round.members)

    @property
    def fewest(self) -> int:
        """The smallest cohort that the task and all these devices accept."""
        return max(
            self._cohort.min_devices, *(peer.check_in.min_cohort for peer in self._round.members.values())
        )

    def hold_cohort(self) -> None:
        """Any further sum must have every device of the latest."""
        self._quorum = len(self.contributors)

    def work(self, what: str) -> Script[None]:
        """The work precedes the exchange of keys, so that a slow device doesn't count as a dropout."""
        yield self._get_ready(what, self.terms, self._cohort.train_timeout)
        self.require_cohort()

    def scores(self, count: int, **more: Codec) -> Script[tuple[Total, list[float]]]:
        """For work that gives a few numbers."""
        total = yield from self.total(Layout({EXAMPLES: WideRange(1), SCORES: WideRange(count), **more}))
        return total, total.decode(SCORES).tolist()

    def total(self, layout: Layout, *, plus: Vector | None = None) -> Script[Total]:
        if plain := None if self._masking else PlainSum(layout):
            yield from self._collect(layout, plain.add)
        vector = plain.total if plain else (yield from self._aggregate(layout))
        if plus:
            vector = [values + more for values, more in zip(vector, plus, strict=True)]
        return Total(layout, layout.split(vector), len(self.contributors), plain.decoded if plain else {})

    def each(self, layout: Layout, read: Callable[[Total], Reading]) -> Script[list[Reading]]:
        """Every device's own vector, unmasked. One that `read` finds bad is left out."""
        readings = []

        def take(rings: Sequence[bytes]) -> None:
            (alone := PlainSum(layout)).add(rings)
            try:
                readings.append(read(Total(layout, layout.split(alone.total), 1, alone.decoded)))
            except BadSum as fault:
                raise BadMessage(str(fault)) from fault

        yield from self._collect(layout, take)
        return readings

    def require_cohort(self) -> None:
        """A device that has answered may still leave before its phase closes."""
        if self.devices < self._quorum:
            self._caution_leavers(self.contributors, is_costly=True)
            raise TooFew(f"only {self.devices} devices stayed")

    def _get_ready(self, what: str, request: Request, timeout: float) -> Ask:
        entries = self._entries = Entries(
            Context(self._trust, self._terms_digest, self._exchanges, self.terms.assumed)
        )
        self._exchanges += 1

        def take(peer: Peer, ready: Ready) -> None:
            if self._masking:
                if not ready.advert:
                    raise BadMessage("no keys")
                entries.take(Entry(peer.certificate, ready.advert))

        return Ask(
            what=what,
            request=lambda _: request,
            reply=Ready,
            take=take,
            quorum=self._cohort.min_devices,
            timeout=timeout,
            enough=self._cohort.devices_per_round,
            replace_leavers=request is self.terms,
        )

    def _aggregate(self, layout: Layout) -> Script[Vector]:
        while True:
            if self._entries is None:
                yield self._get_ready("fresh keys", NextSum(), self._cohort.reply_timeout)
            entries, self._entries, self.cohort_size = self._entries, None, self.devices
            self.require_cohort()
            graph = graph_for(self.devices, self.terms.assumed)
            if entries is None or not graph:
                raise TooFew(f"{self.devices} devices are too few to mask safely")
            aggregator = Aggregator(
                entries.context,
                graph,
                [entries[device] for device in self._round.members],
                pack(layout),
                layout.rings,
            )
            try:
                yield from self._gather_uploads(aggregator, graph, layout)
            except TooFew:
                self._blame(aggregator, is_costly=False)
                continue  # Nothing has been released, so those that remain can start over with new keys.
            try:
                return (yield from self._unmask(aggregator, graph))
            except TooFew:
                self._blame(aggregator, is_costly=True)
                raise

    def _gather_uploads(self, aggregator: Aggregator, graph: Graph, layout: Layout) -> Script[None]:
        quorum = max(graph.fewest_survivors, self._quorum)
        yield self._ask("key shares", aggregator.roster, Shares, aggregator.take_shares, quorum)
        # Bad shares would waste these uploads for good.
        if self.terms.noise or self.terms.work.single_answer:
            yield self._ask(
                "proofs of shares", aggregator.proof, Complaint, aggregator.take_complaint, quorum
            )
            if aggregator.disputes:
                raise TooFew("some devices were dealt bad shares")
        self._before_upload(self._round.members)
        yield self._ask(
            "uploads", aggregator.relay, Upload | Complaint, aggregator.take_upload, quorum, layout
        )
        if aggregator.disputes:
            if len(aggregator.uploaders) < quorum:
                raise TooFew("too many devices were dealt bad shares")
            self._round.dismiss(holder for _, holder in aggregator.disputes)
        yield self._ask(
            "confirmations",
            aggregator.survivors_for,
            Confirmation,
            aggregator.take_confirmation,
            graph.fewest_survivors,
        )

    def _unmask(self, aggregator: Aggregator, graph: Graph) -> Script[Vector]:
        self.revealed = True
        yield self._ask(
            "unmasking shares", aggregator.confirmations, Release, aggregator.take_release, graph.threshold
        )
        self.contributors = aggregator.uploaders
        try:
            total = aggregator.unmask(self._round.masker)
        except BadSum as fault:
            if aggregator.disputes:  # The next attempt can do without the cause, so it is no reason to pause.
                raise TooFew(str(fault)) from fault
            raise
        self._round.sidelines.settle(aggregator.disputes, self._round.now)
        return total

    def _blame(self, aggregator: Aggregator, *, is_costly: bool) -> None:
        """For an exchange that fell through."""
        self._caution_leavers(aggregator.devices, is_costly=is_costly)
        self._round.dismiss(self._round.sidelines.settle(aggregator.disputes, self._round.now))

    def _caution_leavers(self, among: list[str], *, is_costly: bool) -> None:
        """If most have left, the network is at fault."""
        left = [device for device in among if device not in self._round.members]
        if len(left) < self.devices:
            for device in left:
                self._round.sidelines.caution(
                    device, "left a sum that needed it", self._round.now, in_full=is_costly
                )

    def _collect(self, layout: Layout, add: Callable[[Sequence[bytes]], None]) -> Script[None]:
        self.cohort_size, self.contributors, self.revealed = self.devices, [], True
        request = Collect(pack(layout), self.devices)

        def take(device: str, upload: Upload) -> None:
            add(upload.rings)
            self.contributors.append(device)

        self._before_upload(self._round.members)
        yield self._ask("uploads", lambda _: request, Upload, take, self._quorum, layout)

    def _ask(
        self,
        what: str,
        request: Callable[[str], Request],
        reply: type | UnionType,
        take: Callable[[str, Any], None],
        quorum: int,
        upload: Layout | None = None,
    ) -> Ask:
        return Ask(
            what=what,
            request=lambda peer: request(peer.id),
            reply=reply,
            take=lambda peer, body: take(peer.id, body),
            quorum=quorum,
            timeout=self._cohort.upload_timeout if upload else self._cohort.reply_timeout,
            bytes_each=max(KEYS_BYTES, sum(ring.packed_bytes for ring in upload.rings) if upload else 0),
        )
