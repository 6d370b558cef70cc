"""Is the candidate no worse than the current model, by all the scores so far?"""

from collections.abc import Sequence

from coordinator.release import Gate
from coordinator.store.tables import GateRow
from edge_agent.core.losses import ComparisonSums


def pooled(gates: Sequence[GateRow]) -> ComparisonSums:
    """Means over all the examples scored so far, with `broken` still a count."""
    examples = sum(gate.examples for gate in gates)
    *weighted, broken = map(sum, zip(*(gate.sums for gate in gates), strict=True))
    return ComparisonSums._make([*(value / examples for value in weighted), broken])


def judge(gates: Sequence[GateRow], gate: Gate) -> str | None:
    """Why the candidate fails, if it does."""
    scores, devices = pooled(gates), sum(row.devices for row in gates)
    beyond = f"on {devices} devices, beyond the tolerance of {gate.tolerance:.0%}"
    if scores.broken:
        return f"it fails, or gives NaN or infinity, on {scores.broken:.0f} of {devices} devices"
    if scores.candidate_loss > scores.current_loss + abs(scores.current_loss) * gate.tolerance + 1e-9:
        return f"its loss is {scores.candidate_loss:.4g} against {scores.current_loss:.4g} {beyond}"
    if scores.candidate_accuracy < scores.current_accuracy * (1 - gate.tolerance) - 1e-9:
        return (
            f"its accuracy is {scores.candidate_accuracy:.1%} against {scores.current_accuracy:.1%} {beyond}"
        )
    return None
