"""MQTT topics. They hold key ids alone, never text that a user wrote."""

from dataclasses import dataclass

EVERYONE = "all"
"""The address that every device listens to."""


@dataclass(frozen=True)
class Topics:
    """An address is a device's id or, while it enrols, its invitation's id, a slash and its own."""

    fleet: str

    def up(self, address: str) -> str:
        return f"edgefed/{self.fleet}/up/{address}"

    def down(self, address: str) -> str:
        return f"edgefed/{self.fleet}/down/{address}"

    def sender(self, topic: str) -> str:
        return topic.removeprefix(self.up(""))
