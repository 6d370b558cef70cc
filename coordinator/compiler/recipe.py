"""Everything that the compiler is told about how a model trains. This imports quickly, without onnx."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from numbers import Integral
from typing import Literal, get_args

from edge_agent.core.losses import Loss
from edge_agent.core.plan import LocalTerms, Shape
from edge_agent.core.scoring import Scoring, has_accuracy
from edge_agent.core.settings import require, suggest

OptimizerName = Literal["sgd", "adam", "adamw"]
KeepLocal = Literal["head", "norms"]


@dataclass(frozen=True, kw_only=True)
class StepOptions:
    """How a batch becomes a step."""

    batch_size: int = 10
    optimizer: OptimizerName = "sgd"
    momentum: float = 0.0
    betas: tuple[float, ...] = (0.9, 0.999)
    weight_decay: float = 0.0
    max_gradient_norm: float | None = None
    class_weights: tuple[float, ...] = ()
    ignored_label: int | None = None

    def __post_init__(self) -> None:
        require(
            isinstance(self.batch_size, Integral) and 1 <= int(self.batch_size) <= 1_000_000,
            f"`batch_size` must be a whole number from 1 to 1,000,000, not {self.batch_size!r}.",
        )
        _require_choice("optimizer", self.optimizer, get_args(OptimizerName))
        require(0 <= self.momentum < 1, "`momentum` must be at least 0 and below 1.")
        require(
            len(self.betas) == 2 and all(0 <= beta < 1 for beta in self.betas),
            "`betas` must be two numbers of at least 0 and below 1, such as [0.9, 0.999].",
        )
        if self.optimizer == "sgd":
            require(tuple(self.betas) == StepOptions.betas, '`betas` are Adam\'s. Set `optimizer = "adam"`.')
        else:
            require(not self.momentum, "Adam has no `momentum`. Set the first of `betas`.")
        require(0 <= self.weight_decay < 1e30, "`weight_decay` must be a number of at least 0.")
        require(
            self.max_gradient_norm is None or 0 < self.max_gradient_norm < 1e30,
            "`max_gradient_norm` must be a number above 0, such as 1.0.",
        )
        require(
            all(0 <= weight < 1e30 for weight in self.class_weights)
            and (len(self.class_weights) == 0 or any(self.class_weights)),
            "`class_weights` must be numbers of at least 0, and not all 0.",
        )


@dataclass(frozen=True, kw_only=True)
class ModelOptions:
    """What is done with each of a model's tensors."""

    freeze: tuple[str, ...] = ()
    local: tuple[str, ...] = ()
    lora_rank: int | None = None
    input_shape: tuple[int, ...] = ()
    """Of one example, for the sizes that the file leaves open."""

    def __post_init__(self) -> None:
        for key, patterns in (("freeze", self.freeze), ("local", self.local)):
            require(not isinstance(patterns, str), f"`{key}` must be a list of patterns.")
        require(self.lora_rank is None or self.lora_rank >= 1, "`lora_rank` must be at least 1, such as 4.")
        require(all(size >= 1 for size in self.input_shape), "`input_shape` must hold sizes of at least 1.")


@dataclass(frozen=True, kw_only=True)
class Recipe(StepOptions, ModelOptions):
    loss: Loss
    terms: LocalTerms = LocalTerms()
    keep_local: KeepLocal | None = None

    def __post_init__(self) -> None:
        StepOptions.__post_init__(self)
        ModelOptions.__post_init__(self)
        _require_choice("loss", self.loss, get_args(Loss))
        _require_choice("keep_local", self.keep_local or "head", get_args(KeepLocal))
        require(
            has_accuracy(self.loss) or len(self.class_weights) == 0,
            f'`class_weights` need a cross-entropy, not loss = "{self.loss}". Remove them.',
        )
        require(
            self.loss != "model" or self.ignored_label is None,
            "A model that outputs its own loss must skip labels itself. Remove `ignored_label`.",
        )

    def scoring(self, output_shape: Shape) -> Scoring:
        scoring = Scoring.of(self.loss, output_shape)
        classes = scoring.classes if self.loss == "cross_entropy" else 2
        require(
            len(self.class_weights) in (0, classes),
            f"`class_weights` has {len(self.class_weights)} numbers, but the model tells {classes} classes "
            "apart. Give one for each.",
        )
        weights = tuple(map(float, self.class_weights))
        return replace(scoring, ignored_label=self.ignored_label, class_weights=weights)


def _require_choice(key: str, value: object, choices: Sequence[str]) -> None:
    require(value in choices, f"There is no {key} {value!r}. {suggest(value, choices)}")
