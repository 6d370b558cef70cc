"""Proves, by running both, that the compiler's forms of a model compute what its file does."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from coordinator.compiler.backbone import Front
from coordinator.compiler.graph import Value
from coordinator.compiler.network import BATCH_CURE, Network
from coordinator.compiler.running import evaluate, evaluate_each, run_model
from edge_agent.core.interface import filled_up
from edge_agent.core.plan import Weights
from edge_agent.core.settings import require

_MIXES_EXAMPLES = (
    "The model's output for an example depends on the rest of its batch, or on the batch's size. "
    f"Remove any step that mixes examples, other than a BatchNorm that keeps statistics. {BATCH_CURE}"
)


def arrays_for(
    network: Network, front: Front, x: NDArray[np.float32], values: Weights
) -> dict[Value, NDArray[Any]]:
    given = {
        network.features: front.features(x),
        network.targets: np.zeros(network.targets.shape, np.float32),
    }
    return given | {network.weights[name]: array for name, array in values.items()}


def require_faithful(network: Network, model: bytes, front: Front, values: Weights) -> None:
    """Runs the file and the network on the same example, each among different neighbours.

    So it also proves that rows don't affect one another, on which the filling of short batches relies.
    """
    signature = front.signature
    ours, theirs = signature.made_up(network.rows, 0), signature.made_up(signature.rows or 3, 1)
    theirs[0] = ours[-1]
    if network.has_batch_loss:
        require(
            signature.rows in (None, network.rows),
            f"The model's loss is for another batch size. {BATCH_CURE}",
        )
        theirs = ours
    (expected,) = run_model(model, signature.feed(theirs), signature.outputs[:1])
    given = arrays_for(network, front, ours, values)
    if front.quantizes_by_batch:  # Its rounding depends on the neighbours, which is only noise.
        given[network.features][-1] = front.features(theirs)[0]
    (found,) = evaluate([network.form(training=False).output], given)
    if not network.has_batch_loss:
        require(expected.size * len(ours) == found.size * len(theirs), _MIXES_EXAMPLES)
        found, expected = found[-1], expected.reshape(len(theirs), -1)[0]
    require(close(found.ravel(), expected.ravel()), _MIXES_EXAMPLES)


def require_filling_ignored(network: Network, front: Front, values: Weights) -> None:
    """A BatchNorm leaves out the rows that fill a short batch, if its first axis is the batch's."""
    form = network.form(training=True)
    if not form.statistics or network.rows == 1:
        return
    x = front.signature.made_up(network.rows, 0)
    shares = np.append(np.full(network.rows - 1, 1 / (network.rows - 1)), 0).astype(np.float32)
    fixed = {form.row_shares: shares[:, None]} | {
        flips: np.ones(flips.shape, np.uint8) for flips in form.coins
    }
    trials = [arrays_for(network, front, rows, values) | fixed for rows in (x, filled_up(x[:-1], len(x)))]
    first, second = evaluate_each(list(form.statistics.values()), trials)
    require(
        all(
            np.array_equal(*pair, equal_nan=True) or close(*pair, 1e-5)
            for pair in zip(first, second, strict=True)
        ),
        "A BatchNorm in training mode doesn't have the batch as its first axis. "
        "Call .eval() on that layer, or use LayerNorm.",
    )


def close(found: NDArray[Any], expected: NDArray[Any], tolerance: float = 1e-3) -> bool:
    scale = float(np.abs(expected[np.isfinite(expected)]).max(initial=0))
    return bool(np.allclose(found, expected, rtol=0, atol=tolerance * (scale + 1e-3), equal_nan=True))
