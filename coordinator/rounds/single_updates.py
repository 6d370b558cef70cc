"""Each device's update on its own, unmasked, for the strategies that must compare them."""

import math
from typing import Any

import numpy as np

from coordinator.compression.channels import SMALL_MODEL
from coordinator.rounds.round import Script
from coordinator.rounds.sums import Sums, examples_in
from coordinator.strategies.average import Average
from coordinator.task import Task
from edge_agent.core.compression.exact import WideRange
from edge_agent.core.compression.hadamard import BLOCK
from edge_agent.core.compression.layout import Codec, Layout, Total
from edge_agent.core.compression.projections import Whole
from edge_agent.core.compression.single import Float32, Qsgd
from edge_agent.core.errors import BadSum
from edge_agent.core.plan import Plan
from edge_agent.core.segments import EXAMPLES, LOSS, update_segment, weights_segment


class SingleUpdates:
    """Each device scales its own update. A shared scale would let one huge update drown the others."""

    def __init__(self, task: Task, plan: Plan) -> None:
        settings, self._plan, self._rule = task.compression, plan, task.algorithm.local_rule()
        exact = settings.name == "none" or (settings.name == "auto" and plan.parameters <= SMALL_MODEL)
        codecs: dict[str, Codec] = {
            EXAMPLES: WideRange(1),
            LOSS: WideRange(1),
            weights_segment(0): WideRange(2),
        }
        for index, (name, shape) in enumerate(plan.shapes.items()):
            size = math.prod(shape)
            whole = exact or size < BLOCK or name in plan.statistics
            codecs[update_segment(index)] = Float32(size) if whole else Qsgd(size, settings.bits or 8)
        self.layout = Layout(codecs)

    def prepare(self) -> dict[str, Any]:
        return {"projections": tuple(Whole((index,)) for index in range(len(self._plan.shapes)))}

    def average(self, sums: Sums) -> Script[list[Average]]:
        return (yield from sums.each(self.layout, self._read))

    def back_off(self) -> None:
        pass

    def _read(self, upload: Total) -> Average:
        examples, weight = examples_in(upload), float(upload.decode(weights_segment(0))[0])
        if not weight > 0:
            raise BadSum("an impossible weight")
        divisor = self._rule.divisor(weight, examples)
        with np.errstate(over="ignore", invalid="ignore"):
            update = {
                name: (
                    upload.decode(update_segment(index))
                    / (examples if name in self._plan.statistics else divisor)
                )
                .astype(np.float32)
                .reshape(shape)
                for index, (name, shape) in enumerate(self._plan.shapes.items())
            }
        if not all(np.isfinite(tensor).all() for tensor in update.values()):
            raise BadSum("an update that isn't finite")
        return Average({0: update}, 1, examples, float(upload.decode(LOSS)[0]) / examples)
