"""The agent's home: its identity, its owner's settings, its data and its models."""

import os
from dataclasses import asdict, dataclass, field
from importlib.resources import files
from pathlib import Path

from edge_agent.core.errors import BadMessage, EdgefedError
from edge_agent.core.identity.certificates import Certificate, Trust
from edge_agent.core.identity.keys import KEY_BYTES, SigningKey
from edge_agent.core.policy import Policy
from edge_agent.core.protocol.directions import BrokerAccess, Credential
from edge_agent.core.records import pack_versioned, unpack_versioned
from edge_agent.core.settings import parse_settings, require
from edge_agent.eligibility import EligibilitySettings
from edge_agent.host.files import default_home, write_atomically

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Enrolment:
    brokers: tuple[BrokerAccess, ...]
    trust: Trust
    certificate: Certificate
    tls_chain: tuple[bytes, ...]
    policy: Policy
    """The fleet's defaults, which the owner's settings override."""


@dataclass(frozen=True)
class TrainingSettings:
    threads: int = 1
    low_priority: bool = True

    def __post_init__(self) -> None:
        require(1 <= self.threads <= 256, "`threads` must be from 1 to 256.")


@dataclass(frozen=True)
class EventSettings:
    keep_days: float = 90
    keep_rows: int = 100_000

    def __post_init__(self) -> None:
        require(self.keep_days > 0 and self.keep_rows > 0, "`keep_days` and `keep_rows` must be above 0.")


@dataclass(frozen=True)
class Settings:
    policy: Policy = field(default_factory=Policy)
    eligibility: EligibilitySettings = field(default_factory=EligibilitySettings)
    events: EventSettings = field(default_factory=EventSettings)
    training: TrainingSettings = field(default_factory=TrainingSettings)


class AgentHome:
    def __init__(self, path: str | Path | None = None) -> None:
        self.path = (
            Path(path).expanduser().absolute() if path else default_home("EDGE_AGENT_HOME", "edge-agent")
        )
        self.data = self.path / "data"
        self.models = self.path / "models"
        self.tasks = self.path / "tasks"
        self.personal = self.path / "personal"
        self.ledger = self.path / "ledger.db"
        self.lock = self.path / "agent.lock"
        self.settings_file = self.path / "settings.toml"
        self._key_file = self.path / "identity.key"
        self._enrolment_file = self.path / "enrolment"

    @property
    def enrolled(self) -> bool:
        return self._enrolment_file.exists()

    def prepare(self) -> SigningKey:
        """Makes what is missing. The key outlives a failed enrolment, so a retry uses up no second place."""
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.data.mkdir(exist_ok=True)
        if not self.settings_file.exists():
            write_atomically(self.settings_file, files(__package__).joinpath("settings.toml").read_bytes())
        if not self._key_file.exists():
            write_atomically(self._key_file, os.urandom(KEY_BYTES), private=True)
        return self.identity()

    def identity(self) -> SigningKey:
        secret = self._key_file.read_bytes()
        require(len(secret) == KEY_BYTES, f"{self._key_file} is damaged. Delete it and enrol again.")
        return SigningKey(secret)

    def enrolment(self) -> Enrolment:
        require(self.enrolled, f"No device is enrolled in {self.path}. Run `edge-agent enroll TOKEN` first.")
        try:
            return unpack_versioned(self._enrolment_file.read_bytes(), Enrolment, FORMAT_VERSION)
        except BadMessage as error:
            raise EdgefedError(f"{self._enrolment_file} can't be read ({error}). Enrol again.") from error

    def credential(self) -> Credential:
        return Credential(self.identity().secret, self.enrolment().tls_chain)

    def replace_identity(self, key: SigningKey) -> None:
        """The enrolment goes first, so that a crash can't leave it beside another key."""
        self.prepare()
        self._enrolment_file.unlink(missing_ok=True)
        write_atomically(self._key_file, key.secret, private=True)

    def save_enrolment(self, enrolment: Enrolment) -> None:
        write_atomically(self._enrolment_file, pack_versioned(enrolment, FORMAT_VERSION), private=True)

    def settings(self) -> Settings:
        fleet_policy = asdict(self.enrolment().policy) if self.enrolled else {}
        defaults = {
            key: list(value) if isinstance(value, tuple) else value for key, value in fleet_policy.items()
        }
        written = self.settings_file.read_bytes() if self.settings_file.exists() else b""
        return parse_settings(
            written, Settings, source=str(self.settings_file), defaults={"policy": defaults}
        )
