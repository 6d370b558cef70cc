"""A device's local datasets, as the examples that a task asks for."""

from edge_agent.data.arrays import Provider
from edge_agent.data.datasets import Datasets
from edge_agent.data.examples import Examples, Part

__all__ = ["Datasets", "Examples", "Part", "Provider"]
