"""A task file: what it may say, and the checks that it passes before any round."""

import math
from dataclasses import dataclass, field, replace
from typing import Literal

from coordinator.compiler.settings import LearningSettings, ModelSettings
from coordinator.compression.scales import narrowest_ring
from coordinator.compression.settings import CompressionSettings
from coordinator.privacy_settings import PrivacySettings
from coordinator.simulation_settings import SimulationSettings
from edge_agent.core.data_spec import DataSpec
from edge_agent.core.masking.graph import MIN_COHORT, graph_for
from edge_agent.core.privacy.noise import Noise
from edge_agent.core.protocol.offers import require_name
from edge_agent.core.settings import require


def require_range(record: object, low: float, high: float, *keys: str) -> None:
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
        require_range(self, 1, 100_000, "devices_per_round", "min_devices")
        require_range(self, 1, 10, "over_selection")
        require_range(self, 0, 604_800, "gather_timeout")
        require_range(self, 0.1, 604_800, "train_timeout", "upload_timeout", "reply_timeout")

    @property
    def invitations(self) -> int:
        return math.ceil(round(self.devices_per_round * self.over_selection, 6))


@dataclass(frozen=True, kw_only=True)
class TrainingSettings(CohortSettings, LearningSettings):
    rounds: int
    standardize: bool = False
    """Find each feature's mean and deviation across the fleet first."""

    def __post_init__(self) -> None:
        CohortSettings.__post_init__(self)
        LearningSettings.__post_init__(self)
        require_range(self, 1, 1_000_000, "rounds")


@dataclass(frozen=True)
class EvaluationSettings:
    every: int = 5
    """With a holdout, the model is scored after every so many rounds, and after the last."""

    def __post_init__(self) -> None:
        require_range(self, 1, 1_000_000, "every")


@dataclass(frozen=True)
class StrategySettings:
    name: Literal["fedavg"] = "fedavg"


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
    simulation: SimulationSettings = field(default_factory=SimulationSettings)

    def __post_init__(self) -> None:
        require_name(self.name)
        require(
            bool(self.data.holdout) or self.evaluation == EvaluationSettings(),
            "[evaluation] needs rows to score. Set `holdout` in [data], such as 0.2.",
        )
        require(
            not self.training.standardize or bool(self.data.features),
            "`standardize` needs `features` in [data].",
        )
        require(
            not (self.training.standardize and self.privacy.noised),
            "`standardize` takes exact means, which would void `epsilon`. "
            "Ask for noised ones with `mean` queries, "
            "and give them as `mean` and `scale` in [data].",
        )
        check_cohort(self.training, self.privacy)
        _check_compression(self.compression, self.privacy, self.training.devices_per_round)

    @property
    def rounds(self) -> int:
        return self.training.rounds

    @property
    def noise(self) -> Noise | None:
        return self.privacy.noise_for(self.privacy.participations or 1)

    @property
    def cohort(self) -> CohortSettings:
        """Under noise a small round would cost as much as a full one and add mostly noise, so none is run."""
        if not self.privacy.noised:
            return self.training
        return replace(
            self.training,
            min_devices=max(self.training.min_devices, self.training.devices_per_round * 3 // 4),
        )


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
            graph_for(most, privacy.assumed) is not None,
            f"With `dropout` at {privacy.dropout} and `colluders` at {privacy.colluders}, no threshold is "
            "safe "
            f"for {most} devices. Lower one of them.",
        )
    require(fewest <= most, f"`min_devices` ({fewest}) is above `devices_per_round` ({most}). Lower it.")


def _check_compression(compression: CompressionSettings, privacy: PrivacySettings, devices: int) -> None:
    name, bits = compression.name, compression.bits or (8 if compression.name == "quantize" else None)
    if privacy.noised:
        require(
            name in ("auto", "none", "subsample") and not (compression.bits or compression.bytes_per_round),
            "Under noise, the clip and the noise decide the ring, and only a shared sample keeps the "
            "guarantee. "
            'In [compression], use "auto", "none", or "subsample" with just a `fraction`.',
        )
    require(
        compression.sums_under_masks or not privacy.masking,
        f'With "{name}" each device encodes its own way, which can\'t be summed under masks. '
        'Use "subsample" or "low_rank", or set `masking = false` under [privacy].',
    )
    require(
        not (bits and compression.sums_under_masks) or (bits or 0) >= narrowest_ring(devices),
        f"A ring of {bits} bits is too narrow: the rounding of {devices} devices alone would wrap it. "
        f"Set `bits` to at least {narrowest_ring(devices)}.",
    )
