"""The combinations of a strategy with the rest of a task that can't work, or that would void a guarantee."""

from typing import TYPE_CHECKING

from coordinator.strategies.combining import Singles
from edge_agent.core.learning.rules import Clustered, Corrected, Normalised, Weighted
from edge_agent.core.settings import require

if TYPE_CHECKING:
    from coordinator.task import Task


def check_strategy(task: "Task") -> None:
    names = task.strategy["name"]
    name = repr(names if isinstance(names, str) else " with ".join(names))
    _check_sizes(task, name)
    _check_privacy(task, name)
    _check_learning(task, name)


def _check_sizes(task: "Task", name: str) -> None:
    rule, combining, training = task.algorithm.local_rule(), task.combining, task.training
    needed = max(combining.fewest, rule.clusters * training.min_devices if isinstance(rule, Clustered) else 1)
    require(
        training.devices_per_round >= needed,
        f"With these settings {name} needs {needed} devices a round, "
        f"and there are {training.devices_per_round}. "
        "Raise `devices_per_round`, or ask less of it in [strategy].",
    )
    require(
        (combining.group or training.min_devices) >= training.min_devices,
        f"A `group` of {combining.group} is below `min_devices` ({training.min_devices}). Raise it.",
    )


def _check_privacy(task: "Task", name: str) -> None:
    rule, combining, privacy = task.algorithm.local_rule(), task.combining, task.privacy
    if privacy.noised:
        require(
            combining.is_sum,
            f"`epsilon` holds for a sum of updates, and {name} is no sum. Leave out one of them.",
        )
        require(
            not combining.group,
            f"With {name}, each small group would carry a whole round's noise. Leave out one of them.",
        )
        require(
            rule.plain_mean,
            f"Under `epsilon` each device sends one clipped update of equal weight, and {name} needs more. "
            'Use "fedprox" or a server optimiser such as "fedadam".',
        )
    if isinstance(combining, Singles):
        require(
            not privacy.masking,
            f'{name} compares single updates, which masks hide. Use "median_of_means", '
            "or set `masking = false` "
            "under [privacy], for devices whose policy allows that.",
        )
        require(
            task.compression.name in ("auto", "none", "qsgd") and not task.compression.bytes_per_round,
            f"With {name} each device must scale its whole update itself. In [compression], "
            'use "auto" with no '
            'budget, "none" or "qsgd".',
        )
    require(
        privacy.masking or not isinstance(rule, Clustered),
        f"Without masks, {name} would show each device's cluster. Set `masking = true`.",
    )


def _check_learning(task: "Task", name: str) -> None:
    strategy, training, personal = task.algorithm, task.training, task.personalization["name"]
    rule = strategy.local_rule()
    require(
        rule.slots == 1 or not strategy.replaces("combining"),
        f"{name} can't work: the first keeps several models' worth of updates, "
        "and the second combines just one.",
    )
    require(
        training.optimizer == "sgd" or not isinstance(rule, Corrected | Normalised),
        f'{name} reckons with the steps of SGD. Set `optimizer = "sgd"`.',
    )
    require(
        not task.personal.own_steps
        or (rule == Weighted() and training.optimizer == "sgd" and not training.momentum),
        f'{personal!r} takes plain steps of its own. It needs `optimizer = "sgd"` with no `momentum`, and a '
        "strategy that leaves local training as it is.",
    )
