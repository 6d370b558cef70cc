"""Optimisers, each as the graph from gradients to the next weights."""

from collections.abc import Callable
from dataclasses import dataclass, field
from math import isfinite

from coordinator.compiler.graph import Value
from edge_agent.core.settings import require

# Given a factor for each row's loss, returns the gradient of their sum for each weight.
Differentiate = Callable[[Value], dict[Value, Value]]


@dataclass(frozen=True)
class Update:
    """Each maps a value before the step to the same one after it. `state` starts at zero."""

    weights: dict[Value, Value]
    state: dict[Value, Value] = field(default_factory=dict)


@dataclass(frozen=True)
class Sgd:
    """As torch.optim.SGD, without dampening or Nesterov's variant."""

    momentum: float
    weight_decay: float

    def __post_init__(self) -> None:
        require(0 <= self.momentum < 1, f"momentum must be at least 0 and below 1, not {self.momentum}.")
        require(
            isfinite(self.weight_decay) and self.weight_decay >= 0,
            f"weight_decay must be finite and not negative, not {self.weight_decay}.",
        )

    def update(self, differentiate: Differentiate, row_weights: Value, rate: Value) -> Update:
        if self.momentum:
            return self._with_momentum(differentiate(row_weights), -rate)
        # Gradients are linear, so scaling the loss turns every one of them into its step for free.
        steps = differentiate(row_weights * -rate)
        kept = 1.0 - rate * self.weight_decay
        return Update({w: step + (w * kept if self.weight_decay else w) for w, step in steps.items()})

    def _with_momentum(self, gradients: dict[Value, Value], descent: Value) -> Update:
        update = Update({})
        for weight, gradient in gradients.items():
            velocity = Value(weight.shape)
            moved = gradient + velocity * self.momentum
            update.state[velocity] = moved + weight * self.weight_decay if self.weight_decay else moved
            update.weights[weight] = weight + update.state[velocity] * descent
        return update


OPTIMIZERS = {"sgd": Sgd}
