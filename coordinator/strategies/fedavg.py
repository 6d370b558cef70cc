"""FedAvg (McMahan et al. 2017): the model moves by the mean of the devices' updates."""

import numpy as np

from edge_agent.core.plan import Weights


def step(weights: Weights, mean_update: Weights) -> Weights:
    with np.errstate(over="ignore", invalid="ignore"):
        return {name: np.asarray(tensor + mean_update[name]) for name, tensor in weights.items()}
