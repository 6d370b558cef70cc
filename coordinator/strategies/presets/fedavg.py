"""FedAvg (McMahan et al. 2017): the model moves by the mean of the updates, weighted by example count."""

from coordinator.strategies.strategy import Strategy

PRESET = Strategy
