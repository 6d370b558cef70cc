"""Times compression and masking for 1M values, 100 devices and 10 dropouts, against Flower's SecAgg+."""

import os
import time
from collections import Counter
from collections.abc import Callable
from statistics import median
from typing import Any, Self

import click
import numpy as np
from benchmarking.examples import ROOT, run
from benchmarking.flower import ENVIRONMENT
from benchmarking.peers import peers_option, python_of
from benchmarking.tables import show_table

from coordinator.compression.channels import Sampled
from coordinator.compression.fractions import SMALLEST_FRACTION
from edge_agent.core.compression.layout import Layout, Total
from edge_agent.core.identity import certificates
from edge_agent.core.identity.keys import KEY_BYTES, SigningKey
from edge_agent.core.masking.aggregator import Aggregator
from edge_agent.core.masking.exchange import Context, Entry, Upload
from edge_agent.core.masking.graph import Assumptions, graph_for
from edge_agent.core.masking.member import Member
from edge_agent.core.masking.ring import pack_vector
from edge_agent.core.policy import Policy
from edge_agent.core.records import pack

VALUES, DEVICES, DROPOUTS = 1_000_000, 100, 10
STRANGERS = 5
"""So many devices have seen none of their peers' certificates before."""
FLOWER_GRAPHS = ((21, 11), (100, 80))
"""Shares and threshold. The second is what edgefed uses for 100 devices."""


class MaskedSum:
    """One sum by the real members and aggregator, with each party's CPU time."""

    def __init__(self, fraction: float) -> None:
        self.seconds: Counter[str] = Counter()
        self._update = np.random.default_rng(0).standard_normal(VALUES, np.float32)
        channel = Sampled({0: VALUES}, None, fraction)
        self._projection = channel.projection(os.urandom)
        bound = DEVICES * float(np.linalg.norm(self._projection.apply(self._update)))
        channel.gauge.agreement = 0.3  # As if earlier totals had shown the devices to agree this much.
        self.layout = Layout({"update": channel.codec(channel.count, DEVICES, bound, os.urandom)})
        self._enrol()

    def run(self) -> Self:
        aggregator, members, timed = self._aggregator, self._members, self._timed
        for index, (device, member) in enumerate(members.items()):
            if index < STRANGERS:
                certificates.verify_certificate.cache_clear()
            aggregator.take_shares(device, timed(device, member.share, aggregator.roster(device)))
        self.survivors = list(members)[:-DROPOUTS]
        for device in self.survivors:
            aggregator.take_upload(device, timed(device, self._upload, device, aggregator.relay(device)))
        for device in self.survivors:
            aggregator.take_confirmation(device, timed(device, members[device].confirm, aggregator.survivors))
        for device in self.survivors:
            release = timed(device, members[device].release, aggregator.confirmations(device))
            aggregator.take_release(device, release)
        mean = timed("coordinator", self._unmask) / len(self.survivors)
        expected = self._projection.lift(self._projection.apply(self._update), VALUES)
        if np.linalg.norm(mean - expected) > 0.2 * np.linalg.norm(expected):
            raise click.ClickException("The sum came out wrong.")
        spent = [1000 * self.seconds[device] for device in self.survivors]
        self.device_milliseconds = median(spent[STRANGERS:])
        self.stranger_milliseconds = median(spent[:STRANGERS])
        return self

    def _enrol(self) -> None:
        authority, coordinator, inviter, *keys = (
            SigningKey(os.urandom(KEY_BYTES)) for _ in range(DEVICES + 3)
        )
        trust = certificates.Trust(authority.public, coordinator.public)
        invitation = certificates.Invitation.issue(
            inviter.public, certificates.InvitationTerms(1, 0), authority
        )
        context = Context(trust, b"terms", 0, Assumptions())
        self._members = {
            key.id: self._timed(key.id, Member, key, context, Policy(), os.urandom) for key in keys
        }
        entries = [
            Entry(
                certificates.countersign(
                    certificates.endorse(key.public, invitation, inviter, trust), coordinator
                ),
                self._members[key.id].advert,
            )
            for key in keys
        ]
        graph = graph_for(DEVICES, context.assumed)
        self._aggregator = Aggregator(context, graph, entries, pack(self.layout), self.layout.rings)

    def _upload(self, device: str, relay: Any) -> Upload:
        vector = self.layout.encode({"update": self._projection.apply(self._update)}, os.urandom)
        self._members[device].mask(relay, vector)
        return Upload(pack_vector(self.layout.rings, vector))

    def _unmask(self) -> np.ndarray:
        total = Total(self.layout, self.layout.split(self._aggregator.unmask()), len(self.survivors))
        return self._projection.lift(total.decode("update"), VALUES)

    def _timed(self, party: str, step: Callable[..., Any], *arguments: object) -> Any:
        began = time.process_time()
        result = step(*arguments)
        self.seconds[party] += time.process_time() - began
        return result


def edgefed_row(fraction: float) -> list[str]:
    masked = MaskedSum(fraction).run()
    return [
        f"edgefed, {fraction:.0%} of the values in {masked.layout.rings[0].bits} bits",
        str(DEVICES - 1),
        f"{masked.device_milliseconds:.0f}",
        f"{masked.stranger_milliseconds:.0f}",
        f"{masked.seconds['coordinator']:.2f}",
    ]


def flower_milliseconds(shares: int, threshold: int) -> float:
    os.environ.update(ENVIRONMENT)
    script = ROOT / "tools" / "bench_masking_peer.py"
    return 1000 * float(run(python_of("flower"), "-P", script, VALUES, shares, threshold))


@click.command(help=__doc__)
@peers_option
def main(peers: bool) -> None:
    rows = [edgefed_row(fraction) for fraction in (1, SMALLEST_FRACTION)]
    for shares, threshold in FLOWER_GRAPHS if peers else ():
        rows.append(["Flower", str(shares - 1), f"{flower_milliseconds(shares, threshold):.0f}", "", ""])
    header = ["What", "Neighbours", "A device, ms", "Among strangers, ms", "Unmasking and decoding, s"]
    show_table("One masked sum, in CPU time.", header, rows)


if __name__ == "__main__":
    main()
