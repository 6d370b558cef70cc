"""What a device's owner allows. It wins over any task."""

from dataclasses import dataclass

from edge_agent.core.settings import require

MEGABYTE = 1_000_000


@dataclass(frozen=True)
class Policy:
    datasets: tuple[str, ...] | None = None
    """The datasets that tasks may use. Left out, it means all in the data folder."""
    require_masking: bool = True
    min_cohort: int = 3
    colluders: float = 0.1
    """The share of a cohort that may be in league with the coordinator."""
    epsilon: float = 10
    """The most that all noised work together may reveal about one dataset."""
    delta: float = 1e-6
    renew_days: float | None = None
    """A task's charges stop counting this long after its last. Left out, they count for ever."""
    require_noise: bool = False
    """Refuses training and scoring without noise of the device's own."""
    allow_exact: bool = False
    """Allows queries without noise."""
    allow_row_unit: bool = True
    """Allows queries whose noise hides a row, and not the whole device."""
    max_memory_mb: float = 2000
    max_minutes: float = 60
    max_download_mb: float = 1000
    daily_data_mb: float | None = None

    def __post_init__(self) -> None:
        require(self.min_cohort >= 1, "`min_cohort` must be at least 1.")
        require(0 <= self.colluders < 1, "`colluders` is a share: it must be at least 0 and below 1.")
        require(0 < self.delta < 1, "`delta` must be between 0 and 1, such as 1e-6.")
        for key in (
            "epsilon",
            "renew_days",
            "max_memory_mb",
            "max_minutes",
            "max_download_mb",
            "daily_data_mb",
        ):
            value = getattr(self, key)
            require(value is None or value > 0, f"`{key}` must be above 0.")
