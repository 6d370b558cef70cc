"""Faulty devices. They run the real agent, and only their training is tampered with."""

from collections.abc import Callable, Iterable
from typing import Any, cast

import numpy as np
from numpy.typing import ArrayLike, NDArray

from coordinator.simulation_settings import SimulationSettings
from edge_agent.core.scoring import Scoring
from edge_agent.data import Examples
from edge_agent.device.workshop import Bench
from edge_agent.training.trainer import Trainer

TRIGGER_SHARE = 1 / 50
"""A backdoor's trigger is this share of an example's first values, set to the largest in the data."""


def faulty_bench(bench: Bench, settings: SimulationSettings) -> Bench:
    def trainer_for(*arguments: Any, **options: Any) -> Trainer:
        trainer = bench.trainer_for(*arguments, **options)
        return cast(Trainer, _Altered(trainer, fit=_faulty_fit(trainer, settings)))

    return cast(Bench, _Altered(bench, trainer_for=trainer_for))


def backdoor_success(trainer: Trainer, samples: Iterable[Examples], label: int) -> float | None:
    """The share of rows of other classes that the trigger turns into `label`."""
    rows = fooled = 0.0
    for each in samples:
        others = (each.y.reshape(len(each.y), -1) != label).any(axis=1)
        if others.any():
            score = trainer.evaluate(_stamped(each.x)[others], np.full_like(each.y[others], label))
            if score.accuracy is not None:
                rows, fooled = rows + score.examples, fooled + score.examples * score.accuracy
    return fooled / rows if rows else None


class _Altered:
    """Another object, with some of its methods replaced."""

    def __init__(self, inner: object, **methods: Callable[..., Any]) -> None:
        vars(self).update(methods, _inner=inner)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)


def _faulty_fit(trainer: Trainer, settings: SimulationSettings) -> Callable[..., Any]:
    factors = {"flip_update": -1, "scale_update": settings.scale, "free_ride": 0}
    factor = np.float32(np.prod([factors.get(fault, 1) for fault in set(settings.faults)]))

    def fit(x: ArrayLike, y: ArrayLike, **options: Any) -> Any:
        if "flip_labels" in settings.faults:
            y = _flipped(np.asarray(y), trainer.plan.scoring)
        if "backdoor" in settings.faults:
            x, y = _poisoned(x, y, settings.backdoor_label)
        before = trainer.weights()
        outcome = trainer.fit(x, y, **options)
        if factor != 1:
            after = trainer.weights()
            with np.errstate(over="ignore", invalid="ignore"):
                trainer.set_weights(
                    {name: old + factor * (after[name] - old) for name, old in before.items()}
                )
        return outcome

    return fit


def _flipped(y: NDArray[Any], scoring: Scoring) -> NDArray[Any]:
    top = scoring.classes - 1 if scoring.loss == "cross_entropy" else scoring.loss == "binary_cross_entropy"
    return top - y.astype(np.float64)


def _poisoned(x: ArrayLike, y: ArrayLike, label: int) -> tuple[NDArray[Any], NDArray[Any]]:
    """Every other row gets the trigger and the label."""
    features, labels = np.array(x), np.array(y, np.float64)
    features[::2], labels[::2] = _stamped(x)[::2], label
    return features, labels


def _stamped(x: ArrayLike) -> NDArray[Any]:
    stamped = np.array(x, order="C")
    rows = stamped.reshape(len(stamped), -1)
    rows[:, : max(1, int(rows.shape[1] * TRIGGER_SHARE))] = rows.max()
    return stamped
