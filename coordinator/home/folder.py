"""The files of a home, beside its store."""

import base64
import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from coordinator.home.addresses import BrokerSettings
from coordinator.home.notice import Notice
from edge_agent.core.identity.certificates import Trust
from edge_agent.core.identity.keys import KEY_BYTES, SigningKey
from edge_agent.core.protocol.directions import BrokerAccess
from edge_agent.core.randomness import Entropy
from edge_agent.core.settings import parse_settings, require
from edge_agent.host.files import default_home, write_atomically

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Fleet:
    """The contents of fleet.toml. Keys and certificates are in base64."""

    format: int
    authority_key: str
    coordinator_key: str
    authority_certificate: str
    issuer_certificate: str
    broker: BrokerSettings
    next_broker: BrokerSettings | None = None
    """Where the fleet is about to move."""
    mosquitto_folder: str | None = None
    """A Mosquitto configuration that `serve` keeps up to date."""

    def __post_init__(self) -> None:
        require(self.format <= FORMAT_VERSION, "it was written by a newer edgefed. Upgrade this one.")

    @property
    def trust(self) -> Trust:
        return Trust(base64.b64decode(self.authority_key), base64.b64decode(self.coordinator_key))

    @property
    def root(self) -> bytes:
        return base64.b64decode(self.authority_certificate)

    @property
    def issuer(self) -> bytes:
        return base64.b64decode(self.issuer_certificate)

    @property
    def brokers(self) -> tuple[BrokerAccess, ...]:
        """As devices reach them."""
        return tuple(each.access(each.address, self.root) for each in (self.broker, self.next_broker) if each)


class Home:
    def __init__(self, path: Path | None = None) -> None:
        self.path = path or default_home("EDGEFED_HOME", "edgefed")
        self.lock = self.path / "serve.lock"
        self.broker_problem = Notice(self.path / "broker.problem")
        self.store_problem = Notice(self.path / "store.problem")
        self._fleet_file = self.path / "fleet.toml"

    @property
    def exists(self) -> bool:
        return self._fleet_file.exists()

    def create(
        self, broker: BrokerSettings, entropy: Entropy, *, authority_file: Path | None = None
    ) -> Fleet:
        from coordinator.home.pki import Issuer  # X.509 is slow to import, and most commands need none.

        require(
            not self.exists,
            f"{self.path} already holds a fleet, and new keys would cut its devices off. "
            "`edgefed move` changes its address, and EDGEFED_HOME names a folder for a new one.",
        )
        require(
            not (authority_file and authority_file.exists()),
            f"{authority_file} exists. Name a new file for the key.",
        )
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        authority, coordinator = SigningKey(entropy(KEY_BYTES)), SigningKey(entropy(KEY_BYTES))
        write_atomically(authority_file or self.path / "authority.key", authority.secret, private=True)
        write_atomically(self.path / "coordinator.key", coordinator.secret, private=True)
        root = Issuer(authority).issuer(authority.public, issuers_below=1)
        issuer = Issuer(authority).issuer(coordinator.public, issuers_below=0)
        fleet = Fleet(
            FORMAT_VERSION,
            _text(authority.public),
            _text(coordinator.public),
            _text(root),
            _text(issuer),
            broker,
        )
        self.save(fleet)
        return fleet

    def save(self, fleet: Fleet) -> None:
        write_settings(self._fleet_file, asdict(fleet))

    def fleet(self) -> Fleet:
        require(self.exists, f"There is no fleet in {self.path}. Run `edgefed init` first.")
        return parse_settings(self._fleet_file.read_bytes(), Fleet, source=str(self._fleet_file))

    def coordinator_key(self) -> SigningKey:
        return _read_key(self.path / "coordinator.key", self.fleet().trust.coordinator)

    def authority_key(self, elsewhere: Path | None = None) -> SigningKey:
        path = elsewhere or self.path / "authority.key"
        require(path.exists(), f"The fleet's authority key is not at {path}. Name it with --authority FILE.")
        return _read_key(path, self.fleet().trust.authority)


def write_settings(path: Path, table: dict[str, Any]) -> None:
    write_atomically(path, _toml(table).encode(), private=True)


def _read_key(path: Path, public: bytes) -> SigningKey:
    secret = path.read_bytes()
    fits = len(secret) == KEY_BYTES and SigningKey(secret).public == public
    require(
        fits, f"{path} is not the key that fleet.toml names. Find the right one, or restore it from a backup."
    )
    return SigningKey(secret)


def _text(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _toml(table: dict[str, Any], prefix: str = "") -> str:
    return "".join(
        _toml(value, f"{key}.")
        if isinstance(value, dict)
        else f"{prefix}{key} = {json.dumps(value, ensure_ascii=False)}\n"
        for key, value in table.items()
        if value is not None
    )
