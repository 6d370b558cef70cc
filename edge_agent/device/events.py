"""What the agent tells its log and its application."""

from dataclasses import dataclass
from typing import Literal

from edge_agent.core.errors import Reason


@dataclass(frozen=True)
class Event:
    kind: Literal[
        "connected", "refused", "eligibility", "round_started", "round_finished", "sat_out", "dismissed"
    ]
    message: str
    task: str | None = None
    round: int | None = None
    reason: Reason | None = None
