"""The keys of a task file that say what is learnt and how. This imports quickly, without onnx."""

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from edge_agent.core.data_spec import DataSpec
from edge_agent.core.scoring import Loss
from edge_agent.core.settings import require

if TYPE_CHECKING:
    from coordinator.compiler.compiled import CompiledModel


@dataclass(frozen=True)
class ModelSettings:
    file: str
    loss: Loss


@dataclass(frozen=True, kw_only=True)
class LearningSettings:
    learning_rate: float
    epochs: int = 1
    batch_size: int = 10
    momentum: float = 0.0
    weight_decay: float = 0.0

    def __post_init__(self) -> None:
        for key, value in (("epochs", self.epochs), ("batch_size", self.batch_size)):
            require(1 <= value <= 1_000_000, f"`{key}` must be from 1 to 1,000,000, not {value}.")
        require(0 < self.learning_rate < 1e30, "`learning_rate` must be a number above 0, such as 0.1.")
        require(0 <= self.momentum < 1, "`momentum` must be at least 0 and below 1.")
        require(0 <= self.weight_decay < 1e30, "`weight_decay` must be a number of at least 0.")

    def rate_at(self, round: int, rounds: int) -> float:
        """The learning rate of a round, counted from 1 to `rounds`."""
        return self.learning_rate


def compile_task(
    model: Path | bytes, settings: ModelSettings, learning: LearningSettings, data: DataSpec
) -> "CompiledModel":
    from coordinator.compiler.pipeline import compile_model

    compiled = compile_model(
        model,
        loss=settings.loss,
        batch_size=learning.batch_size,
        momentum=learning.momentum,
        weight_decay=learning.weight_decay,
        mean=data.mean or None,
        scale=data.scale or None,
    )
    require(
        data.fits(compiled.plan.input_shape),
        f"[data] gives examples of shape {data.example_shape}, but the model takes "
        f"{compiled.plan.input_shape}. Correct `features` or `window`, or the model.",
    )
    return compiled
