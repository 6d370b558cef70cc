"""The keys of a task file that say what is learnt and how. This imports quickly, without onnx."""

from dataclasses import dataclass, fields
from math import cos, pi
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from coordinator.compiler.recipe import KeepLocal, ModelOptions, StepOptions
from edge_agent.core.data_spec import DataSpec
from edge_agent.core.losses import Loss
from edge_agent.core.plan import LocalTerms
from edge_agent.core.settings import require

if TYPE_CHECKING:
    from coordinator.compiler.compiled import CompiledModel


@dataclass(frozen=True)
class ModelSettings(ModelOptions):
    file: str
    loss: Loss


@dataclass(frozen=True, kw_only=True)
class LearningSettings(StepOptions):
    learning_rate: float
    epochs: int = 1
    schedule: Literal["constant", "linear", "cosine", "exponential"] = "constant"
    final_learning_rate: float | None = None
    """That of the last round, under a schedule. Left out, it is a tenth of `learning_rate`."""
    warmup_rounds: int = 0

    def __post_init__(self) -> None:
        StepOptions.__post_init__(self)
        require(1 <= self.epochs <= 1_000_000, f"`epochs` must be from 1 to 1,000,000, not {self.epochs}.")
        require(0 < self.learning_rate < 1e30, "`learning_rate` must be a number above 0, such as 0.1.")
        require(self.warmup_rounds >= 0, "`warmup_rounds` can't be negative.")
        if self.final_learning_rate is not None:
            require(
                self.schedule != "constant", '`final_learning_rate` needs a `schedule`, such as "cosine".'
            )
            require(0 < self.final_learning_rate < 1e30, "`final_learning_rate` must be a number above 0.")

    def rate_at(self, round: int, rounds: int) -> float:
        """The learning rate of a round, counted from 1 to `rounds`."""
        first, last = self.learning_rate, self.final_learning_rate or self.learning_rate / 10
        if round <= self.warmup_rounds:
            return first * round / (self.warmup_rounds + 1)
        progress = min((round - self.warmup_rounds - 1) / max(rounds - self.warmup_rounds - 1, 1), 1)
        rates: dict[str, float] = {
            "constant": first,
            "linear": first + (last - first) * progress,
            "cosine": first + (last - first) * (1 - cos(pi * progress)) / 2,
            "exponential": first * (last / first) ** progress,
        }
        return rates[self.schedule]


def compile_task(
    model: Path | bytes,
    settings: ModelSettings,
    learning: LearningSettings,
    data: DataSpec,
    *,
    terms: LocalTerms = LocalTerms(),
    keep_local: KeepLocal | None = None,
) -> "CompiledModel":
    from coordinator.compiler.pipeline import compile_model

    compiled = compile_model(
        model,
        loss=settings.loss,
        mean=data.mean or None,
        scale=data.scale or None,
        terms=terms,
        keep_local=keep_local,
        **_keys(settings, ModelOptions),
        **_keys(learning, StepOptions),
    )
    require(
        data.fits(compiled.plan.input_shape),
        f"[data] gives examples of shape {data.example_shape}, but the model takes "
        f"{compiled.plan.input_shape}. Correct `features` or `window`, or the model.",
    )
    return compiled


def _keys(settings: object, kind: Any) -> dict[str, Any]:
    return {key.name: getattr(settings, key.name) for key in fields(kind)}
