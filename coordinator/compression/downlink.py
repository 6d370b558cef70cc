"""The model as it goes down: a snapshot for a newcomer, and a difference for each recent round."""

import math
from collections import deque
from collections.abc import Sequence

from coordinator.compression.channels import SMALL_MODEL
from edge_agent.core.compression.hadamard import BLOCK
from edge_agent.core.compression.snapshot import EXACT, Snapshot
from edge_agent.core.plan import Plan, Weights
from edge_agent.core.privacy.clipping import norm
from edge_agent.core.protocol.blobs import Parcel
from edge_agent.core.protocol.work import ModelSource, Step

KEPT_STEPS = 8
COARSEST_STEP = 1 / 16
"""Of a tensor's root mean square, which makes codes of about 6 bits."""
STEP_OF_CHANGE = 0.5
"""Of a round's change, so that rounding stays below what training still moves, however it converges."""


class Downlink:
    def __init__(self, plan: Plan, models: Sequence[Weights], *, exact: bool) -> None:
        exact, weights = exact or plan.parameters <= SMALL_MODEL, _end_to_end(models)
        self._exact = [
            exact or name in plan.statistics or tensor.size < BLOCK
            for model in models
            for name, tensor in model.items()
        ]
        self._steps: deque[tuple[Step, Parcel]] = deque(maxlen=KEPT_STEPS)
        self._weights = weights
        self._publish(
            Snapshot.of(
                weights, [self._exponent(index, name, weights, None) for index, name in enumerate(weights)]
            )
        )

    @property
    def parcels(self) -> list[Parcel]:
        return [self._whole, *(parcel for _, parcel in self._steps)]

    def advance(self, models: Sequence[Weights]) -> None:
        before, weights = self._snapshot, _end_to_end(models)
        snapshot = Snapshot.of(
            weights,
            [
                self._exponent(index, name, weights, before.exponents[index])
                for index, name in enumerate(weights)
            ],
        )
        self._weights = weights
        if not all(self._exact) and snapshot.digest != before.digest:
            parcel = Parcel.of(snapshot.to_bytes(before))
            self._steps.appendleft((Step(before.digest[:8], parcel.blob), parcel))
        self._publish(snapshot)

    def _publish(self, snapshot: Snapshot) -> None:
        self._snapshot, self._whole = snapshot, Parcel.of(snapshot.to_bytes())
        while sum(step.difference.size for step, _ in self._steps) >= self._whole.blob.size:
            self._steps.pop()
        self.source = ModelSource(snapshot.digest, self._whole.blob, tuple(step for step, _ in self._steps))

    def _exponent(self, index: int, name: str, weights: Weights, before: int | None) -> int:
        if self._exact[index]:
            return EXACT
        flat = weights[name].ravel()
        size, change = (
            norm(values) / math.sqrt(flat.size) for values in (flat, flat - self._weights[name].ravel())
        )
        if not size:
            return 0
        ideal = math.log2(min(COARSEST_STEP * size, STEP_OF_CHANGE * change or math.inf))
        # A new step size costs a bit for every value, so it changes only when it is well off.
        return before if before is not None and (not change or abs(before - ideal) < 1) else round(ideal)


def _end_to_end(models: Sequence[Weights]) -> Weights:
    return {f"{slot}:{name}": tensor for slot, model in enumerate(models) for name, tensor in model.items()}
