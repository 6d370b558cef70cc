"""FedAvg (McMahan et al. 2017): the mean of the devices' models, weighted by example count."""

from collections.abc import Sequence

import numpy as np

from edge_agent.core.compression.exact import Reals
from edge_agent.core.plan import Weights


def step(weights: Weights, summed_updates: Sequence[Reals], examples: float) -> Weights:
    with np.errstate(over="ignore"):
        return {
            name: (tensor + (update / examples).reshape(tensor.shape)).astype(np.float32, copy=False)
            for (name, tensor), update in zip(weights.items(), summed_updates, strict=True)
        }
