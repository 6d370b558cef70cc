"""What an operator asks of a release."""

from dataclasses import dataclass

from edge_agent.core.data_spec import DataSpec
from edge_agent.core.losses import Loss
from edge_agent.core.settings import require


@dataclass(frozen=True)
class Gate:
    data: DataSpec
    loss: Loss
    tolerance: float
    """The share by which the loss may rise, or the accuracy fall."""
    timeout: float
    """A stage that can't be scored for this many seconds is rolled back."""
    ignored_label: int | None = None


@dataclass(frozen=True)
class ReleaseSettings:
    stages: tuple[float, ...]
    """Percentages of the devices."""
    soak: float
    labels: tuple[str, ...] = ()
    gate: Gate | None = None
    replaces: int | None = None
    """The version that the gate compares with."""

    def __post_init__(self) -> None:
        stages = self.stages
        require(
            0 < len(stages) <= 20
            and stages[0] > 0
            and stages[-1] == 100
            and list(stages) == sorted(set(stages)),
            "--stages must be up to 20 rising percentages that end at 100, such as 5,25,100.",
        )
