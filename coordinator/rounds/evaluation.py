"""From an evaluation's sums to its figures."""

import math

from coordinator.rounds.sums import examples_in
from coordinator.store.tables import EvaluationRow
from edge_agent.core.compression.layout import Total
from edge_agent.core.segments import EvaluationSums


def summarise(total: Total, sums: EvaluationSums, *, classifies: bool) -> EvaluationRow:
    examples = examples_in(total)

    def spread(values: float, squares: float) -> float:
        return math.sqrt(max(squares / total.devices - (values / total.devices) ** 2, 0))

    return EvaluationRow(
        devices=total.devices,
        examples=examples,
        loss=sums.weighted_loss / examples,
        loss_spread=spread(sums.loss, sums.squared_loss),
        accuracy=sums.weighted_accuracy / examples if classifies else None,
        accuracy_spread=spread(sums.accuracy, sums.squared_accuracy) if classifies else None,
    )
