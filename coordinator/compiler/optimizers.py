"""From gradients to the next weights: a strategy's terms, clipping, and torch's optimisers."""

from collections.abc import Callable, Mapping
from functools import reduce

from coordinator.compiler.graph import Shape, Value, apply
from coordinator.compiler.recipe import Recipe

Values = dict[str, Value]
# Returns the gradient of each weight, times a factor if one is given.
Differentiate = Callable[[Value | None], Values]

_ADAM_EPSILON = 1e-8
_NORM_EPSILON = 1e-6


class Optimizer:
    """Writes updates of some of `weights`, all of which share its inputs and its `state`."""

    def __init__(self, recipe: Recipe, weights: Values, local: frozenset[str]) -> None:
        self._recipe, self._weights, self._local = recipe, weights, local
        self.rate, self.pull = Value(()), Value(())
        self.anchors, self.corrections = ({n: Value(w.shape) for n, w in weights.items()} for _ in range(2))
        self.state: dict[tuple[str, str], Value] = {}
        """Tensors that start at zero."""

    def update(self, differentiate: Differentiate) -> dict[Value, Value]:
        """Maps each weight and tensor of the state that changes to its next value."""
        recipe = self._recipe
        if recipe.optimizer == "sgd" and not recipe.momentum and not recipe.max_gradient_norm:
            # Gradients are linear, so scaling the loss turns every one of them into its step for free.
            steps = self._with_terms(differentiate(-self.rate), -self.rate)
            return {self._weights[name]: step + self._decayed(name) for name, step in steps.items()}
        gradients = self._with_terms(differentiate(None), None)
        if recipe.max_gradient_norm:
            gradients = _clipped(gradients, recipe.max_gradient_norm)
        rule = self._sgd if recipe.optimizer == "sgd" else self._adam
        return {old: new for name, gradient in gradients.items() for old, new in rule(name, gradient).items()}

    def _with_terms(self, gradients: Values, factor: Value | None) -> Values:
        terms, result = self._recipe.terms, {}
        for name, gradient in gradients.items():
            extras = [self.corrections[name]] if terms.corrected else []
            if terms.pulled:
                extras.append((self._weights[name] - self.anchors[name]) * self.pull)
            if extras:
                extra = reduce(Value.__add__, extras)
                gradient += extra * factor if factor else extra
            result[name] = gradient
        return result

    def _sgd(self, name: str, gradient: Value) -> Mapping[Value, Value]:
        weight, gradient = self._weights[name], self._with_decay(name, gradient)
        if not self._recipe.momentum:
            return {weight: weight + gradient * -self.rate}
        velocity = self._slot("velocity", name, weight.shape)
        moved = gradient + velocity * self._recipe.momentum
        return {velocity: moved, weight: weight + moved * -self.rate}

    def _adam(self, name: str, gradient: Value) -> Mapping[Value, Value]:
        weight, (first, second) = self._weights[name], self._recipe.betas
        if self._recipe.optimizer == "adam":
            start, gradient = weight, self._with_decay(name, gradient)
        else:
            start = self._decayed(name)
        # Both moments are kept without their factors of (1 - beta), which the scalars below take up.
        mean, square = (self._slot(kind, name, weight.shape) for kind in ("mean", "square"))
        new_mean, new_square = gradient + mean * first, gradient * gradient + square * second
        # A moment of a gradient that is always 1 is the correction for its bias.
        group = "local" if name in self._local else "shared"
        means, squares = (self._slot(kind, group, ()) for kind in ("means", "squares"))
        new_means, new_squares = means * first + 1.0, squares * second + 1.0
        root = apply("Sqrt", new_squares)
        direction = new_mean / (apply("Sqrt", new_square) + root * _ADAM_EPSILON)
        moved = start + direction * (-self.rate * root / new_means)
        return {mean: new_mean, square: new_square, means: new_means, squares: new_squares, weight: moved}

    def _with_decay(self, name: str, gradient: Value) -> Value:
        decay = self._recipe.weight_decay
        return gradient + self._weights[name] * decay if decay else gradient

    def _decayed(self, name: str) -> Value:
        decay = self._recipe.weight_decay
        return self._weights[name] * (1.0 - self.rate * decay) if decay else self._weights[name]

    def _slot(self, kind: str, owner: str, shape: Shape) -> Value:
        return self.state.setdefault((kind, owner), Value(shape))


def _clipped(gradients: Values, limit: float) -> Values:
    """As torch.nn.utils.clip_grad_norm_."""
    squares = [apply("ReduceSum", gradient * gradient, keepdims=0) for gradient in gradients.values()]
    factor = apply("Min", apply("Div", limit, apply("Sqrt", apply("Sum", *squares)) + _NORM_EPSILON), 1.0)
    return {name: gradient * factor for name, gradient in gradients.items()}
