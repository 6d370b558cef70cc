"""The phases that every kind of round shares: have the work done, then sum its results."""

from collections.abc import Callable, Iterable
from typing import Any

from coordinator.fleet.peer import Peer
from coordinator.fleet.signatory import Signatory
from coordinator.rounds.round import Ask, Round, Script, TooFew
from edge_agent.core.compression.exact import WideRange
from edge_agent.core.compression.layout import Layout, PlainSum, Total
from edge_agent.core.errors import BadMessage, BadSum
from edge_agent.core.masking.aggregator import Aggregator, Entries
from edge_agent.core.masking.exchange import Confirmation, Context, Entry, Release, Shares, Upload
from edge_agent.core.masking.graph import graph_for
from edge_agent.core.masking.ring import Vector
from edge_agent.core.protocol.messages import Collect, NextSum, Ready, Request, Terms
from edge_agent.core.records import pack
from edge_agent.core.segments import EXAMPLES, SCORES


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
        self._round, self._cohort, self._trust, self._before_upload = (
            round_,
            round_.cohort,
            signatory.trust,
            before_upload,
        )
        self._masking = terms.masking and not signatory.skips_crypto
        self._terms_digest = terms.digest()
        self._exchanges = 0
        self._entries: Entries | None = None
        """The keys for the next sum. Each set is used once."""

    @property
    def devices(self) -> int:
        return len(self._round.members)

    def work(self, what: str) -> Script[None]:
        """The work precedes the exchange of keys, so that a slow device doesn't count as a dropout."""
        yield self._get_ready(what, self.terms, self._cohort.train_timeout)
        self.require_cohort()

    def scores(self, count: int) -> Script[tuple[Total, list[float]]]:
        """A whole round whose work gives a few numbers."""
        yield from self.work("scores")
        total = yield from self.total(Layout({EXAMPLES: WideRange(1), SCORES: WideRange(count)}))
        return total, total.decode(SCORES).tolist()

    def total(self, layout: Layout, *, plus: Vector | None = None) -> Script[Total]:
        plain = None if self._masking else PlainSum(layout)
        vector = yield from self._collect(layout, plain) if plain else self._aggregate(layout)
        if plus:
            vector = [values + more for values, more in zip(vector, plus, strict=True)]
        return Total(layout, layout.split(vector), len(self.contributors), plain.decoded if plain else {})

    def require_cohort(self) -> None:
        """A device that has answered may still leave before its phase closes."""
        if self.devices < self._cohort.min_devices:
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
            graph = graph_for(self.devices, self.terms.assumed)
            if entries is None or not graph or self.devices < self._cohort.min_devices:
                raise TooFew(f"{self.devices} devices are too few to mask safely")
            aggregator = Aggregator(
                entries.context,
                graph,
                [entries[device] for device in self._round.members],
                pack(layout),
                layout.rings,
            )
            quorum = max(graph.fewest_survivors, self._cohort.min_devices)
            try:
                yield self._ask("key shares", aggregator.roster, Shares, aggregator.take_shares, quorum)
                self._before_upload(self._round.members)
                yield self._ask("uploads", aggregator.relay, Upload, aggregator.take_upload, quorum)
                yield self._ask(
                    "confirmations",
                    aggregator.survivors_for,
                    Confirmation,
                    aggregator.take_confirmation,
                    graph.fewest_survivors,
                )
            except TooFew:
                continue  # Nothing has been released, so those that remain can start over with new keys.
            yield self._ask(
                "unmasking shares",
                aggregator.confirmations,
                Release,
                aggregator.take_release,
                graph.threshold,
            )
            self.contributors = aggregator.uploaders
            return aggregator.unmask()

    def _collect(self, layout: Layout, plain: PlainSum) -> Script[Vector]:
        self.cohort_size, self.contributors = self.devices, []
        request = Collect(pack(layout), self.devices)

        def take(device: str, upload: Upload) -> None:
            plain.add(upload.rings)
            self.contributors.append(device)

        self._before_upload(self._round.members)
        yield self._ask("uploads", lambda _: request, Upload, take, self._cohort.min_devices)
        return plain.total

    def _ask(
        self,
        what: str,
        request: Callable[[str], Request],
        reply: type,
        take: Callable[[str, Any], None],
        quorum: int,
    ) -> Ask:
        return Ask(
            what=what,
            request=lambda peer: request(peer.id),
            reply=reply,
            take=lambda peer, body: take(peer.id, body),
            quorum=quorum,
            timeout=self._cohort.upload_timeout if reply is Upload else self._cohort.reply_timeout,
        )
