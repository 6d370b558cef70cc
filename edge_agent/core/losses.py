"""What models are judged by. Commands that only show it need no numpy."""

from typing import Literal, NamedTuple

Loss = Literal["cross_entropy", "binary_cross_entropy", "mse", "model"]


class ComparisonSums(NamedTuple):
    """Losses and accuracies are weighted by example count."""

    current_loss: float = 0
    candidate_loss: float = 0
    current_accuracy: float = 0
    candidate_accuracy: float = 0
    broken: float = 0
    """Devices on which the candidate alone fails, or gives NaN or infinity."""
