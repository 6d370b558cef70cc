"""Ways to deal rows to devices. Each gives every device a hand of row numbers, and deals every row once."""

from typing import Any

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from edge_agent.core.settings import require

Hands = list[NDArray[np.intp]]


def iid(rows: int, devices: int, random: Generator) -> Hands:
    _require_rows(rows, devices)
    return np.array_split(random.permutation(rows), devices)


def shards(labels: NDArray[Any], devices: int, random: Generator, *, each: int = 2) -> Hands:
    """Sorts by label, and deals `each` runs to a device (McMahan et al. 2017)."""
    _require_rows(len(labels), devices * each)
    order = random.permutation(len(labels))
    runs = np.array_split(order[np.argsort(labels[order], kind="stable")], each * devices)
    hands = random.permutation(each * devices).reshape(devices, each)
    return [np.concatenate([runs[run] for run in hand]) for hand in hands]


def dirichlet(labels: NDArray[Any], devices: int, random: Generator, *, alpha: float = 0.5) -> Hands:
    """Splits each label's rows in shares drawn from Dir(alpha). The smaller it is, the greater the skew."""
    _require_rows(len(labels), devices)
    owners = np.empty(len(labels), np.intp)
    for rows in by_value(labels):
        owners[rows] = random.choice(devices, len(rows), p=random.dirichlet([alpha] * devices))
    return _hands(owners, devices, random)


def quantity(rows: int, devices: int, random: Generator, *, alpha: float = 0.5) -> Hands:
    """Like data in unlike amounts."""
    return dirichlet(np.zeros(rows, np.int8), devices, random, alpha=alpha)


def by_value(values: NDArray[Any]) -> Hands:
    """A hand for each distinct value, in sorted order."""
    _, owners, counts = np.unique(values, return_inverse=True, return_counts=True)
    return np.split(np.argsort(owners, kind="stable"), counts.cumsum()[:-1])


def by_values(values: NDArray[Any], devices: int, random: Generator) -> Hands:
    """Several values to a device, with all the rows of one value together."""
    groups = by_value(values)
    require(
        devices <= len(groups),
        f"The column has {len(groups):,} values, too few for {devices:,} devices. Lower --devices.",
    )
    return [np.concatenate([groups[group] for group in hand]) for hand in iid(len(groups), devices, random)]


def _hands(owners: NDArray[np.intp], devices: int, random: Generator) -> Hands:
    """A device that drew nothing takes a row from one that has more than one."""
    present, first_rows = np.unique(owners, return_index=True)
    empty = np.setdiff1d(np.arange(devices), present)
    if len(empty):
        spare = np.setdiff1d(np.arange(len(owners)), first_rows)
        owners[random.choice(spare, len(empty), replace=False)] = empty
    return by_value(owners)


def _require_rows(rows: int, needed: int) -> None:
    require(
        rows >= needed, f"This deal needs at least {needed:,} rows, and there are {rows:,}. Lower --devices."
    )
