"""The coordinator's home: the fleet's keys, certificates and addresses."""

from coordinator.home.folder import Fleet, Home

__all__ = ["Fleet", "Home"]
