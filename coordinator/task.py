"""A task file: what it may say, and the checks that it passes before any round."""

import math
import re
from dataclasses import dataclass, field
from typing import Literal

from edge_agent.core.data_spec import DataSpec
from edge_agent.core.masking.threshold import MAX_COHORT, MIN_COHORT, is_safe
from edge_agent.core.plan import Loss
from edge_agent.core.policy import Policy
from edge_agent.core.settings import require


def _require_range(record: object, low: float, high: float, *keys: str) -> None:
    for key in keys:
        value = getattr(record, key)
        require(low <= value <= high, f"`{key}` must be from {low:,} to {high:,}, not {value}.")


@dataclass(frozen=True)
class ModelSettings:
    file: str
    loss: Loss


@dataclass(frozen=True, kw_only=True)
class CohortSettings:
    """Who takes part in a round, and how long each phase waits. Times are in seconds."""

    devices_per_round: int = 10
    min_devices: int = 3
    over_selection: float = 1.3
    gather_timeout: float = 15
    train_timeout: float = 900
    upload_timeout: float = 300
    reply_timeout: float = 15
    labels: tuple[str, ...] = ()
    """Only devices that have all of these take part."""

    def __post_init__(self) -> None:
        _require_range(self, 1, 100_000, "devices_per_round", "min_devices")
        _require_range(self, 1, 10, "over_selection")
        _require_range(self, 0, 604_800, "gather_timeout")
        _require_range(self, 0.1, 604_800, "train_timeout", "upload_timeout", "reply_timeout")

    @property
    def invitations(self) -> int:
        return math.ceil(round(self.devices_per_round * self.over_selection, 6))


@dataclass(frozen=True, kw_only=True)
class TrainingSettings(CohortSettings):
    rounds: int
    learning_rate: float
    epochs: int = 1
    batch_size: int = 10
    momentum: float = 0.0
    weight_decay: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        _require_range(self, 1, 1_000_000, "rounds", "epochs", "batch_size")
        require(0 < self.learning_rate < 1e30, "`learning_rate` must be a number above 0, such as 0.1.")
        require(0 <= self.momentum < 1, "`momentum` must be at least 0 and below 1.")
        require(0 <= self.weight_decay < 1e30, "`weight_decay` must be a number of at least 0.")


@dataclass(frozen=True)
class StrategySettings:
    name: Literal["fedavg"] = "fedavg"


@dataclass(frozen=True)
class CompressionSettings:
    name: Literal["auto", "none"] = "auto"


@dataclass(frozen=True)
class PrivacySettings:
    masking: bool = True
    dropout: float = 0.2
    """The share of a cohort that may vanish in mid-sum without a new exchange of keys."""

    def __post_init__(self) -> None:
        _require_range(self, 0, 0.45, "dropout")


@dataclass(frozen=True)
class Task:
    name: str
    model: ModelSettings
    data: DataSpec
    training: TrainingSettings
    strategy: StrategySettings = field(default_factory=StrategySettings)
    compression: CompressionSettings = field(default_factory=CompressionSettings)
    privacy: PrivacySettings = field(default_factory=PrivacySettings)

    def __post_init__(self) -> None:
        require(
            re.fullmatch(r"\w[\w .-]{0,63}", self.name) is not None,
            f"`name` must be 1 to 64 letters, digits, spaces, dots or dashes, not {self.name!r:.80}.",
        )
        check_cohort(self.training, self.privacy)


def check_cohort(cohort: CohortSettings, privacy: PrivacySettings) -> None:
    fewest, most = cohort.min_devices, cohort.devices_per_round
    if privacy.masking:
        for key, count in (("devices_per_round", most), ("min_devices", fewest)):
            require(
                count >= MIN_COHORT,
                f"`{key}` is {count}, too few to mask: one device could read another's update. "
                f"Use at least {MIN_COHORT}.",
            )
        require(
            most <= MAX_COHORT, f"`devices_per_round` is {most}, but at most {MAX_COHORT} can mask together."
        )
        require(
            all(is_safe(size, privacy.dropout, Policy.colluders) for size in range(fewest, most + 1)),
            f"`dropout` of {privacy.dropout} would leave too few devices to hide among. Lower it.",
        )
    require(fewest <= most, f"`min_devices` ({fewest}) is above `devices_per_round` ({most}). Lower it.")
