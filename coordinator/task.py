"""A task file: what it may say, and the checks that it passes before any round."""

import math
from dataclasses import asdict, astuple, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from coordinator.compiler.settings import LearningSettings, ModelSettings, compile_task
from coordinator.compression.scales import narrowest_ring
from coordinator.compression.settings import CompressionSettings
from coordinator.privacy_settings import PrivacySettings
from coordinator.simulation_settings import SimulationSettings
from coordinator.strategies.catalogue import personalization_from, strategy_from
from coordinator.strategies.combining import Buffer, Combining
from coordinator.strategies.compatibility import check_strategy
from coordinator.strategies.strategy import Strategy
from edge_agent.core.data_spec import DataSpec
from edge_agent.core.learning.personal import Personalization
from edge_agent.core.learning.rules import Corrected
from edge_agent.core.masking.graph import MIN_COHORT, graph_for
from edge_agent.core.plan import LocalTerms
from edge_agent.core.privacy.noise import Noise
from edge_agent.core.protocol.offers import require_name
from edge_agent.core.protocol.work import Method
from edge_agent.core.settings import require, require_range

if TYPE_CHECKING:
    from coordinator.compiler import CompiledModel

TRAINING_SHARE = 0.8
"""Of `train_timeout`. The rest is for a device that stops at its deadline to say so."""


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
    devices: int | None = None
    """Left out, as many as train in a round."""

    def __post_init__(self) -> None:
        if self.devices is not None:
            require_range(self, 1, 100_000, "devices")
        require_range(self, 1, 1_000_000, "every")


@dataclass(frozen=True)
class Task:
    name: str
    model: ModelSettings
    data: DataSpec
    training: TrainingSettings
    evaluation: EvaluationSettings = field(default_factory=EvaluationSettings)
    strategy: dict[str, Any] = field(default_factory=dict)
    personalization: dict[str, Any] = field(default_factory=dict)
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
        # The tables get their defaults, so that a stored task keeps its meaning if those change.
        object.__setattr__(self, "strategy", {"name": "fedavg"} | self.strategy | _keys(self.algorithm))
        object.__setattr__(
            self, "personalization", {"name": "none"} | self.personalization | _keys(self.personal)
        )
        check_cohort(self.training, self.privacy)
        check_strategy(self)
        for cohort in (self.cohort, self.evaluation_cohort):
            check_cohort(cohort, self.privacy)
        _check_compression(self.compression, self.privacy, self.cohort.devices_per_round)

    @cached_property
    def algorithm(self) -> Strategy:
        return strategy_from(self.strategy)

    @cached_property
    def combining(self) -> Combining:
        return self.algorithm.combining(self.training.devices_per_round)

    @cached_property
    def personal(self) -> Personalization:
        return personalization_from(self.personalization)

    def compile(self, model: Path | bytes) -> "CompiledModel":
        asked = zip(astuple(self.algorithm.local_rule().terms), astuple(self.personal.terms), strict=True)
        terms, keep_local = LocalTerms(*map(any, asked)), self.personal.keeps_local
        return compile_task(model, self.model, self.training, self.data, terms=terms, keep_local=keep_local)

    @property
    def bears_sampling(self) -> bool:
        """A sample of an update is noisy. Only a plain step on one mean lets that noise average out."""
        strategy = self.algorithm
        return strategy.local_rule().slots == 1 and not (
            strategy.replaces("combining") or strategy.replaces("move")
        )

    def method(self, round_: int, *, lineage: str) -> Method:
        training, rule = self.training, self.algorithm.local_rule()
        return Method(
            training.epochs,
            training.rate_at(min(round_, training.rounds), training.rounds),
            TRAINING_SHARE * training.train_timeout,
            training.momentum,
            replace(rule, lineage=lineage) if isinstance(rule, Corrected) else rule,
            self.personal,
        )

    @property
    def rounds(self) -> int:
        return self.training.rounds

    @property
    def noise(self) -> Noise | None:
        return self.privacy.noise_for(self.privacy.participations or 1)

    @cached_property
    def cohort(self) -> CohortSettings:
        """Of one sum of updates."""
        training, combining = self.training, self.combining
        if group := combining.group:
            spare = 1 if isinstance(combining, Buffer) else training.over_selection
            return replace(training, devices_per_round=group, min_devices=group, over_selection=spare)
        return self._cohort_of(training.devices_per_round, fewest=combining.fewest)

    @cached_property
    def evaluation_cohort(self) -> CohortSettings:
        return self._cohort_of(self.evaluation.devices or self.training.devices_per_round, fewest=1)

    def _cohort_of(self, devices: int, *, fewest: int) -> CohortSettings:
        """Under noise a small round would cost as much as a full one and add mostly noise, so none is run."""
        fewest = max(fewest, self.training.min_devices, devices * 3 // 4 if self.privacy.noised else 1)
        return replace(self.training, devices_per_round=devices, min_devices=fewest)


def _keys(chosen: Strategy | Personalization) -> dict[str, Any]:
    return {key: value for key, value in asdict(chosen).items() if value is not None}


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
