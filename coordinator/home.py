"""The coordinator's home: the fleet's keys and addresses, beside its store."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from edge_agent.core.protocol.certificates import Trust
from edge_agent.core.protocol.keys import KEY_BYTES, SigningKey
from edge_agent.core.randomness import Entropy
from edge_agent.core.settings import parse_settings, require
from edge_agent.host.files import default_home, write_atomically

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Fleet:
    """The contents of fleet.toml."""

    format: int
    authority_key: str
    coordinator_key: str
    broker: str
    """What devices dial."""
    listen: str | None = None
    """Where the embedded broker listens, if it is used."""

    def __post_init__(self) -> None:
        require(self.format <= FORMAT_VERSION, "it was written by a newer edgefed. Upgrade this one.")

    @property
    def trust(self) -> Trust:
        return Trust(bytes.fromhex(self.authority_key), bytes.fromhex(self.coordinator_key))


class Home:
    def __init__(self, path: Path | None = None) -> None:
        self.path = path or default_home("EDGEFED_HOME", "edgefed")
        self.lock = self.path / "serve.lock"
        self._fleet_file = self.path / "fleet.toml"

    def create(self, *, broker: str, listen: str | None, entropy: Entropy) -> Fleet:
        require(
            not self._fleet_file.exists(),
            f"{self.path} already holds a fleet, and new keys would cut its devices off. "
            "Set EDGEFED_HOME to another folder for a new one.",
        )
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        keys = {role: SigningKey(entropy(KEY_BYTES)) for role in ("authority", "coordinator")}
        for role, key in keys.items():
            write_atomically(self.path / f"{role}.key", key.secret, private=True)
        fleet = Fleet(
            FORMAT_VERSION, keys["authority"].public.hex(), keys["coordinator"].public.hex(), broker, listen
        )
        self.save(fleet)
        return fleet

    def save(self, fleet: Fleet) -> None:
        lines = (
            f"{key} = {json.dumps(value)}\n" for key, value in asdict(fleet).items() if value is not None
        )
        write_atomically(self._fleet_file, "".join(lines).encode(), private=True)

    def fleet(self) -> Fleet:
        require(self._fleet_file.exists(), f"There is no fleet in {self.path}. Run `edgefed init` first.")
        return parse_settings(self._fleet_file.read_bytes(), Fleet, source=str(self._fleet_file))

    def coordinator_key(self) -> SigningKey:
        return _read_key(self.path / "coordinator.key", self.fleet().trust.coordinator)

    def authority_key(self, elsewhere: Path | None = None) -> SigningKey:
        path = elsewhere or self.path / "authority.key"
        require(path.exists(), f"The fleet's authority key is not at {path}. Name it with --authority FILE.")
        return _read_key(path, self.fleet().trust.authority)


def _read_key(path: Path, public: bytes) -> SigningKey:
    secret = path.read_bytes()
    fits = len(secret) == KEY_BYTES and SigningKey(secret).public == public
    require(fits, f"{path} is not the key that fleet.toml names. Restore it from a backup.")
    return SigningKey(secret)
