"""A task file with a [query]."""

from dataclasses import dataclass
from typing import ClassVar

from coordinator.privacy_settings import PrivacySettings
from coordinator.task import CohortSettings, require_range
from edge_agent.core.data_spec import DataSpec
from edge_agent.core.masking.graph import MAX_COHORT, MIN_COHORT
from edge_agent.core.privacy.noise import Noise
from edge_agent.core.protocol.offers import require_name
from edge_agent.core.queries import Inquiry, Query, devices_needed
from edge_agent.core.settings import require

DEFAULT_PRIVACY = {"epsilon": 1.0}
YEAR = 366 * 86_400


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
    gather_timeout: float = 5
    reply_timeout: float = CohortSettings.reply_timeout

    def __post_init__(self) -> None:
        super().__post_init__()
        limits = {
            "devices": (MIN_COHORT, 10**9),
            "deadline": (1, YEAR),
            "every": (1, YEAR),
            "repeats": (1, 10**6),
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
        if self.query.devices:
            self.require_enough(self.query.devices)

    @property
    def rounds(self) -> int:
        """How many results it will have."""
        return self.query.repeats or (10**6 if self.query.every else 1)

    @property
    def noise(self) -> Noise | None:
        return self.privacy.noise_for(self.inquiry(0, b"").stages)

    @property
    def cohort(self) -> CohortSettings:
        """Each round adds its own noise, so one with fewer devices than rise above it would do harm."""
        noise, query = self.noise, self.query
        fewest = min(max(devices_needed(query, noise.task_rho) if noise else 0, MIN_COHORT), MAX_COHORT)
        return CohortSettings(
            devices_per_round=MAX_COHORT,
            min_devices=fewest,
            over_selection=1,
            labels=query.labels,
            gather_timeout=min(query.gather_timeout, 604_800),
            reply_timeout=query.reply_timeout,
        )

    def inquiry(self, asked_at: float, seed: bytes) -> Inquiry:
        return Inquiry(self.query, noised=self.privacy.noised, asked_at=asked_at, seed=seed)

    def require_enough(self, devices: int) -> None:
        require(devices >= self.cohort.min_devices, self.too_few(devices))

    def too_few(self, devices: int) -> str:
        if (needed := self.cohort.min_devices) == MIN_COHORT:
            return f"A masked sum needs at least {MIN_COHORT} devices, and there are {devices}."
        return (
            f"At epsilon {self.privacy.epsilon:g}, this query needs {needed} devices to rise above the "
            f"noise, and there are {devices}. "
            'For a few large sites, protect rows with `unit = "row"`; or set `epsilon = inf` for exact '
            "counts, from devices invited with --allow-exact."
        )
