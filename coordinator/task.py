"""A task file: what it may say, and the checks that it passes before any round."""

import math
from dataclasses import dataclass, field
from typing import Literal

from coordinator.compiler.settings import LearningSettings, ModelSettings
from edge_agent.core.data_spec import DataSpec
from edge_agent.core.masking.threshold import MAX_COHORT, MIN_COHORT, is_safe
from edge_agent.core.policy import Policy
from edge_agent.core.protocol.offers import require_name
from edge_agent.core.settings import require


def _require_range(record: object, low: float, high: float, *keys: str) -> None:
    for key in keys:
        value = getattr(record, key)
        require(low <= value <= high, f"`{key}` must be from {low:,} to {high:,}, not {value}.")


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
class TrainingSettings(CohortSettings, LearningSettings):
    rounds: int

    def __post_init__(self) -> None:
        CohortSettings.__post_init__(self)
        LearningSettings.__post_init__(self)
        _require_range(self, 1, 1_000_000, "rounds")


@dataclass(frozen=True)
class EvaluationSettings:
    every: int = 5
    """With a holdout, the model is scored after every so many rounds, and after the last."""

    def __post_init__(self) -> None:
        _require_range(self, 1, 1_000_000, "every")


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
    evaluation: EvaluationSettings = field(default_factory=EvaluationSettings)
    strategy: StrategySettings = field(default_factory=StrategySettings)
    compression: CompressionSettings = field(default_factory=CompressionSettings)
    privacy: PrivacySettings = field(default_factory=PrivacySettings)

    def __post_init__(self) -> None:
        require_name(self.name)
        require(
            bool(self.data.holdout) or self.evaluation == EvaluationSettings(),
            "[evaluation] needs rows to score. Set `holdout` in [data], such as 0.2.",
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
