"""The onnxruntime-training side of bench_step.py. A line of settings loads a model, and {} trains a pass."""

import json
import logging
import os
import sys
import time
from collections.abc import Callable

import numpy as np
import onnx


def load(batch_size: int, learning_rate: float, threads: int) -> Callable[[], list[float]]:
    import onnxruntime
    from onnxruntime.training import api, artifacts

    onnxruntime.set_default_logger_severity(4)
    model = onnx.load("peer.onnx")
    for node in model.graph.node:
        if node.op_type == "LayerNormalization":  # Its gradient reads the optional outputs.
            node.output.extend(f"{node.output[0]}.{name}" for name in ("mean", "inverse"))
    names = [tensor.name for tensor in model.graph.initializer]
    artifacts.generate_artifacts(
        model,
        requires_grad=[
            name for name in names if name.rpartition(".")[2][:7] != "running" and "mask" not in name
        ],
        frozen_params=[name for name in names if name.rpartition(".")[2][:7] == "running"],
        loss=artifacts.LossType.CrossEntropyLoss,
        optimizer=artifacts.OptimType.SGD,
    )
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.inter_op_num_threads = threads, 1
    state = api.CheckpointState.load_checkpoint("checkpoint")
    module = api.Module("training_model.onnx", state, session_options=options)
    optimizer = api.Optimizer("optimizer_model.onnx", module)
    optimizer.set_learning_rate(learning_rate)
    module.train()
    data, clock = np.load("data.npz"), time.thread_time if threads == 1 else time.perf_counter
    batches = list(zip(*(np.split(data[name], len(data["y"]) // batch_size) for name in "xy"), strict=True))
    module(batches[0][0], batches[0][1].ravel())  # Some models only fail when they run.
    module.lazy_reset_grad()

    def step(features: np.ndarray, labels: np.ndarray) -> float:
        loss = module(features, labels.ravel())
        optimizer.step()
        module.lazy_reset_grad()
        return float(loss)

    def turn() -> list[float]:
        start = clock()
        loss = sum(step(*batch) for batch in batches) / len(batches)
        seconds = clock() - start
        time.sleep(0.05 * (threads > 1))  # Its threads spin for a while, which would slow the next contender.
        return [seconds, loss]

    return turn


def main(folder: str) -> None:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    os.chdir(folder)  # It writes temporary files where it runs.
    logging.disable(logging.WARNING)
    for line in sys.stdin:
        answer = None
        if settings := json.loads(line):
            try:
                turn = load(**settings)
            except Exception as error:  # It raises whatever its C++ does.
                answer = str(error)[-200:]
        else:
            answer = turn()
        print(json.dumps(answer), flush=True)


if __name__ == "__main__":
    main(sys.argv[1])
