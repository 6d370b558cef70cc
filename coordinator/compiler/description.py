"""What a compiled model costs a device, for people to read."""

import time

import numpy as np

from coordinator.compiler.compiled import CompiledModel
from coordinator.compiler.signature import made_up
from edge_agent.training.trainer import Trainer

_MEASURING_SECONDS = 0.05


def describe(compiled: CompiledModel) -> str:
    plan = compiled.plan
    width = max(map(len, plan.shapes))
    lines = [
        f"Parameters  {plan.parameters:,} in {len(plan.shapes)} tensor{'s' * (len(plan.shapes) > 1)}",
        *(f"  {name:<{width}}  {_shape(shape)}" for name, shape in plan.shapes.items()),
        f"Input       {_shape(plan.input_shape)}",
        f"Output      {_shape(plan.output_shape)}, trained with {plan.loss}",
        f"Memory      about {plan.memory_bytes / 2**20:,.0f} MiB to train, ONNX Runtime included",
        f"Step        {1000 * _step_seconds(compiled):.3f} ms for a batch of {plan.batch_size} on one core",
        *(f"Note: {note}" for note in compiled.notes),
    ]
    return "\n".join(lines)


def _shape(shape: tuple[int, ...]) -> str:
    return " x ".join(map(str, shape)) or "1"


def _step_seconds(compiled: CompiledModel) -> float:
    """Doubles the run until it is long enough to time, which also warms the runtime up."""
    plan = compiled.plan
    trainer = Trainer(plan)
    trainer.set_weights(compiled.weights)
    x = made_up(plan.inputs, plan.index_limits, plan.batch_size, seed=0)
    y = np.zeros((plan.batch_size, *plan.scoring.target_shape))
    steps, seconds = 1, 0.0
    while seconds < _MEASURING_SECONDS or steps < 4:
        steps *= 2
        start = time.thread_time()
        trainer.fit(x, y, epochs=steps, learning_rate=0, shuffle=False)
        seconds = time.thread_time() - start
    return seconds / steps
