"""A task file with a [query]."""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

from coordinator.privacy_settings import PrivacySettings
from coordinator.task import CohortSettings
from coordinator.words import with_labels
from edge_agent.core.data_spec import DataSpec
from edge_agent.core.masking.graph import MAX_COHORT, MIN_COHORT
from edge_agent.core.privacy.noise import Noise
from edge_agent.core.protocol.offers import require_name
from edge_agent.core.queries import Inquiry, Query, devices_needed
from edge_agent.core.settings import require, require_range

DEFAULT_PRIVACY = {"epsilon": 1.0}
YEAR = 366 * 86_400
MAX_REPEATS = 10**6


@dataclass(frozen=True, kw_only=True)
class QuerySettings(Query):
    """The query, and how its answers are gathered. Times are in seconds."""

    refused: ClassVar[dict[str, str]] = dict.fromkeys(
        ("epsilon", "delta", "masking"), "Put it under [privacy]."
    )

    devices: int | None = None
    """Gather until this many have answered. Left out, it takes every eligible device."""
    deadline: float | None = None
    """Gather for this long, as devices come and go."""
    every: float | None = None
    repeats: int | None = None
    labels: tuple[str, ...] = ()
    gather_timeout: float = 2
    """While devices are still arriving, a round waits until none has for this long."""
    reply_timeout: float = CohortSettings.reply_timeout

    def __post_init__(self) -> None:
        super().__post_init__()
        limits = {
            "devices": (MIN_COHORT, 10**9),
            "deadline": (1, YEAR),
            "every": (1, YEAR),
            "repeats": (1, MAX_REPEATS),
        }
        for key, (low, high) in limits.items():
            if getattr(self, key) is not None:
                require_range(self, low, high, key)
        require_range(self, 0, YEAR, "gather_timeout")
        require_range(self, 0.1, 604_800, "reply_timeout")
        require(self.every is not None or self.repeats in (None, 1), "`repeats` needs `every`, in seconds.")


@dataclass(frozen=True)
class QueryTask:
    name: str
    data: DataSpec
    query: QuerySettings
    privacy: PrivacySettings

    def __post_init__(self) -> None:
        require_name(self.name)
        require(
            self.data == DataSpec(self.data.name, columns=self.data.columns),
            "A query's [data] takes only `name` and `columns`.",
        )
        privacy = self.privacy
        require(
            privacy.masking, "A query is always masked: without masks, each device's answer would be seen."
        )
        require(
            (privacy.clip, privacy.adaptive_clipping, privacy.participations) == (None, None, None),
            "`clip`, `adaptive_clipping` and `participations` are for training. "
            "A query's bound is `max_rows`.",
        )
        target = self.query.devices
        require(not target or target >= self.fewest, self.too_few(f"`devices` is {target}"))

    @property
    def rounds(self) -> int:
        """How many results it will have."""
        return self.query.repeats or (MAX_REPEATS if self.query.every else 1)

    @cached_property
    def noise(self) -> Noise | None:
        return self.privacy.noise_for(self.inquiry(0, b"").stages)

    @cached_property
    def fewest(self) -> int:
        """In one round. Each adds its own noise, so one whose devices can't rise above it would do harm."""
        needed = devices_needed(self.query, self.noise.task_rho) if self.noise else 0
        return min(max(needed, MIN_COHORT), MAX_COHORT)

    @property
    def cohort(self) -> CohortSettings:
        return CohortSettings(
            devices_per_round=MAX_COHORT,
            min_devices=self.fewest,
            over_selection=1,
            labels=self.query.labels,
            reply_timeout=self.query.reply_timeout,
        )

    def inquiry(self, asked_at: float, seed: bytes) -> Inquiry:
        return Inquiry(self.query, noised=self.privacy.noised, asked_at=asked_at, seed=seed)

    def require_enough(self, devices: int) -> None:
        require(
            devices >= self.fewest, self.too_few(f"the fleet has {devices}{with_labels(self.query.labels)}")
        )

    def too_few(self, shortfall: str) -> str:
        if self.fewest == MIN_COHORT:
            return f"A masked sum needs at least {MIN_COHORT} devices, and {shortfall}."
        return (
            f"At epsilon {self.privacy.epsilon:g}, this query needs {self.fewest} devices to rise above the "
            f"noise, and {shortfall}. "
            'For a few large sites, protect rows with `unit = "row"`; or set `epsilon = inf` for exact '
            "counts, from devices invited with --allow-exact."
        )
