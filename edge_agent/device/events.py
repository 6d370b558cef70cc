"""What the agent tells its log and its application."""

from dataclasses import dataclass
from typing import Literal

from edge_agent.core.errors import Reason


@dataclass(frozen=True)
class Event:
    kind: Literal[
        "connected",
        "refused",
        "eligibility",
        "round_started",
        "round_finished",
        "sat_out",
        "dismissed",
        "reset",
        "installed",
        "install_failed",
    ]
    message: str
    task: str | None = None
    """The name of the task or released model."""
    round: int | None = None
    reason: Reason | None = None
