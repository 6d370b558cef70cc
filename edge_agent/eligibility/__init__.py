"""Whether the device may work now, without its owner noticing."""

from edge_agent.eligibility.conditions import Eligibility
from edge_agent.eligibility.priority import lower_priority
from edge_agent.eligibility.report import Report, Verdict
from edge_agent.eligibility.settings import EligibilitySettings
from edge_agent.eligibility.watcher import Watcher

__all__ = ["Eligibility", "EligibilitySettings", "Report", "Verdict", "Watcher", "lower_priority"]
