"""MQTT topics. They hold key ids alone, never text that a user wrote."""

from dataclasses import dataclass

EVERYONE = "all"
"""The address that every device listens to."""
COORDINATOR = "coordinator"
"""The coordinator's name at the broker. A device's is its id, and an applicant's is its invitation's."""


@dataclass(frozen=True)
class Topics:
    """An address is a device's id or, while it enrols, its invitation's id, a slash and its own."""

    fleet: str

    def up(self, address: str) -> str:
        return f"edgefed/{self.fleet}/up/{address}"

    def down(self, address: str) -> str:
        return f"edgefed/{self.fleet}/down/{address}"

    def readable(self, user: str) -> list[str]:
        """The branches that a broker should let `user` read."""
        return [f"edgefed/{self.fleet}/up"] if user == COORDINATOR else [self.down(user), self.down(EVERYONE)]

    def writable(self, user: str) -> list[str]:
        return [f"edgefed/{self.fleet}/down"] if user == COORDINATOR else [self.up(user)]

    def sender(self, topic: str) -> str:
        return topic.removeprefix(self.up(""))
