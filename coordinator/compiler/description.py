"""What a compiled model costs a device, for people to read."""

import time

import numpy as np

from coordinator.compiler.compiled import CompiledModel
from coordinator.compiler.signature import made_up
from edge_agent.core.plan import Plan
from edge_agent.training.trainer import Trainer

_MEASURING_SECONDS = 0.05
_MOST_LISTED = 24


def describe(compiled: CompiledModel) -> str:
    plan = compiled.plan
    memory = f"about {plan.memory_bytes / 2**20:,.0f} MiB to train, ONNX Runtime included"
    if plan.slicing:
        memory += f", or {plan.least_memory_bytes / 2**20:,.0f} MiB in slices of {plan.slicing.rows}"
    rows = [
        ("Parameters", f"{plan.parameters:,} in {len(plan.shapes)} tensor{'s' * (len(plan.shapes) > 1)}"),
        *(("", line) for line in _tensors(plan)),
        *(("Input", f"{port.name}: {_shape(port.example_shape)}, {port.dtype}") for port in plan.inputs),
        ("Output", f"{_shape(plan.output_shape)}, trained with {plan.loss}"),
        ("Memory", memory),
        ("Step", f"{1000 * _step_seconds(compiled):.3f} ms for a batch of {plan.batch_size} on one core"),
        (
            "Round",
            f"{4 * plan.parameters:,} bytes each way as float32. `submit --dry-run` gives them compressed",
        ),
        ("Plan", f"{len(plan.to_bytes()):,} bytes, sent once"),
    ]
    if plan.backbone:
        rows.append(
            ("Backbone", f"frozen, and run once for each example to give {plan.backbone.width:,} features")
        )
    return "\n".join(f"{label:<12}{text}" for label, text in rows)


def _tensors(plan: Plan) -> list[str]:
    roles = dict.fromkeys(plan.statistics, ", statistic") | dict.fromkeys(plan.local_shapes, ", local")
    shapes = plan.shapes | plan.local_shapes
    width = max(map(len, shapes))
    lines = [f"{name:<{width}}  {_shape(shape)}{roles.get(name, '')}" for name, shape in shapes.items()]
    if len(lines) > _MOST_LISTED:
        lines[_MOST_LISTED // 2 : -_MOST_LISTED // 2] = [f"and {len(lines) - _MOST_LISTED} more, and then"]
    return lines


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
