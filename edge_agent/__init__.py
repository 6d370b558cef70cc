"""The device side of edgefed."""

from typing import TYPE_CHECKING

from edge_agent.host.exports import on_first_use

if TYPE_CHECKING:
    from edge_agent.agent import Agent
    from edge_agent.core.errors import EdgefedError
    from edge_agent.device.events import Event
    from edge_agent.eligibility import Verdict
    from edge_agent.enrol import enroll
    from edge_agent.training.trainer import Trainer

__all__ = ["Agent", "EdgefedError", "Event", "Trainer", "Verdict", "enroll"]
__version__ = "0.1.0"

if not TYPE_CHECKING:
    __getattr__ = on_first_use(
        __name__,
        Agent="agent",
        EdgefedError="core.errors",
        Event="device.events",
        Trainer="training.trainer",
        Verdict="eligibility",
        enroll="enrol",
    )
