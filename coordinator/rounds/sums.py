"""The phases that every kind of round shares: have the work done, then sum its results."""

from collections.abc import Callable
from typing import Any

from coordinator.fleet.peer import Peer
from coordinator.rounds.round import Ask, Round, Script, TooFew
from edge_agent.core.compression.exact import WideRange
from edge_agent.core.compression.layout import Layout, Total
from edge_agent.core.errors import BadMessage, BadSum
from edge_agent.core.identity.certificates import Trust
from edge_agent.core.masking.aggregator import Aggregator, check_entry
from edge_agent.core.masking.exchange import Confirmation, Context, Entry, Release, Roster, Shares, Upload
from edge_agent.core.masking.ring import RunningSum
from edge_agent.core.protocol.messages import Collect, NextSum, Ready, Request, Terms
from edge_agent.core.records import pack
from edge_agent.core.segments import EXAMPLES, SCORES


def examples_in(total: Total) -> int:
    examples = float(total.decode(EXAMPLES)[0])
    if not (examples.is_integer() and total.devices <= examples < 2**53):
        raise BadSum("the example count is impossible")
    return int(examples)


class Sums:
    def __init__(self, round_: Round, terms: Terms, trust: Trust) -> None:
        self._round, self._cohort, self._terms, self._trust = round_, round_.cohort, terms, trust
        self._terms_digest = terms.digest()
        self._exchanges = 0
        self._entries: dict[str, Entry] | None = None
        """The keys for the next sum. Each set is used once."""

    def work(self, what: str) -> Script[None]:
        """The work precedes the exchange of keys, so that a slow device doesn't count as a dropout."""
        yield self._get_ready(what, self._terms, self._cohort.train_timeout)

    def scores(self, count: int) -> Script[tuple[Total, list[float]]]:
        """A whole round whose work gives a few numbers."""
        yield from self.work("scores")
        total = yield from self.total(Layout({EXAMPLES: WideRange(1), SCORES: WideRange(count)}))
        return total, total.decode(SCORES).tolist()

    def total(self, layout: Layout) -> Script[Total]:
        if not self._terms.masking:
            return (yield from self._plain(layout))
        while True:
            if self._entries is None:
                yield self._get_ready("fresh keys", NextSum(), self._cohort.reply_timeout)
            try:
                aggregator = yield from self._masked_uploads(layout)
                break
            except TooFew:
                continue  # Nothing has been released, so those that remain can start over with new keys.
        confirmations = aggregator.confirmations()
        yield self._ask(
            "unmasking shares",
            lambda _: confirmations,
            Release,
            aggregator.take_release,
            aggregator.threshold,
        )
        return Total(layout, layout.split(aggregator.unmask()), len(aggregator.survivors().devices))

    def _get_ready(self, what: str, request: Request, timeout: float) -> Ask:
        context = self._context = Context(
            self._trust, self._terms_digest, self._exchanges, self._terms.dropout
        )
        self._exchanges += 1
        entries = self._entries = dict[str, Entry]()

        def take(peer: Peer, ready: Ready) -> None:
            if not self._terms.masking:
                return
            if not ready.advert:
                raise BadMessage("no keys")
            entry = Entry(peer.certificate, ready.advert)
            check_entry(entry, context, list(entries.values()))
            entries[peer.id] = entry

        return Ask(
            what=what,
            request=lambda _: request,
            reply=Ready,
            take=take,
            quorum=self._cohort.min_devices,
            timeout=timeout,
            enough=self._cohort.devices_per_round,
            replace_leavers=request is self._terms,
        )

    def _masked_uploads(self, layout: Layout) -> Script[Aggregator]:
        entries, self._entries = self._entries or {}, None
        roster = Roster([entries[device] for device in sorted(self._round.members)], pack(layout))
        aggregator = Aggregator(self._context, roster, layout.rings)
        quorum = max(aggregator.threshold, self._cohort.min_devices)
        if len(roster.entries) < quorum:
            raise TooFew
        yield self._ask("key shares", lambda _: roster, Shares, aggregator.take_shares, quorum)
        yield self._ask("uploads", aggregator.relay, Upload, aggregator.take_upload, quorum)
        survivors = aggregator.survivors()
        yield self._ask(
            "confirmations",
            lambda _: survivors,
            Confirmation,
            aggregator.take_confirmation,
            aggregator.threshold,
        )
        return aggregator

    def _plain(self, layout: Layout) -> Script[Total]:
        running, senders, request = RunningSum(layout.rings), [], Collect(pack(layout))

        def take(device: str, upload: Upload) -> None:
            running.add(upload.rings)
            senders.append(device)

        yield self._ask("uploads", lambda _: request, Upload, take, self._cohort.min_devices)
        return Total(layout, layout.split(running.total), len(senders))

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
