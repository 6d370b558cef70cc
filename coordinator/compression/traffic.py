"""What a round costs a device in bytes, and how to fit a budget."""

from collections.abc import Sequence

from coordinator.compression.channels import Automatic, Channel
from coordinator.compression.scales import NARROWEST_RING, narrowest_ring
from edge_agent.core.compression.exact import WideRange
from edge_agent.core.compression.layout import Layout
from edge_agent.core.masking.graph import Assumptions, graph_for
from edge_agent.core.randomness import seeded

_PER_EXCHANGE, _PER_NEIGHBOUR, _FETCHES = 880, 164, 500
_PER_NEIGHBOUR_DOWN = 870
_FRAMING = 1.001


def key_bytes(devices: int, assumed: Assumptions | None) -> int:
    """An upper bound on all that a device sends for one sum, other than the vector. None means no masks."""
    return _PER_EXCHANGE + _PER_NEIGHBOUR * _roster_size(devices, assumed)


def key_download_bytes(devices: int, assumed: Assumptions | None) -> int:
    """About what a device receives for one sum: its neighbours' certificates, keys and shares."""
    return _PER_EXCHANGE + _PER_NEIGHBOUR_DOWN * _roster_size(devices, assumed)


def _roster_size(devices: int, assumed: Assumptions | None) -> int:
    graph = assumed and graph_for(devices, assumed)
    return graph.neighbours + 1 if graph else 0


def upload_bytes(channels: Sequence[Channel], devices: int, assumed: Assumptions | None, *, sums: int) -> int:
    entropy = seeded(bytes(32))
    lengths = [channel.projection(entropy).length(channel.size) for channel in channels]
    codecs = {
        str(index): channel.codec(lengths[index], devices, 1.0, entropy)
        for index, channel in enumerate(channels)
    }
    statistics = WideRange(len(channels) + 1 + sums).rings[0].packed_bytes
    return (
        round(Layout(codecs).packed_bytes * _FRAMING)
        + statistics
        + sums * key_bytes(devices, assumed)
        + _FETCHES
    )


def fit_budget(
    channels: Sequence[Channel], budget: int, devices: int, assumed: Assumptions | None, *, sums: int
) -> int:
    """Thins the automatic channels alike until a round fits, or they can go no lower. Returns its bytes."""
    automatic = [channel for channel in channels if isinstance(channel, Automatic)]
    squeeze = 1.0
    while True:
        for channel in automatic:
            channel.fraction = channel.safe.value * squeeze
            channel.bits = max(NARROWEST_RING, narrowest_ring(devices) + 2) + 4 * channel.gauge.wary
        needed = upload_bytes(channels, devices, assumed, sums=sums)
        if needed <= budget or squeeze < 1e-7:
            return needed
        squeeze *= min(0.95, budget / needed)
