"""All that a device is made of."""

from collections.abc import Callable
from dataclasses import dataclass

from edge_agent.core.identity.certificates import Trust
from edge_agent.core.identity.keys import SigningKey
from edge_agent.core.randomness import Entropy
from edge_agent.device.events import Event
from edge_agent.device.workshop import Workshop
from edge_agent.state.ledger import Ledger
from edge_agent.state.shelf import Shelf


@dataclass(frozen=True)
class Equipment:
    identity: SigningKey
    trust: Trust
    workshop: Workshop
    ledger: Ledger
    entropy: Entropy
    notify: Callable[[Event], None]
    shelf: Shelf | None = None
    """A simulated device has none, and ignores releases."""
    skips_crypto: bool = False
    """For a simulation alone: the same sums, with no signatures, encryption or masks."""
